"use strict";
// Ids and manifest values reach the page as text nodes only, never as markup.

const { factors, dots } = JSON.parse(document.getElementById("data").textContent);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// The view is kept in the address, so that Back and a copied link return to it.
const view = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");

function remember(name, value) {
  view.set(name, value);
  history.replaceState(null, "", `#${view}`);
}

// The table of slides

const body = document.querySelector("#slides tbody");
const rows = [...body.rows];
const filter = document.getElementById("filter");
const naturally = new Intl.Collator(undefined, { numeric: true }).compare;

function sortBy(header, sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1) {
  remember("sort", sign * header.cellIndex);
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = rows.map((row) => {
    const entry = row.cells[header.cellIndex];
    return { row, key: entry.dataset.value ?? entry.textContent };
  });
  const isEmpty = ({ key }) => /^(|-|na|n\/a|nan|none|null)$/i.test(key);
  const filled = keyed.filter((one) => !isEmpty(one));
  const compare = filled.every(({ key }) => isFinite(key)) ? (a, b) => a - b : naturally;
  filled.sort((a, b) => sign * compare(a.key, b.key));
  // What was not measured comes last in either direction.
  body.append(...[...filled, ...keyed.filter(isEmpty)].map(({ row }) => row));
}

function startsAWord(word, text) {
  for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
    if (!/\p{L}/u.test(text[at - 1] ?? "")) return true;
  }
  return false;
}

function applyFilter() {
  remember("filter", filter.value);
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const text = [...row.cells].map((entry) => entry.textContent.toLowerCase()).join(" ");
    row.hidden = !words.every((word) => startsAWord(word, text));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = filter.value ? `${shown} of ${rows.length}` : "";
}

function showSlide(slide) {
  filter.value = "";
  applyFilter();
  const chosen = document.getElementById(`slide-${slide}`);
  for (const row of rows) row.classList.toggle("chosen", row === chosen);
  chosen.scrollIntoView({ block: "center" });
}

for (const button of all("#slides thead button")) button.onclick = () => sortBy(button.parentElement);
filter.oninput = applyFilter;
const sorted = all("#slides thead th")[Math.abs(view.get("sort")) || -1];
if (sorted) sortBy(sorted, Math.sign(view.get("sort")));
filter.value = view.get("filter") ?? "";
if (filter.value) applyFilter();

// The plots of features

// Okabe and Ito's colours, which stay distinct with colour blindness.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
const NO_GROUP = "#b4b8c4";
const LETTER_WIDTH = 6.5;
const colourOf = (group) => (group < 0 ? NO_GROUP : COLOURS[group] ?? `hsl(${group * 137.5} 60% 45%)`);
const figures = all(".panels figure");
const explainedRows = all("#explained tbody tr");

function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function placeInStrips(svg, groups) {
  const axis = svg.querySelector(".axis").getBBox();
  const width = axis.width / groups.length;
  svg.querySelector("g.groups")?.remove();
  const layer = add(svg, "g", { class: "groups" });
  groups.forEach(({ code, name }, place) => {
    const centre = axis.x + width * (place + 0.5);
    const half = Math.min(0.35 * width, 45);
    const own = all(`.dot[data-group="${code}"]`, svg);
    own.forEach((dot, at) => dot.setAttribute("cx", centre + 1.7 * half * (((at * 0.618 + 0.5) % 1) - 0.5)));
    if (own.length) {
      const y = median(own.map((dot) => dot.cy.baseVal.value));
      add(layer, "path", { class: "median", d: `M${centre - half} ${y}h${2 * half}` });
    }
    const room = Math.floor(width / LETTER_WIDTH) - 1;
    const label = name.length <= room ? name : room >= 6 ? `${name.slice(0, room - 1)}…` : "";
    add(layer, "text", { x: centre, y: axis.y + 17, "text-anchor": "middle" }, label);
  });
}

function showLegend(groups, codes) {
  const legend = document.getElementById("legend");
  legend.replaceChildren();
  const fadeAllBut = (code) => {
    for (const dot of all(".panels .dot")) {
      dot.classList.toggle("faded", code !== null && Number(dot.dataset.group) !== code);
    }
  };
  for (const { code, name } of groups) {
    const item = add(legend, "li");
    add(item, "span", { class: "swatch", style: `background: ${colourOf(code)}` });
    item.append(`${name} (${codes.filter((each) => each === code).length})`);
    item.onmouseenter = () => fadeAllBut(code);
    item.onmouseleave = () => fadeAllBut(null);
  }
}

function groupBy(index) {
  const factor = factors[index];
  remember("by", factor.name);
  const plotted = [...new Set(dots.flat())].map((slide) => factor.codes[slide]);
  const groups = factor.groups.map((name, code) => ({ name, code }));
  if (plotted.includes(-1)) groups.push({ name: "no value", code: -1 });
  showLegend(groups, plotted);
  explainedRows.forEach((row, at) => row.classList.toggle("chosen", at === index));
  figures.forEach((figure, panel) => {
    all(".dot", figure).forEach((dot, at) => {
      const code = factor.codes[dots[panel][at]];
      dot.dataset.group = code;
      dot.setAttribute("fill", colourOf(code));
    });
    if (figure.classList.contains("strip")) placeInStrips(figure.querySelector("svg"), groups);
    const entry = explainedRows[index].cells[panel + 1];
    const chance = entry.classList.contains("chance") ? ", within chance" : "";
    const caption = `${factor.name} explains ${entry.textContent}${chance}`;
    figure.querySelector("figcaption").textContent = entry.title ? caption : "";
  });
}

figures.forEach((figure, panel) => {
  all(".dot", figure).forEach((dot, at) => (dot.onclick = () => showSlide(dots[panel][at])));
});

if (factors.length) {
  const choice = document.getElementById("factor");
  choice.onchange = () => groupBy(choice.selectedIndex);
  explainedRows.forEach((row, index) => {
    row.querySelector("button").onclick = () => {
      choice.selectedIndex = index;
      groupBy(index);
      document.getElementById("features").scrollIntoView();
    };
  });
  choice.selectedIndex = Math.max(factors.findIndex(({ name }) => name === view.get("by")), 0);
  groupBy(choice.selectedIndex);
}
