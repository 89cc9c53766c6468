// The keyboard. Shortcuts work in either case, and everywhere but in a field of text.

import { panBy, view } from "./camera.js";
import { chooseTool, COMMANDS, saveReason } from "./commands.js";
import { $ } from "./dom.js";
import { picture } from "./state.js";
import { click, HINTS } from "./tools.js";

const PAN_PX = { far: 120, near: 10 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function edit(id) {
  $(id).focus();
  $(id).select();
}

const SHORTCUTS = {
  n: COMMANDS.next,
  p: COMMANDS.previous,
  j: COMMANDS["next-core"],
  k: COMMANDS["previous-core"],
  w: COMMANDS["whole-array"],
  a: COMMANDS.accepted,
  r: COMMANDS.rejected,
  c: COMMANDS.clear,
  h: COMMANDS["to-hotspot"],
  o: COMMANDS.toggleOutlines,
  m: COMMANDS.nextHeatMap,
  e: () => edit("reason"),
  "/": () => edit("search"),
  t: () => {
    chooseTool("example");
    queueMicrotask(() => edit("type")); // The field is hidden until the page has followed.
  },
  "+": COMMANDS.closer,
  "=": COMMANDS.closer,
  "-": COMMANDS.farther,
  0: COMMANDS.whole,
  "?": COMMANDS.toggleHelp,
  escape: () => {
    COMMANDS.cancel();
    toPicture();
  },
  ...Object.fromEntries(
    Object.keys(HINTS).map((tool, at) => [at + 1, () => {
      chooseTool(tool);
      toPicture();
    }]),
  ),
};

export const toPicture = () => $("map").focus({ preventScroll: true });

export function onKey(event) {
  const action = event.target.matches("input[type=text], input[type=search]")
    ? actionInField(event)
    : actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
}

/** Enter and Escape leave a field, so that the next letter is a shortcut again. */
function actionInField({ key, target, isComposing }) {
  if (isComposing || !["Enter", "Escape"].includes(key)) return null;
  return () => {
    if (key === "Enter" && target === $("reason")) saveReason();
    toPicture();
  };
}

function actionOf({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
  const name = key.toLowerCase();
  if (ctrlKey || metaKey || altKey) return name === "z" && !altKey && !shiftKey && COMMANDS.undo;
  if (key in ARROWS && !target.matches("select, [type=radio]")) {
    return () => panBy(...ARROWS[key].map((sign) => sign * PAN_PX[shiftKey ? "near" : "far"]));
  }
  if (["Enter", " "].includes(key) && target === $("map") && picture()) {
    return () => click([view().x, view().y]);
  }
  return SHORTCUTS[name];
}
