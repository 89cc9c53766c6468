// The panel beside the picture: the verdict, the numbers, the layers and the tools.

import { view } from "./camera.js";
import { goTo } from "./commands.js";
import { $, brief, definition, element, fill, set, setOptions, SIGNS, swatch } from "./dom.js";
import {
  chosenCore,
  column,
  current,
  heatMap,
  hotSpots,
  known,
  listed,
  picture,
  pictureLayer,
  reason,
  state,
  subject,
  subjectName,
  update,
  verdictOn,
} from "./state.js";
import { lastStep } from "./steps.js";
import { HINTS } from "./tools.js";

const DRAWING = " Drag round it or from corner to corner, or click each corner and then the " +
  "last again. Shift pans.";
const CORE_DOUBTS = {
  doubled: "It may hold another patient's tissue, so it counts only if you accept it.",
  displaced: "It may be another patient's, so it counts only if you accept it.",
  unexpected: "The map has no core here.",
};

export function showPanel() {
  for (const id of ["overview", "zoom", "layers", "tools"]) set(id, { hidden: !picture() });
  showVerdict();
  showNumbers();
  showCores();
  showNucleus();
  if (!picture()) return;
  showLayers();
  showTools();
}

function showVerdict() {
  const [core, cores] = [subject(), listed()?.cores ?? []];
  const { qc_status, qc_reason } = core === null ? {} : verdictOn(state.id, core);
  set("verdict", { hidden: !listed() || listed().status === "unfinished" });
  set("array", { hidden: !cores.length });
  set("judged", { textContent: verdictHeading(core, cores) });
  const name = core === null ? "" : ` ${subjectName()}`;
  for (const [id, verb] of [["accepted", "Accept"], ["rejected", "Reject"]]) {
    const ariaPressed = String(qc_status === id);
    set(id, { textContent: verb + name, ariaPressed, disabled: core === null });
  }
  set("clear", { disabled: !qc_status });
  set("undo", { disabled: !lastStep(), title: `Take back ${lastStep()?.title ?? ""} (Ctrl+Z)` });
  set("reason", { value: reason() });
  const saving = qc_status ? "Enter saves the reason." : "Press Enter, and then A or R.";
  set("reason-hint", { textContent: current().draft === null ? "" : saving });
  const printed = [qc_status || "None", qc_reason].filter(Boolean).join(": ");
  set("printed-verdict", { textContent: printed });

  const { status } = chosenCore() ?? {};
  const ofCore = status && status !== "ok"
    ? [`Core ${core} is ${status}.`, CORE_DOUBTS[status]]
    : [];
  const isOverruled = core && verdictOn(state.id).qc_status === "rejected";
  const doubts = [
    ...picture() ? listed()?.doubts ?? [] : [],
    ofCore.filter(Boolean).join(" "),
    isOverruled && "The whole array is rejected, and so is this core.",
  ];
  fill("doubts", doubts.filter(Boolean), (text) => element("li", {}, text));
}

function verdictHeading(core, cores) {
  if (core === null) return cores.length ? "Choose a core, or the whole array" : "Verdict";
  const { patient } = cores.find((one) => one.core === core) ?? {};
  if (core) return `Verdict on core ${core}${patient ? ` of patient ${patient}` : ""}`;
  return `Verdict on ${cores.length ? `all ${cores.length} cores of` : "slide"} ${state.id}`;
}

/** Those of the chosen core or else of the slide, and then those of its patient. */
function showNumbers() {
  const own = chosenCore() ?? known(current(), "slide");
  set("numbers", { hidden: !own?.figures.length && !own?.patient });
  if (!own) return;
  const name = own.core ? `Core ${own.core}` : `Slide ${state.id}`;
  set("numbered", { textContent: own.figures.length ? name : "" });
  fill("figures", own.figures, definition);
  set("to-hotspot", { hidden: !hotSpots().length });
  set("patient", { hidden: !own.patient });
  set("patient-name", { textContent: `Patient ${own.patient}` });
  fill("pool", own.pool, definition);
}

