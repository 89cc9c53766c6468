// The steps of a review. They are sent in order, each until the server has it or refuses it.
//
// A step has its slide's `id`, the `body` that is sent, a `title` for the user, and the `view`
// and `core` that it was made in. It gains a `revision` once it is saved, or a `refusal`.

import { ask, Refusal } from "./api.js";
import { current, notify, state, update } from "./state.js";

const POLL_MS = { busy: 300, trouble: 1000, idle: 3000 };

const TAB = crypto.randomUUID();

let wake = () => {};

export const unsent = () => state.steps.filter((one) => !one.revision && !one.refusal);

export const refused = () => state.steps.filter((one) => one.refusal);

/** The step that Undo would take back, on whichever slide it was made. */
export const lastStep = () => state.steps.findLast((one) => one.canUndo && !one.refusal);

/** `news` is shown once the step is saved. */
export function take(title, body, news = "") {
  const { id, view, core } = current();
  const step = { id, view, core, title, news, canUndo: body.do !== "undo" };
  state.steps.push({ ...step, body: { ...body, tab: TAB, key: crypto.randomUUID() } });
  update();
  wake();
}

export function forget(key) {
  update(state, { steps: state.steps.filter((one) => one.body.key !== key) });
}

/** Save steps, and between them listen to the server, for as long as the page is open. */
export async function keepInTouch() {
  for (;;) {
    const [step] = unsent();
    try {
      const server = step ? await send(step) : await ask("status");
      const visit = state.visit + Boolean(state.trouble);
      const isNews = step || state.trouble ||
        JSON.stringify(server) !== JSON.stringify(state.server);
      if (isNews) update(state, { server, visit, trouble: null });
    } catch (trouble) {
      update(state, { trouble });
    }
    if (unsent().length && !state.trouble) continue;
    const pace = state.trouble ? "trouble" : state.server?.busy ? "busy" : "idle";
    await new Promise((resolve) => setTimeout(wake = resolve, POLL_MS[pace]));
  }
}

/** The server knows a step by its key, so one that is sent twice is done once. */
async function send(step) {
  try {
    const { status, said, changed } = await ask("step", { id: step.id }, step.body);
    Object.assign(step, { revision: status.revision, canUndo: step.canUndo && changed });
    if (said || step.news) notify(said || step.news);
    return status;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    step.refusal = error.message;
    if (step.body.qc_reason) state.slides.get(step.id).draft ??= step.body.qc_reason;
    return state.server;
  }
}
