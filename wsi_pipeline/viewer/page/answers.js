// What the page needs from the server follows from the state. Each answer is kept with the slide
// that it is about and with the query that it answers, so it cannot be taken for another's.

import { ask } from "./api.js";
import { outlinesQuery, readOutlines } from "./outlines.js";
import { readShapes } from "./shapes.js";
import { current, heatMap, known, listed, picture, state, update } from "./state.js";

/** How an answer is made ready for use, where it is not so as it comes. */
const READERS = {
  study: (study) => {
    state.order = [...new Set([...state.order, ...study.slides.map((one) => one.id)])]
      .filter((id) => study.slides.some((one) => one.id === id));
    return study;
  },
  verdicts: (rows) => new Map(rows.map((row) => [JSON.stringify([row.id, row.core]), row])),
  outlines: readOutlines,
  shapes: readShapes,
};

/** Ask for whatever is missing or outdated. */
export function askWhatIsDue() {
  if (!state.server) return;
  need(state, "study", { version: state.server.version });
  if (!known(state, "study")) return;
  const [{ version }, { revision }] = [state.answers.study.query, state.server];
  const { id, visit, layers } = state;
  const slide = current();
  need(state, "verdicts", { version, revision, visit });
  if (listed()) need(slide, "slide", { id, version });
  if (!picture()) return;
  const { stamp } = picture();
  need(slide, "marks", { id, stamp, revision, visit });
  need(slide, "shapes", { id, stamp });
  if (state.tool === "example") need(slide, "examples", { id, version, revision, visit });
  if (heatMap()) need(slide, "heat", { id, stamp, layer: layers.heat });
  if (slide.clicked) need(slide, "nucleus", { id, stamp, ...slide.clicked });
  if (outlinesQuery()) need(slide, "outlines", outlinesQuery());
}

/** One request of a name is out at a time. One that failed is repeated at the next visit. */
async function need(holder, name, query) {
  const answer = holder.answers[name] ??= {};
  const key = JSON.stringify(query);
  const occasion = `${state.visit} ${state.server.version}`;
  const isRepeatable = answer.error && answer.occasion !== occasion;
  if (answer.isOut || (answer.key === key && !isRepeatable)) return;
  Object.assign(answer, { key, occasion, isOut: true });
  try {
    const value = await ask(name, query);
    const read = READERS[name] ?? (() => value);
    update(answer, { value: read(value, query, holder), query, error: null, isOut: false });
  } catch (error) {
    update(answer, { error, isOut: false });
  }
}

const inUse = () => [state, current()].flatMap((holder) => Object.values(holder.answers));

export const isAsking = () => !known(state, "study") || inUse().some((answer) => answer.isOut);

export const readingErrors = () => inUse().map((answer) => answer.error?.message).filter(Boolean);
