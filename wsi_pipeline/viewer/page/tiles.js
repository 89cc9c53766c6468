// Layers of tiles. Coarser tiles stand in for those that are still on their way.

import { address } from "./api.js";

const KEPT = 250;
const AT_ONCE = 4;
/** While more tiles are due, those that arrive within this time share a frame. */
const BETWEEN_FRAMES_MS = 150;

export class Tiles {
  /** By address, the least recently used first. Null is a tile that is out, or that failed. */
  #cache = new Map();
  #failed = [];
  #wanted = [];
  #loading = 0;
  #visit = 0;
  #begun = 0;

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  /** Whether all that was drawn since `begin` was there. */
  get isComplete() {
    return !this.#wanted.length && !this.#loading;
  }

  /** Start a frame, and forget what earlier ones asked for. A new visit repeats what failed. */
  begin(visit) {
    [this.#wanted, this.#begun] = [[], performance.now()];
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
    const levels = [];
    for (let zoom = finest; zoom <= (standIn ? top : finest); zoom++) {
      const level = this.#level({ ...query, zoom }, tile_px, box, size);
      levels.unshift(level);
      const lacking = level.filter(({ image }) => image === undefined).map(({ url }) => url);
      if (zoom === finest) this.#wanted.push(...lacking);
      else if (zoom === top) this.#wanted.unshift(...lacking);
      if (level.every(({ image }) => image)) break;
    }
    for (const { image, x, y, span } of levels.flat()) {
      if (image) context.drawImage(image, x, y, image.width * span, image.height * span);
    }
    this.#load();
  }

  /** The tiles of one zoom within a box, each with its image if that is here. */
  #level(query, tilePx, box, size) {
    const [span, side, level] = [2 ** query.zoom, tilePx * 2 ** query.zoom, []];
    for (const row of indices(box[1], Math.min(box[3], size[1]), side)) {
      for (const column of indices(box[0], Math.min(box[2], size[0]), side)) {
        const url = address("tile", { ...query, row, column });
        level.push({ url, image: this.#use(url), x: column * side, y: row * side, span });
      }
    }
    return level;
  }

  #load() {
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
    this.#load();
    if (this.isComplete || performance.now() - this.#begun > BETWEEN_FRAMES_MS) this.onLoad();
  }
}

/** The numbers of the tiles of a side that lie between two edges. */
function* indices(start, stop, side) {
  for (let index = Math.max(Math.floor(start / side), 0); index * side < stop; index++) yield index;
}
