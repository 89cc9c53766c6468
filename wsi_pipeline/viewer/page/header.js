// The header and the messages over the picture: where the review stands, and whether it is saved.

import { readingErrors } from "./answers.js";
import { element, fill, set, setOptions, SIGNS } from "./dom.js";
import { current, known, listed, picture, state, update, verdictOn } from "./state.js";
import { forget, refused, unsent } from "./steps.js";

const MOST_NAMED = 5;
const OUTCOMES = { failed: "failed", unfinished: "unfinished", no_tissue: "no tissue" };

export function showHeader() {
  const slides = new Map(known(state, "study")?.slides.map((one) => [one.id, one]));
  const label = (id) => {
    const { status, doubts } = slides.get(id);
    const sign = SIGNS[verdictOn(id).qc_status] || (doubts.length ? "⚠ " : "");
    return sign + id + (status in OUTCOMES ? ` (${OUTCOMES[status]})` : "");
  };
  const at = state.order.indexOf(state.id);
  const pairs = state.order.map((id) => [id, label(id)]);
  setOptions("slides", at < 0 ? [["", "Choose a slide"], ...pairs] : pairs, at < 0 ? "" : state.id);
  set("previous", { disabled: at < 1 });
  set("next", { disabled: at === state.order.length - 1 });
  set("progress", {
    textContent: at < 0 ? "" : `${at + 1} of ${slides.size}, ${progress(slides)}`,
  });
  document.title = [state.id, "wsi-pipeline"].filter(Boolean).join(" · ");
  const [textContent, className = ""] = savedness();
  set("saved", { textContent, className });
  set("notice", { textContent: state.notice });
  set("absent", { textContent: whyNoPicture() });
  showProblems();
}

/** How many cores of the open microarray have a verdict, or else how many slides. */
function progress(slides) {
  const present = ({ cores }) => cores.filter((one) => one.status !== "missing");
  const judged = (slide) => present(slide).filter((one) => verdictOn(slide.id, one.core).qc_status);
  const isDone = (slide) =>
    verdictOn(slide.id).qc_status ||
    (slide.cores.length && present(slide).every((one) => verdictOn(slide.id, one.core).qc_status));
  const slide = listed();
  if (slide.cores.length) return `${judged(slide).length}/${present(slide).length} cores judged`;
  return `${[...slides.values()].filter(isDone).length} judged`;
}

export const withUnsavedReason = () => [...state.slides.values()].find((one) => one.draft !== null);

/** The header's words, and their tone. */
function savedness() {
  const lost = refused().length + (state.trouble ? unsent().length : 0);
  if (lost) return [`${lost} ${lost > 1 ? "steps" : "step"} not saved`, "bad"];
  if (state.trouble) return ["Not connected", "bad"];
  if (!state.server) return [""];
  if (unsent().length) return ["Saving…"];
  if (state.server.busy) return ["Saved. Updating the tables…"];
  if (state.server.failure) return ["Saved, but the tables are behind", "bad"];
  if (withUnsavedReason()) return [`Reason not saved: ${withUnsavedReason().id}`, "due"];
  return ["All saved"];
}

function whyNoPicture() {
  if (picture() || !known(state, "study")) return "";
  if (!listed()) return `The study has no slide “${state.id}”. Choose one from the list.`;
  if (!known(current(), "slide")) return "";
  return `This slide has no picture. ${listed().doubts.join(" ")}`;
}

/** What was not saved stays in sight until the user has dealt with it. */
function showProblems() {
  const { trouble, server } = state;
  const errors = trouble || server?.busy ? [] : [server?.failure, ...new Set(readingErrors())];
  const problems = [
    ...trouble ? [outOfTouch()] : [],
    ...refused().map(({ title, refusal, body: { key } }) => (
      { text: `Not saved: ${title}. ${refusal}`, action: "Dismiss", key }
    )),
    ...errors.filter((text) => text && !state.read.includes(text)).map((text) => (
      { text, action: "Hide" }
    )),
  ];
  set("problem", { hidden: !problems.length });
  fill("problem", problems, ({ text, action, key }) => {
    const onclick = () => key ? forget(key) : update(state, { read: [...state.read, text] });
    const button = action ? [element("button", { onclick }, action)] : [];
    return element("p", {}, element("span", {}, text), ...button);
  });
}

function outOfTouch() {
  const [{ message }, steps] = [state.trouble, unsent()];
  if (!steps.length) return { text: message };
  const titles = steps.slice(0, MOST_NAMED).map((step) => step.title).join("; ");
  return {
    text: `${message} Waiting to be saved: ${titles}${steps.length > MOST_NAMED ? "…" : "."}`,
    action: steps.length > 1 ? "Give up the first" : "Give up",
    key: steps[0].body.key,
  };
}
