// The outlines in and around the view, coloured by one column.

import { ask } from "./api.js";

const GRADES = {
  0: "#3d7bff",
  1: "#ffd400",
  2: "#ff8a00",
  3: "#e60000",
  false: "#00e060",
  true: "#ff2d2d",
};
const OTHERS = ["#e6281e", "#00c8ff", "#00be46", "#ffc800", "#ff7800", "#2846ff", "#c850ff"];
const RAMP = ["#3d9bff", "#00ffe5", "#4dff3d", "#ffee00", "#ff5a00"]; // All light, to show on dark nuclei.
const NO_VALUE = "#888888";
const MARGIN = 0.12;

export class Outlines {
  #held = null;
  #asking = false;
  /** Each colour's meaning. It stays while the slide and the column do, so that places compare. */
  legend = new Map();

  constructor(onLoad, onProblem) {
    Object.assign(this, { onLoad, onProblem, isComplete: true });
  }

  static fit(slide, [left, top, right, bottom]) {
    const area = ((right - left) * (bottom - top) * slide.pixel_um[0] * slide.pixel_um[1]) / 1e6;
    return area * (1 + 2 * MARGIN) ** 2 <= slide.max_outlined_mm2;
  }

  draw(context, slide, query, box, scale) {
    const key = JSON.stringify(query);
    const held = this.#held?.key === key ? this.#held : null;
    this.isComplete = Boolean(held) &&
      box.every((edge, at) => (at < 2 ? edge >= held.box[at] : edge <= held.box[at]));
    if (!this.isComplete && !this.#asking) this.#fetch(slide, query, box, key);
    context.lineWidth = Math.min(Math.max((0.6 * scale) / slide.pixel_um[0], 0.8), 2) / scale;
    for (const [colour, path] of held?.paths ?? []) {
      context.strokeStyle = colour;
      context.stroke(path);
    }
  }

  /** The centre of the nucleus nearest to a place, within a distance. */
  nearest([x, y], reach) {
    let best = null;
    this.#held?.x.forEach((own, at) => {
      const distance = Math.hypot(own - x, this.#held.y[at] - y);
      if (distance < reach) [best, reach] = [[own, this.#held.y[at]], distance];
    });
    return best;
  }

  async #fetch(slide, query, [left, top, right, bottom], key) {
    const [across, down] = [MARGIN * (right - left), MARGIN * (bottom - top)];
    const box = [left - across, top - down, right + across, bottom + down];
    this.#asking = true;
    const empty = { x: [], y: [], values: [] };
    const nuclei = await ask("outlines", { ...query, box }).catch((error) =>
      this.onProblem(error) ?? empty
    );
    const isSame = this.#held?.key === key && this.#held.colourOf;
    const colourOf = isSame
      ? this.#held.colourOf
      : this.#colours(slide, query.column, nuclei.values);
    const paths = new Map();
    nuclei.values.forEach((value, at) => {
      const colour = value === null ? NO_VALUE : colourOf(value);
      const path = paths.get(colour) ?? paths.set(colour, new Path2D()).get(colour);
      const { points, starts } = nuclei;
      path.moveTo(points[starts[at]], points[starts[at] + 1]);
      for (let point = starts[at] + 2; point < starts[at + 1]; point += 2) {
        path.lineTo(points[point], points[point + 1]);
      }
    });
    this.#held = { key, box, paths, colourOf, x: nuclei.x, y: nuclei.y };
    this.#asking = false;
    this.onLoad();
  }

  #colours(slide, column, values) {
    const known = values.filter((value) => value !== null);
    this.legend = new Map(column === "cell_type" ? Object.entries(slide.types) : []);
    if (!known.length) return null;
    if (typeof known[0] !== "number" || column === "dab_grade") {
      return (value) => {
        const name = String(value);
        const own = typeof value === "string"
          ? OTHERS[this.legend.size % OTHERS.length]
          : GRADES[name];
        return this.legend.get(name) ?? this.legend.set(name, own).get(name);
      };
    }
    known.sort((a, b) => a - b);
    const steps = RAMP.slice(1).map((_, at) =>
      known[Math.floor(((at + 1) * known.length) / RAMP.length)]
    );
    const labels = [`< ${brief(steps[0])}`, ...steps.map((step) => `≥ ${brief(step)}`)];
    labels.forEach((label, at) => this.legend.set(label, RAMP[at]));
    return (value) => RAMP[steps.filter((step) => value >= step).length];
  }
}

export const brief = (value) =>
  typeof value === "number"
    ? value.toLocaleString("en", { maximumFractionDigits: value > 10 ? 1 : 3 })
    : String(value ?? "–");
