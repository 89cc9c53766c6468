// The viewer. Controls change the state, and at each change the page is made to follow it.

import { followAddress, saveAddress } from "./address.js";
import { askWhatIsDue } from "./answers.js";
import { dropUnseenCore, moveTo } from "./camera.js";
import { chooseTool, COMMANDS, open } from "./commands.js";
import { $ } from "./dom.js";
import { listenToGestures } from "./gestures.js";
import { showHeader, withUnsavedReason } from "./header.js";
import { onKey, toPicture } from "./keys.js";
import { showLegend } from "./legend.js";
import { showPanel } from "./panel.js";
import { redraw } from "./scene.js";
import { listenToSearch, showMatches } from "./search.js";
import { current, onChange, picture, savedReason, state, update } from "./state.js";
import { keepInTouch, unsent } from "./steps.js";

onChange(() => {
  if (state.id === null && state.order.length) followAddress();
  dropUnseenCore();
  askWhatIsDue();
  showHeader();
  showMatches();
  showPanel();
  showLegend();
  redraw();
  // A control that has been hidden or disabled under the focus would swallow the shortcuts.
  const focused = document.activeElement;
  if (focused.disabled || !focused.checkVisibility()) toPicture();
  if (state.id !== null) saveAddress();
});

for (const [id, command] of Object.entries(COMMANDS)) $(id)?.addEventListener("click", command);
for (const id of Object.keys(state.layers)) {
  $(id).onchange = ({ target }) => update(state.layers, { [id]: target.checked ?? target.value });
}
for (const radio of document.getElementsByName("tool")) {
  radio.onchange = () => chooseTool(radio.value);
}
$("slides").onchange = ({ target }) => target.value && open(target.value);
$("reason").oninput = ({ target }) =>
  update(current(), { draft: target.value === savedReason() ? null : target.value });
$("type").oninput = ({ target }) => update(state, { typeName: target.value });
$("tumour-edit").onchange = ({ target }) => update(state, { tumourEdit: target.value });
$("close-nucleus").onclick = () => update(current(), { clicked: null });
$("overview").onclick = ({ offsetX, offsetY, target }) => {
  const [left, top, right, bottom] = picture().scanned;
  const [across, down] = [offsetX / target.clientWidth, offsetY / target.clientHeight];
  moveTo({ x: left + across * (right - left), y: top + down * (bottom - top) });
};
listenToGestures($("map"));
listenToSearch();

// A list that was used with the mouse gives the arrow keys back to the picture.
document.onpointerdown = ({ target }) => {
  document.body.dataset.input = "pointer";
  if (!$("finder").contains(target)) update(state, { search: "" });
};
document.onkeydown = (event) => {
  document.body.dataset.input = "keys";
  onKey(event);
};
document.onchange = ({ target }) => {
  const isList = target.matches("select, [type=radio]");
  if (isList && document.body.dataset.input === "pointer") toPicture();
};

window.onhashchange = () => state.id !== null && followAddress();
window.onfocus = () => update(state, { visit: state.visit + 1 });
window.onbeforeunload = (event) => {
  if (unsent().length || withUnsavedReason()) event.preventDefault();
};
new ResizeObserver(() => update()).observe($("map"));

toPicture();
keepInTouch();
