// What the buttons and the keys do.

import { moveTo, showWhole, view, viewOf, zoomBy } from "./camera.js";
import { $ } from "./dom.js";
import {
  current,
  heatMap,
  hotSpots,
  listed,
  notify,
  picture,
  reason,
  state,
  subject,
  subjectName,
  update,
  verdictOn,
  WHOLE,
} from "./state.js";
import { lastStep, take } from "./steps.js";

const JUDGING = { accepted: "accepting", rejected: "rejecting", "": "clearing the verdict on" };

/** A slide keeps its view and an unsaved reason. What was chosen on it is let go. */
export function open(id, place = {}) {
  if (id !== state.id) {
    update(current(), { answers: {}, core: null, clicked: null, stroke: null });
    update(state, { id, notice: "" });
  }
  update(current(), place);
}

/** Open a slide at one of its cores, as the study lists it, or as a whole. */
export function goTo(id, core) {
  open(id, core ? { core: core.core, view: viewOf(withMargin(core.box)) } : {});
}

function withMargin([left, top, right, bottom]) {
  const margin = 0.08 * (right - left);
  return [left - margin, top - margin, right + margin, bottom + margin];
}

function stepSlide(by) {
  const id = state.order[state.order.indexOf(state.id) + by];
  if (id === undefined) notify(`This is the ${by > 0 ? "last" : "first"} slide.`);
  else open(id);
}

/** Without a chosen core, the first that has no verdict is next. */
function stepCore(by) {
  const cores = listed()?.cores ?? [];
  const at = cores.findIndex((one) => one.core === current().core);
  const first = cores.find((one) => !verdictOn(state.id, one.core).qc_status) ?? cores[0];
  const core = at < 0 ? first : cores[at + by];
  if (core) goTo(state.id, core);
  if (core || !cores.length) notify("");
  else notify(`This is the ${by > 0 ? "last" : "first"} core.`);
}

function judge(qc_status) {
  const core = subject();
  if (core === null) {
    if (listed()?.cores.length) notify("Choose a core first (J), or the whole array (W).");
    return;
  }
  const name = core ? `${subjectName()} of ${state.id}` : state.id;
  const qc_reason = qc_status ? reason().trim() : "";
  take(`${JUDGING[qc_status]} ${name}`, { do: "judge", core, qc_status, qc_reason });
  update(current(), { draft: null });
}

/** A reason is saved with its verdict, so without one it waits. */
export function saveReason() {
  const qc_status = subject() === null ? "" : verdictOn(state.id, subject()).qc_status;
  if (qc_status && current().draft !== null) judge(qc_status);
}

function undo() {
  const step = lastStep();
  if (!step) return notify("There is nothing to take back.");
  step.canUndo = false;
  open(step.id, { view: step.view, core: step.core });
  take(
    `taking back ${step.title}`,
    { do: "undo", step: step.body.key },
    `Taken back: ${step.title}.`,
  );
}

/** With two markers, the second press goes to the second one's. */
function showHotSpot() {
  const spots = hotSpots();
  if (!spots.length) return notify("There is no hot spot here.");
  const isHere = ({ x, y }) => x === view().x && y === view().y;
  const { x, y, radius } = spots[(spots.findIndex(isHere) + 1) % spots.length];
  update(state.layers, { hotspot: true });
  moveTo(viewOf(withMargin([x - radius, y - radius, x + radius, y + radius])));
}

function nextHeatMap() {
  const maps = picture()?.maps ?? [];
  update(state.layers, { heat: maps[maps.indexOf(heatMap()) + 1]?.name ?? "" });
}

export function chooseTool(tool) {
  update(state, { tool, notice: "" });
  update(current(), { stroke: null });
  if (tool === "tumour") update(state.layers, { tumour: true });
}

/** By the id of its button, where it has one. */
export const COMMANDS = {
  previous: () => stepSlide(-1),
  next: () => stepSlide(1),
  "previous-core": () => stepCore(-1),
  "next-core": () => stepCore(1),
  "whole-array": () => listed()?.cores.length && update(current(), { core: WHOLE, view: null }),
  accepted: () => judge("accepted"),
  rejected: () => judge("rejected"),
  clear: () => judge(""),
  undo,
  closer: () => zoomBy(2),
  farther: () => zoomBy(0.5),
  whole: showWhole,
  "to-hotspot": showHotSpot,
  learn: () => {
    take("learning the types", { do: "learn" });
    update(state.layers, { column: "cell_type", outlines: true });
  },
  "forget-tumour": () => take("forgetting the drawn tumour", { do: "tumour", how: "forget" }),
  toggleOutlines: () => update(state.layers, { outlines: !state.layers.outlines }),
  nextHeatMap,
  toggleHelp: () => {
    $("help").open = !$("help").open;
    $("help").scrollIntoView({ block: "nearest" });
  },
  cancel: () => {
    update(current(), current().stroke ? { stroke: null } : { clicked: null, core: null });
    notify("");
  },
};
