// Helpers for the controls. Users' text reaches the page as text nodes only.

export const $ = (id) => document.getElementById(id);

export const SIGNS = { accepted: "✓ ", rejected: "✗ ", "": "" };

export const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

const [coarse, fine] = [1, 3].map((maximumFractionDigits) =>
  new Intl.NumberFormat("en", { maximumFractionDigits })
);

export function brief(value) {
  if (typeof value !== "number") return String(value ?? "–");
  return (Math.abs(value) > 10 ? coarse : fine).format(value);
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Set only the properties that differ, so that a caret or an open list is not disturbed. */
export function set(id, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if ($(id)[name] !== value) $(id)[name] = value;
  }
}

const filledWith = new Map();

/** Give an element a child for each item, if the items have changed. The focus keeps its place. */
export function fill(id, items, build) {
  const key = JSON.stringify(items);
  if (filledWith.get(id) === key) return;
  filledWith.set(id, key);
  const buttons = () => [...$(id).querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  $(id).replaceChildren(...items.flatMap(build));
  buttons()[focused]?.focus();
}

export function setOptions(id, pairs, value) {
  fill(id, pairs, ([own, label]) => new Option(label, own));
  set(id, { value });
}

export const definition = ([name, value, title = ""]) => [
  element("dt", { title }, name),
  element("dd", {}, brief(value)),
];

export function swatch(colour) {
  const made = element("i", {});
  made.style.background = colour;
  return made;
}
