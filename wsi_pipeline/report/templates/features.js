// Groups and colours the dots of the cohort's plots by the column that the reader picks.
// Ids and manifest values reach the page as text nodes only, never as markup.

const { factors, dots } = JSON.parse(document.getElementById("data").textContent);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Okabe and Ito's colours, which stay distinct with colour blindness.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
const NO_GROUP = "#b4b8c4";
const LETTER_WIDTH = 6.5;
const colourOf = (
  group,
) => (group < 0 ? NO_GROUP : COLOURS[group] ?? `hsl(${group * 137.5} 60% 45%)`);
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
    own.forEach((dot, at) =>
      dot.setAttribute("cx", centre + 1.7 * half * (((at * 0.618 + 0.5) % 1) - 0.5))
    );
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
  const plotted = [...new Set(dots.flat())].map((sample) => factor.codes[sample]);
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
    const leftOut = Number(entry.dataset.leftOut);
    const without = leftOut ? `, without ${leftOut} outlier${leftOut > 1 ? "s" : ""}` : "";
    const caption = `${factor.name} explains ${entry.textContent}${without}${chance}`;
    figure.querySelector("figcaption").textContent = entry.title ? caption : "";
  });
}

// A dot leads to its row, as any link within the page does in view.js.
figures.forEach((figure, panel) => {
  all(".dot", figure).forEach((dot, at) => (dot.dataset.link = `#sample-${dots[panel][at]}`));
});

const choice = document.getElementById("factor");
if (choice) {
  choice.oninput = () => groupBy(choice.selectedIndex);
  choice.oninput();
  explainedRows.forEach((row, index) => {
    const button = row.querySelector("button");
    button.dataset.link = "#features";
    button.onclick = () => {
      choice.selectedIndex = index;
      choice.dispatchEvent(new Event("input", { bubbles: true }));
    };
  });
}
