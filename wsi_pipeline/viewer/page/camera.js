// Which part of the open slide is on the screen. Positions are level-0 pixels.

import { chosenCore, current, picture, update } from "./state.js";

const MAX_SCALE = 8;

const canvas = document.getElementById("map");
const within = (value, low, high) => Math.min(Math.max(value, low), high);

/** The view that holds a box of left, top, right and bottom. */
export function viewOf([left, top, right, bottom]) {
  const scale = Math.min(canvas.clientWidth / (right - left), canvas.clientHeight / (bottom - top));
  return { x: (left + right) / 2, y: (top + bottom) / 2, scale: 0.95 * scale };
}

const whole = () => viewOf(picture().scanned);

function allowed({ x, y, scale }) {
  const [left, top, right, bottom] = picture().scanned;
  const least = whole().scale / 2;
  return {
    x: within(x, left, right),
    y: within(y, top, bottom),
    scale: within(scale, least, Math.max(MAX_SCALE, least)),
  };
}

export const view = () => allowed(current().view ?? whole());

/** What is on the screen, as left, top, right and bottom. */
export function box() {
  const { x, y, scale } = view();
  const [across, down] = [canvas.clientWidth / 2 / scale, canvas.clientHeight / 2 / scale];
  return [x - across, y - down, x + across, y + down];
}

export const overlaps = (a, b) => a[0] < b[2] && a[1] < b[3] && b[0] < a[2] && b[1] < a[3];

export const covers = (a, b) => a[0] <= b[0] && a[1] <= b[1] && a[2] >= b[2] && a[3] >= b[3];

export const screenPixelUm = () => picture().pixel_um[0] / view().scale;

export function moveTo(wish) {
  if (picture()) update(current(), { view: allowed({ ...view(), ...wish }) });
}

export const showWhole = () => update(current(), { view: null });

export function panBy(acrossPx, downPx) {
  if (!picture()) return;
  const { x, y, scale } = view();
  moveTo({ x: x + acrossPx / scale, y: y + downPx / scale });
}

/** Zoom, and keep one place where it is on the screen. */
export function zoomBy(factor, place) {
  if (!picture()) return;
  const before = view();
  const [x, y] = place ?? [before.x, before.y];
  const { scale } = allowed({ ...before, scale: before.scale * factor });
  const share = before.scale / scale;
  moveTo({ x: x + (before.x - x) * share, y: y + (before.y - y) * share, scale });
}

/** The place on the slide that a pointer is over. */
export function placeOf({ clientX, clientY }) {
  const [[left, top], corner] = [box(), canvas.getBoundingClientRect()];
  return [left + (clientX - corner.x) / view().scale, top + (clientY - corner.y) / view().scale];
}

/** A core that has left the screen is no longer chosen, so that it takes no verdict unseen. */
export function dropUnseenCore() {
  const core = chosenCore();
  if (!core) return;
  const [[left, top, right, bottom], screen] = [core.box, box()];
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const gap = Math.hypot(x - within(x, screen[0], screen[2]), y - within(y, screen[1], screen[3]));
  if (gap > Math.max(right - left, bottom - top) / 2) current().core = null;
}
