// Where the map looks, and the gestures that move it. Positions are level-0 pixels.

const CLICK_PX = 4;
const MAX_SCALE = 8;

export class Camera {
  x = 0;
  y = 0;
  /** Screen pixels for each pixel of level 0. */
  scale = 1;

  constructor(canvas, onMove) {
    Object.assign(this, { canvas, onMove, frame: [0, 0, 1, 1] });
  }

  /** What is on the screen, as left, top, right and bottom. */
  get box() {
    const [across, down] = [this.canvas.clientWidth, this.canvas.clientHeight].map((side) =>
      side / 2 / this.scale
    );
    return [this.x - across, this.y - down, this.x + across, this.y + down];
  }

  get wholeScale() {
    const [left, top, right, bottom] = this.frame;
    return 0.95 *
      Math.min(this.canvas.clientWidth / (right - left), this.canvas.clientHeight / (bottom - top));
  }

  showWhole() {
    const [left, top, right, bottom] = this.frame;
    this.moveTo((left + right) / 2, (top + bottom) / 2, this.wholeScale);
  }

  moveTo(x, y, scale = this.scale) {
    const within = (value, low, high) => Math.min(Math.max(value, low), high);
    this.x = within(x, this.frame[0], this.frame[2]);
    this.y = within(y, this.frame[1], this.frame[3]);
    this.scale = within(scale, this.wholeScale / 2, MAX_SCALE);
    this.onMove();
  }

  /** Zoom, and keep one place where it is on the screen. */
  zoomBy(factor, [x, y] = [this.x, this.y]) {
    const scale = Math.min(Math.max(this.scale * factor, this.wholeScale / 2), MAX_SCALE);
    const share = this.scale / scale;
    this.moveTo(x + (this.x - x) * share, y + (this.y - y) * share, scale);
  }

  placeOf({ offsetX, offsetY }) {
    const [left, top] = this.box;
    return [left + offsetX / this.scale, top + offsetY / this.scale];
  }

  /** `pen` has `draws`, `move(points)`, `finish(points)` and `click(point)`. Shift always pans. */
  listen(pen) {
    const pointers = new Map();
    let stroke = null;
    let travelled = 0;
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 250)), this.placeOf(event));
    };
    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
      const draws = pen.draws() && !event.shiftKey && !event.button && pointers.size === 1;
      [stroke, travelled] = [draws ? [this.placeOf(event)] : null, 0];
    };
    this.canvas.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((one) => one !== event);
      const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
      travelled += gap(event, last);
      if (stroke) pen.move(stroke = [...stroke, this.placeOf(event)]);
      else if (other) this.zoomBy(gap(event, other) / (gap(last, other) || 1), this.placeOf(other));
      else {this.moveTo(
          this.x - (event.clientX - last.clientX) / this.scale,
          this.y - (event.clientY - last.clientY) / this.scale,
        );}
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = (event) => {
      if (!pointers.delete(event.pointerId)) return;
      pen.move(null);
      if (event.type === "pointercancel") return;
      if (travelled < CLICK_PX) pen.click(this.placeOf(event));
      else if (stroke?.length > 2) pen.finish(stroke);
    };
  }
}
