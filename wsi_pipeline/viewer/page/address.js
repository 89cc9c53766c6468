// The address says where the view is, so that a link returns to it.

import { view } from "./camera.js";
import { open } from "./commands.js";
import { picture, state, update } from "./state.js";

const LAYERS = ["picture", "column", "heat"];
const SETTLING_MS = 200;

let settling = null;

export function followAddress() {
  clearTimeout(settling);
  const wish = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const [x, y, scale] = [wish.x, wish.y, wish.scale].map(parseFloat);
  const isPlaced = [x, y, scale].every(Number.isFinite);
  open(wish.slide ?? state.id ?? state.order[0], isPlaced ? { view: { x, y, scale } } : {});
  for (const name of LAYERS) update(state.layers, { [name]: wish[name] ?? state.layers[name] });
}

export function saveAddress() {
  clearTimeout(settling);
  const before = location.hash;
  settling = setTimeout(() => {
    if (location.hash !== before) return; // A link has been followed, and its event is due.
    const { x, y, scale } = picture() ? view() : {};
    const place = scale && { x: x.toFixed(1), y: y.toFixed(1), scale: scale.toPrecision(4) };
    const address = new URLSearchParams({ slide: state.id, ...place });
    for (const name of LAYERS) if (state.layers[name]) address.set(name, state.layers[name]);
    if (`#${address}` !== before) history.replaceState(null, "", `#${address}`);
  }, SETTLING_MS);
}
