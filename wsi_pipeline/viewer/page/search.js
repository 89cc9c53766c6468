// Finding a slide, a patient or a core by any part of its name.

import { goTo } from "./commands.js";
import { $, element, fill, set } from "./dom.js";
import { toPicture } from "./keys.js";
import { known, state, update } from "./state.js";

const MOST = 12;

/** Each slide and core that has all the typed words, those with a whole name typed first. */
function matches() {
  const words = state.search.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  const places = (known(state, "study")?.slides ?? []).flatMap(({ id, patient, cores }) => [
    { id, names: [id, patient] },
    ...cores.map((core) => ({ id, core, names: [id, core.core, core.patient] })),
  ]);
  const has = (place, test) =>
    words.every((word) => place.names.some((name) => test(name.toLowerCase(), word)));
  const isExact = (place) => has(place, (name, word) => name === word);
  return places
    .filter((place) => has(place, (name, word) => name.includes(word)))
    .sort((a, b) => isExact(b) - isExact(a) || Boolean(a.core) - Boolean(b.core));
}

function choose({ id, core }) {
  goTo(id, core);
  update(state, { search: "" });
  toPicture();
}

export function showMatches() {
  const found = matches();
  set("search", { value: state.search });
  set("matches", { hidden: !state.search.trim() });
  const more = found.length > MOST ? `${found.length - MOST} more. Type more of the name.` : "";
  set("unlisted", {
    textContent: found.length ? more : "No slide, patient or core has that name.",
  });
  fill("found", found.slice(0, MOST), (place) => {
    const patient = place.names.at(-1);
    const name = place.core ? `${place.id}, core ${place.core.core}` : place.id;
    const whose = element("small", {}, patient && `patient ${patient}`);
    return element("button", { onclick: () => choose(place) }, name, " ", whose);
  });
}

export function listenToSearch() {
  $("search").oninput = () => update(state, { search: $("search").value });
  $("finder").onkeydown = (event) => {
    const stops = [$("search"), ...$("found").children];
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") return update(state, { search: "" });
    if (/^\S$/.test(event.key)) { // More of the name is no shortcut, wherever it is typed.
      $("search").focus();
      return event.stopPropagation();
    }
    if (by) stops[stops.indexOf(event.target) + by]?.focus();
    else if (event.key === "Enter" && event.target === $("search")) stops[1]?.click();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
}
