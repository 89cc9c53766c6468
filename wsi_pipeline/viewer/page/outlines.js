// The outlines of the nuclei in and around the view, coloured by one column.

import { box, covers, overlaps, screenPixelUm, view } from "./camera.js";
import { brief, naturally } from "./dom.js";
import { strokeCased } from "./shapes.js";
import { column, current, picture, state } from "./state.js";

const RAMP = ["#3d9bff", "#00ffe5", "#4dff3d", "#ffee00", "#ff5a00"];
const NAMED = ["#ffd400", "#00c8ff", "#00e060", "#ff7ad9", "#ff8a00", "#2846ff", "#e6281e"];
const NO_VALUE = "#aaaaaa";
const MOST_NAMES = 12;
const MARGIN = 0.12;

function wantedBox() {
  const [left, top, right, bottom] = box();
  const [across, down] = [MARGIN * (right - left), MARGIN * (bottom - top)];
  return [left - across, top - down, right + across, bottom + down];
}

export function isNearEnough() {
  const [[left, top, right, bottom], { pixel_um, max_outlined_mm2 }] = [wantedBox(), picture()];
  return (right - left) * (bottom - top) * pixel_um[0] * pixel_um[1] / 1e6 <= max_outlined_mm2;
}

export const showsOutlines = () => state.layers.outlines && Boolean(column()) && isNearEnough();

/** The query for the outlines that are to be shown. It stays while they cover the screen. */
export function outlinesQuery() {
  if (!showsOutlines()) return null;
  const asked = JSON.parse(current().answers.outlines?.key ?? "{}").box;
  const wanted = asked && covers(asked, box()) ? asked : wantedBox();
  return { id: state.id, stamp: picture().stamp, column: column().name, box: wanted };
}

/** A path for each colour, and the palette that gave the colours. */
export function readOutlines({ values, starts, points, classes }, query, slide) {
  const palette = paletteOf(slide, query.column, classes, values.filter((one) => one !== null));
  const paths = new Map();
  values.forEach((value, at) => {
    const colour = value === null ? NO_VALUE : palette.colourOf(value);
    const path = paths.get(colour) ?? paths.set(colour, new Path2D()).get(colour);
    path.moveTo(points[starts[at]], points[starts[at] + 1]);
    for (let point = starts[at] + 2; point < starts[at + 1]; point += 2) {
      path.lineTo(points[point], points[point + 1]);
    }
  });
  const blank = paths.has(NO_VALUE) ? [["No value", NO_VALUE]] : [];
  return { paths, keys: [...palette?.keys() ?? [], ...blank], note: palette?.note };
}

/** The outlines that the page holds, unless they are of another column than the chosen one. */
export function heldOutlines() {
  const { query, value } = current().answers.outlines ?? {};
  return query?.column === column().name ? value : undefined;
}

/** Thousands of outlines are slow to stroke, so their picture is kept until the view leaves it. */
export function drawOutlines(context) {
  const [held, zoom] = [heldOutlines(), view().scale * devicePixelRatio];
  if (!held || !overlaps(current().answers.outlines.query.box, box())) return;
  if (held.drawn?.zoom !== zoom || !covers(held.drawn.box, box())) held.drawn = stroked(held, zoom);
  const { e: x, f: y } = context.getTransform();
  const { canvas, box: [left, top] } = held.drawn;
  context.save();
  context.resetTransform();
  context.drawImage(canvas, Math.round(x + left * zoom), Math.round(y + top * zoom));
  context.restore();
}

function stroked({ paths }, zoom) {
  const [left, top, right, bottom] = wantedBox();
  const canvas = new OffscreenCanvas(zoom * (right - left) + 1, zoom * (bottom - top) + 1);
  const context = canvas.getContext("2d");
  context.setTransform(zoom, 0, 0, zoom, -left * zoom, -top * zoom);
  const widthPx = Math.min(Math.max(0.7 / screenPixelUm(), 1), 2);
  for (const [colour, path] of paths) strokeCased(context, path, colour, widthPx);
  return { canvas, zoom, box: [left, top, right, bottom] };
}

function paletteOf({ palettes }, name, classes, values) {
  if (classes.length) return byClass(classes);
  if (values.length && !palettes.has(name)) {
    palettes.set(name, typeof values[0] === "number" ? byFifths(values) : byName());
  }
  return palettes.get(name);
}

/** The server gives the values, names and colours of grades, types and zones, in their order. */
function byClass(classes) {
  const colours = new Map(classes.map(([value, , colour]) => [value, colour]));
  return {
    colourOf: (value) => colours.get(value) ?? NO_VALUE,
    keys: () => classes.map(([, name, colour]) => [name, colour]),
  };
}

function byName() {
  const colours = new Map();
  const added = (name) => colours.set(name, NAMED[colours.size % NAMED.length]).get(name);
  return {
    colourOf: (name) => colours.get(name) ?? added(name),
    keys: () => colours.size > MOST_NAMES ? [] : [...colours].sort(([a], [b]) => naturally(a, b)),
  };
}

function byFifths(values) {
  values.sort((a, b) => a - b);
  const fifths = RAMP.slice(1).map((_, at) => values[Math.floor((at + 1) * values.length / 5)]);
  const steps = [...new Set(fifths.map((step) => Number(step.toPrecision(3))))];
  const range = (at) => {
    if (at === steps.length) return `${brief(steps.at(-1))} and over`;
    return `${at ? `${brief(steps[at - 1])} to` : "Under"} ${brief(steps[at])}`;
  };
  return {
    colourOf: (value) => RAMP[steps.filter((step) => value >= step).length],
    keys: () => RAMP.slice(0, steps.length + 1).map((colour, at) => [range(at), colour]),
    note: "The colours divide the nuclei of the first view equally.",
  };
}
