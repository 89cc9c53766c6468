// Layers of tiles. Coarser tiles stand in for those that are still on their way.

import { address } from "./api.js";

const KEPT = 250;
const AT_ONCE = 4;

export class Tiles {
  /** By address, the least recently used first. Null is a tile that is out, or that failed. */
  #cache = new Map();
  #failed = [];
  #wanted = [];
  #loading = 0;
  #visit = 0;

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  /** Whether all that was drawn since `begin` was there. */
  get isComplete() {
    return !this.#wanted.length && !this.#loading;
  }

  /** Start a frame, and forget what earlier ones asked for. A new visit repeats what failed. */
  begin(visit) {
    this.#wanted = [];
    if (visit !== this.#visit) this.#failed.splice(0).forEach((url) => this.#cache.delete(url));
    this.#visit = visit;
  }

  /**
   * Draw a layer within a box, with a context whose units are level-0 pixels. `scale` is the
   * detail that is wanted. Without `standIn` only that level is drawn, as one that is clear needs.
   */
  draw(context, { size, tile_px }, query, box, scale, { standIn = true } = {}) {
    const top = Math.max(Math.ceil(Math.log2(Math.max(...size) / tile_px)), 0);
    const finest = Math.min(Math.max(Math.floor(0.25 - Math.log2(scale)), 0), top);
    for (let zoom = standIn ? top : finest; zoom >= finest; zoom--) {
      const side = tile_px * 2 ** zoom;
      for (const row of indices(box[1], Math.min(box[3], size[1]), side)) {
        for (const column of indices(box[0], Math.min(box[2], size[0]), side)) {
          const url = address("tile", { ...query, zoom, row, column });
          const image = this.#use(url);
          if (image) {
            const extent = [image.width * 2 ** zoom, image.height * 2 ** zoom];
            context.drawImage(image, column * side, row * side, ...extent);
          } else if (image === undefined && [finest, top].includes(zoom)) this.#wanted.push(url);
        }
      }
    }
    while (this.#loading < AT_ONCE && this.#wanted.length) this.#fetch(this.#wanted.shift());
  }

  #use(url) {
    const image = this.#cache.get(url);
    if (this.#cache.delete(url)) this.#cache.set(url, image);
    return image;
  }

  async #fetch(url) {
    if (this.#cache.has(url)) return;
    this.#cache.set(url, null);
    this.#loading++;
    try {
      this.#cache.set(url, await createImageBitmap(await (await fetch(url)).blob()));
    } catch {
      this.#failed.push(url);
    }
    for (const [old, bitmap] of [...this.#cache].slice(0, -KEPT)) {
      bitmap?.close();
      this.#cache.delete(old);
    }
    this.#loading--;
    this.onLoad();
  }
}

/** The numbers of the tiles of a side that lie between two edges. */
function* indices(start, stop, side) {
  for (let index = Math.max(Math.floor(start / side), 0); index * side < stop; index++) yield index;
}
