// The cores of a microarray: their outlines, whose they are, and their scores.

import { box, overlaps, view } from "./camera.js";
import { SIGNS } from "./dom.js";
import { circleAt, label, pathOf, strokeCased } from "./shapes.js";
import { current, picture, state, verdictOn, WHOLE } from "./state.js";

export const CORE_COLOURS = { ok: "#00d070", doubt: "#ff9a1f", missing: "#c4c8d4" };
export const CHOSEN = "#1f4bff";
export const LEFT_OUT = "#30303088";

const TEXT_PX = { least: 9, most: 15 };

const middleOf = ({ box }) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
const widthOf = ({ box }) => box[2] - box[0];
const shapeOf = (core) =>
  core.outline.length ? pathOf(core.outline) : circleAt(middleOf(core), widthOf(core) / 2);

/** The core at a place, also if it is missing. */
export function coreAt([x, y]) {
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  const near = picture().cores.filter((core) => overlaps(core.box, [x, y, x, y]));
  return near.find((core) => context.isPointInPath(shapeOf(core), x, y));
}

export function drawCores(context) {
  const screen = box();
  const isArrayRejected = verdictOn(state.id).qc_status === "rejected";
  for (const core of picture().cores.filter((one) => overlaps(one.box, screen))) {
    const isChosen = [core.core, WHOLE].includes(current().core);
    if (!isChosen && !state.layers.regions) continue;
    const [path, { qc_status }] = [shapeOf(core), verdictOn(state.id, core.core)];
    context.fillStyle = LEFT_OUT;
    if (isArrayRejected || qc_status === "rejected") context.fill(path);
    const colour = isChosen ? CHOSEN : CORE_COLOURS[core.status] ?? CORE_COLOURS.doubt;
    strokeCased(context, path, colour, isChosen ? 4 : 1.5);
    drawName(context, core, SIGNS[qc_status]);
  }
}

/** As many lines as fit. On a large core they stand at its top, clear of the nuclei. */
function drawName(context, core, sign) {
  const { scale } = view();
  const widthPx = widthOf(core) * scale;
  const sizePx = Math.max(Math.min(widthPx / 5.5, TEXT_PX.most), TEXT_PX.least);
  const note = [core.score[1], core.status === "ok" ? "" : core.status].filter(Boolean);
  const lines = [sign + core.core, core.patient, ...note].filter(Boolean);
  const shown = lines.slice(0, Math.floor(widthPx / sizePx / 1.2));
  const [[x, middle], pitch] = [middleOf(core), 1.15 * sizePx / scale];
  const top = widthPx > 250 ? core.box[1] + pitch : middle - (shown.length - 1) * pitch / 2;
  shown.forEach((text, at) => label(context, text, [x, top + at * pitch], sizePx));
}
