// The header and the messages over the picture: where the review stands, and whether it is saved.

import { readingErrors } from "./answers.js";
import { element, fill, set, setOptions, SIGNS } from "./dom.js";
import { current, known, listed, picture, state, verdictOn } from "./state.js";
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
  const judged = state.order.filter((id) => isJudged(slides.get(id))).length;
  set("progress", { textContent: at < 0 ? "" : `${at + 1} of ${slides.size}, ${judged} judged` });
  document.title = [state.id, "wsi-pipeline"].filter(Boolean).join(" · ");
  const [textContent, className = ""] = savedness();
  set("saved", { textContent, className });
  set("notice", { textContent: state.notice });
  set("absent", { textContent: whyNoPicture() });
  showProblems();
}

function isJudged({ id, cores }) {
  const has = (core) => verdictOn(id, core).qc_status;
  const present = cores.filter((one) => one.status !== "missing");
  return has() || (present.length > 0 && present.every((one) => has(one.core)));
}

export const withUnsavedReason = () => [...state.slides.values()].find((one) => one.draft);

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
  const waiting = unsent().map((step) => step.title);
  const named = [...waiting.slice(0, MOST_NAMED), ...waiting.length > MOST_NAMED ? ["…"] : []];
  const held = waiting.length ? ` Waiting to be saved: ${named.join("; ")}.` : "";
  const { busy, failure } = state.server ?? {};
  const lasting = state.trouble || busy ? [] : [failure, ...new Set(readingErrors())];
  const problems = [
    ...state.trouble ? [[state.trouble.message + held, held && "Give up", "unsent"]] : [],
    ...refused().map((one) => [`Not saved: ${one.title}. ${one.refusal}`, "Dismiss", one.body.key]),
    ...lasting.filter(Boolean).map((text) => [text]),
  ];
  set("problem", { hidden: !problems.length });
  fill("problem", problems, ([text, action, key]) => {
    const onclick = () =>
      forget(key === "unsent" ? unsent() : state.steps.filter((one) => one.body.key === key));
    const button = action ? [element("button", { onclick }, action)] : [];
    return element("p", {}, element("span", {}, text), ...button);
  });
}