function showCores() {
  const cores = picture()?.cores ?? [];
  set("core-list", { hidden: !cores.length });
  set("score-name", { textContent: cores.find((one) => one.score[0])?.score[0] ?? "Cores" });
  const rows = cores.map(({ core, patient, status, score, patient_score }) => ({
    name: SIGNS[verdictOn(state.id, core).qc_status] + core,
    entries: [patient, score[1] || status, patient_score[1]],
    core,
    isChosen: core === current().core,
  }));
  fill("cores", rows, ({ core, name, entries, isChosen }) => {
    const onclick = () => goTo(state.id, picture().cores.find((one) => one.core === core));
    const link = element("button", { tabIndex: -1 }, name); // J and K are the keyboard's way.
    const cells = [link, ...entries].map((entry) => element("td", {}, entry));
    return element("tr", { onclick, ariaCurrent: isChosen }, ...cells);
  });
}

function showNucleus() {
  const nucleus = current().clicked && known(current(), "nucleus");
  const className = nucleus && nucleus.centre[0] > view().x ? "left" : ""; // So as not to hide it.
  set("nucleus", { hidden: !nucleus, className });
  fill("measures", nucleus?.measures ?? [], definition);
}

function showLayers() {
  const { has_file, stains, columns, maps, tumour, hotspots, cores } = picture();
  const whole = has_file ? "The slide" : "Drawn from the results";
  setOptions("picture", [["picture", whole], ...stains.map((one) => [one, one])], pictureLayer());
  setOptions("column", columns.map((one) => [one.name, one.name]), column()?.name ?? "");
  const named = maps.map((one) => [one.name, one.title]);
  setOptions("heat", [["", "None"], ...named], heatMap()?.name ?? "");
  const has = {
    regions: cores.length || known(current(), "shapes")?.regions.length,
    hotspot: hotspots.length || cores.some((one) => one.hotspots.length),
    tumour,
    zones: tumour,
    aggregates: tumour,
  };
  for (const box of $("switches").querySelectorAll("input")) {
    box.checked = state.layers[box.id];
    box.parentElement.hidden = box.id in has && !has[box.id];
  }
}

function showTools() {
  const { tool, tumourEdit, typeName, server } = state;
  for (const radio of document.getElementsByName("tool")) radio.checked = radio.value === tool;
  $("map").dataset.tool = tool;
  const drawing = ["exclusion", "tumour"].includes(tool) ? DRAWING : "";
  set("hint", { textContent: HINTS[tool] + drawing });
  set("teaching", { hidden: tool !== "example" });
  set("outlining", { hidden: tool !== "tumour" });
  set("tumour-edit", { value: tumourEdit });
  set("forget-tumour", { disabled: !known(current(), "marks")?.has_drawn_tumour });
  set("type", { value: typeName });
  set("said", { textContent: server.said });
  if (tool === "example") showExamples();
}

function showExamples() {
  const { types = [], missed = [], enough } = known(current(), "examples") ?? {};
  const rows = types.map(({ name, colour, slides }) => ({
    name,
    colour,
    here: slides.find(([id]) => id === state.id)?.[1] ?? 0,
    all: slides.reduce((sum, [, count]) => sum + count, 0),
    isChosen: name.toLowerCase() === state.typeName.trim().toLowerCase(),
  }));
  set("example-counts", { hidden: !rows.length });
  fill("types", rows, ({ name, colour, here, all, isChosen }) => {
    const onclick = () => update(state, { typeName: name });
    const button = element("button", { onclick }, swatch(colour), name);
    const total = brief(all) + (all < enough ? ` (${enough} wanted)` : "");
    const cells = [button, brief(here), total].map((entry) => element("td", {}, entry));
    return element("tr", { ariaCurrent: isChosen }, ...cells);
  });
  const where = missed.map(([id, count]) => `${count} on ${id}`).join(", ");
  set("missed", { textContent: where && `Marks on no nucleus, which teach nothing: ${where}.` });
}
