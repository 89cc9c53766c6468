// The cores of a microarray: their outlines, and whose they are.

import { pathOf } from "./review.js";

const SIGNS = { accepted: "✓ ", rejected: "✗ " };
const LEAST_TEXT_PX = 8;
const MOST_TEXT_PX = 15;

export function drawCores(context, cores, review, chosen, scale) {
  const widths = cores.map(({ outline, x_px }) =>
    2 * Math.max(0, ...outline.map(([x]) => x - x_px))
  ).filter(Boolean);
  const width = widths.sort((a, b) => a - b)[widths.length >> 1] ?? 0;
  const size = Math.max(Math.min(width / 4.5, MOST_TEXT_PX / scale), LEAST_TEXT_PX / scale);
  context.save();
  Object.assign(context, {
    font: `600 ${size}px sans-serif`,
    textAlign: "center",
    lineJoin: "round",
  });
  for (const core of cores) {
    const { qc_status } = review.cores[core.core] ?? {};
    const path = pathOf(core.outline);
    context.fillStyle = "#30303088";
    if (qc_status === "rejected") context.fill(path);
    Object.assign(context, {
      lineWidth: (core.core === chosen ? 5 : 2) / scale,
      strokeStyle: core.status === "ok" ? "#009650" : "#e06000",
    });
    context.stroke(path);
    Object.assign(context, {
      lineWidth: size / 4,
      strokeStyle: "#fff",
      fillStyle: core.status === "missing" ? "#777" : "#000",
    });
    [
      `${SIGNS[qc_status] ?? ""}${core.core}`,
      core.patient_id,
      core.status === "ok" ? "" : core.status,
    ].forEach((text, line) => {
      const place = [core.x_px, core.y_px + (line - 0.2) * 1.1 * size];
      context.strokeText(text, ...place);
      context.fillText(text, ...place);
    });
  }
  context.restore();
}

export function coreAt(cores, [x, y], context) {
  return cores.find(({ outline }) => context.isPointInPath(pathOf(outline), x, y));
}
