// All that the page knows. What belongs to a slide is kept under its id, and nowhere else.
// The picture and the controls are drawn from this, and hold nothing of their own.

export const state = {
  /** The open slide's id. A link may name one that the study lacks. */
  id: null,
  /** By id, a `blankSlide` for each slide that has been opened. */
  slides: new Map(),
  /** Every step of the review, the oldest first, saved or not. See steps.js. */
  steps: [],
  /** The server's `status`, and the error if it is out of reach. */
  server: null,
  trouble: null,
  /** Rises whenever the tab returns or reconnects, so that the review is read again. */
  visit: 0,
  /** The server's answers about the whole study, by name. See answers.js. */
  answers: {},
  /** The slides' ids in the order of the first answer, so that N does not skip or repeat. */
  order: [],
  layers: {
    picture: "picture",
    column: "",
    heat: "",
    outlines: true,
    mask: false,
    regions: true,
    hotspot: true,
    tumour: false,
    zones: false,
    aggregates: false,
  },
  tool: "look",
  tumourEdit: "add",
  typeName: "",
  search: "",
  notice: "",
  /** The texts of lasting errors that the user has hidden. */
  read: [],
};

/** As a `core`, this stands for the slide itself. */
export const WHOLE = "";

const blankSlide = (id) => ({
  id,
  answers: {},
  /** The x and y at the middle of the screen, and screen pixels for each pixel of level 0. */
  view: null,
  /** On a microarray: the chosen core's name, WHOLE, or null while nothing is chosen. */
  core: null,
  /** A reason that has been typed and not saved. */
  draft: null,
  /** Where the user clicked to see a nucleus. */
  clicked: null,
  /** The corners of an area that is being drawn. */
  stroke: null,
  /** By column, the colours of its values. They stay, so that places compare. */
  palettes: new Map(),
});

export function current() {
  if (!state.slides.has(state.id)) state.slides.set(state.id, blankSlide(state.id));
  return state.slides.get(state.id);
}

/** The latest answer of a name about the study or a slide. */
export const known = (holder, name) => holder.answers[name]?.value;

/** The open slide's size, columns and cores; undefined if it has no picture, or not yet. */
export const picture = () => known(current(), "slide")?.picture ?? undefined;

export const listed = (id = state.id) => known(state, "study")?.slides.find((one) => one.id === id);

export const chosenCore = () => picture()?.cores.find((one) => one.core === current().core);

/** The hot spots of the chosen core, or else of the slide. */
export const hotSpots = () => (chosenCore() ?? picture())?.hotspots ?? [];

/** What a verdict would apply to: a core's name, WHOLE, or null. An array is never implied. */
export function subject() {
  const slide = listed();
  if (!slide || slide.status === "unfinished" || !known(state, "verdicts")) return null;
  return slide.cores.length ? current().core : WHOLE;
}

export function subjectName(core = subject()) {
  if (core) return `core ${core}`;
  return listed().cores.length ? "whole array" : "slide";
}

/** The steps that have yet to show in an answer of the server's. */
export function stepsAhead(answer) {
  const last = state.steps.findLastIndex((step) => step.revision <= answer?.query?.revision);
  return answer?.query ? state.steps.slice(last + 1).filter((step) => !step.refusal) : [];
}

/** The stored verdict, or that of a step which is on its way. */
export function verdictOn(id, core = WHOLE) {
  const isOwn = (step) => step.id === id && step.body.do === "judge" && step.body.core === core;
  const own = stepsAhead(state.answers.verdicts).findLast(isOwn);
  const stored = known(state, "verdicts")?.get(JSON.stringify([id, core]));
  return own?.body ?? stored ?? { qc_status: "", qc_reason: "" };
}

export const savedReason = () => subject() === null ? "" : verdictOn(state.id, subject()).qc_reason;

export const reason = () => current().draft ?? savedReason();

/** The wanted column if the slide has it, or else the slide's most telling one. */
export const column = () =>
  picture()?.columns.find((one) => one.name === state.layers.column) ?? picture()?.columns[0];

export const heatMap = () => picture()?.maps.find((one) => one.name === state.layers.heat);

export const pictureLayer = () =>
  picture()?.stains.find((name) => name === state.layers.picture) ?? "picture";

const listeners = [];
let isDue = false;

export const onChange = (listener) => listeners.push(listener);

/** Change the state or a part of it. The page follows before the next event is handled. */
export function update(part = state, changes = {}) {
  Object.assign(part, changes);
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

const NOTICE_MS = 6000;
let fading = null;

/** Show a few words over the picture for a while. */
export function notify(notice) {
  clearTimeout(fading);
  if (notice) fading = setTimeout(notify, NOTICE_MS, "");
  update(state, { notice });
}
