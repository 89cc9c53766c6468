// The controls beside the map. Users' text reaches the page as text nodes only.

import { brief } from "./outlines.js";

export const $ = (id) => document.getElementById(id);

const SIGNS = { accepted: "✓ ", rejected: "✗ " };

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function setOptions(select, pairs, ...wishes) {
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value)));
  select.value = wishes.find((wish) => pairs.some(([value]) => value === wish)) ?? pairs[0]?.[0];
}

export function showProblem(error) {
  Object.assign($("problem"), { textContent: error?.message ?? "", hidden: !error });
}

export function showSlides(slides, id) {
  const label = (one) => `${SIGNS[one.verdict] ?? (one.doubts.length ? "⚠ " : "")}${one.id}`;
  setOptions($("slides"), slides.map((one) => [one.id, label(one)]), id);
  const at = slides.findIndex((one) => one.id === id);
  $("previous").disabled = at < 1;
  $("next").disabled = at === slides.length - 1;
  $("doubts").replaceChildren(...slides[at].doubts.map((text) => element("li", text)));
  document.title = `${id} · wsi-pipeline`;
}

export function showSlide(slide, picture, column) {
  const excluded = slide?.excluded_mm2 ? `, ${brief(slide.excluded_mm2)} mm² excluded` : "";
  $("figures").textContent = slide
    ? `${brief(slide.nuclei)} nuclei in ${brief(slide.analysed_mm2)} mm²${excluded}`
    : "";
  if (!slide) return;
  const whole = slide.has_file ? "The slide" : "Drawn from the results";
  const same = (name) => [name, name];
  setOptions($("picture"), [["picture", whole], ...slide.stains.map(same)], picture);
  setOptions($("column"), slide.columns.map(same), column, "dab_grade", "cell_type");
  $("note").textContent = slide.types_note.replaceAll("`", "");
}

export function showReview(review, knownTypes, core) {
  const { qc_status, qc_reason } = review.verdict(core?.core);
  $("judged").textContent = core
    ? `Verdict on core ${core.core} ${core.patient_id}`
    : "Verdict on the slide";
  for (const status of ["accepted", "rejected"]) $(status).ariaPressed = qc_status === status;
  if (document.activeElement !== $("reason")) $("reason").value = qc_reason;
  $("undo").disabled = !review.canUndo;
  $("types").replaceChildren(...[...knownTypes].map((name) => new Option(name)));
}

export function showLegend(pairs) {
  $("legend").replaceChildren(
    ...pairs.map(([name, colour]) => {
      const [item, swatch] = [element("li", name), element("i", "")];
      swatch.style.background = colour;
      item.prepend(swatch);
      return item;
    }),
  );
}

export function showNucleus(measures) {
  $("nucleus").hidden = !measures;
  const pairs = Object.entries(measures ?? {});
  $("nucleus").lastChild.replaceChildren(
    ...pairs.flatMap(([name, value]) => [element("dt", name), element("dd", brief(value))]),
  );
  if (measures) $("nucleus").scrollIntoView({ block: "nearest" });
}

export function showScale(screenUm) {
  const most = 120 * screenUm;
  const length = [5, 2, 1].map((step) => step * 10 ** Math.floor(Math.log10(most))).find((one) =>
    one <= most
  );
  $("scale").style.width = `${length / screenUm}px`;
  $("scale").textContent = length < 1000 ? `${length} µm` : `${length / 1000} mm`;
}
