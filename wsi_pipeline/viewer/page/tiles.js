// Layers of tiles. Coarser tiles stand in for those that are still on their way.

import { address } from "./api.js";

const KEPT = 250;
const AT_ONCE = 4;

export class Tiles {
  #cache = new Map();
  #wanted = [];
  #loading = 0;

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  /** Whether all that was drawn since `begin` was there. */
  get isComplete() {
    return !this.#wanted.length && !this.#loading;
  }

  /** Start a frame. What earlier frames asked for, and is not yet on its way, is forgotten. */
  begin() {
    this.#wanted = [];
  }

  /** Draw a layer within a box, with a context whose units are level-0 pixels. */
  draw(context, slide, query, box, scale, { standIn = true } = {}) {
    const top = Math.max(Math.ceil(Math.log2(Math.max(...slide.size) / slide.tile_px)), 0);
    const finest = Math.min(Math.max(Math.floor(0.25 - Math.log2(scale)), 0), top);
    for (let zoom = standIn ? top : finest; zoom >= finest; zoom--) {
      const side = slide.tile_px * 2 ** zoom;
      for (
        let row = Math.max(Math.floor(box[1] / side), 0);
        row * side < Math.min(box[3], slide.size[1]);
        row++
      ) {
        for (
          let column = Math.max(Math.floor(box[0] / side), 0);
          column * side < Math.min(box[2], slide.size[0]);
          column++
        ) {
          const url = address("tile", { ...query, zoom, row, column });
          const image = this.#use(url);
          if (image) {
            context.drawImage(
              image,
              column * side,
              row * side,
              image.width * 2 ** zoom,
              image.height * 2 ** zoom,
            );
          } else if (image === undefined && (zoom === finest || zoom === top)) {
            this.#wanted.push(url);
          }
        }
      }
    }
    this.#load();
  }

  #use(url) {
    const image = this.#cache.get(url);
    if (this.#cache.delete(url)) this.#cache.set(url, image);
    return image;
  }

  #load() {
    while (this.#loading < AT_ONCE && this.#wanted.length) this.#fetch(this.#wanted.shift());
  }

  async #fetch(url) {
    if (this.#cache.has(url)) return;
    this.#cache.set(url, null);
    this.#loading++;
    const image = await fetch(url).then((response) => response.blob()).then(createImageBitmap)
      .catch(() => null);
    this.#cache.set(url, image);
    for (const [old, bitmap] of [...this.#cache].slice(0, -KEPT)) {
      bitmap?.close();
      this.#cache.delete(old);
    }
    this.#loading--;
    this.onLoad();
  }
}
