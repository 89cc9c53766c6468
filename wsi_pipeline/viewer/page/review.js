// One slide's verdict and marks. Each step is saved at once, and can be taken back.

import { ask } from "./api.js";

export class Review {
  marks = [];
  qc_status = "";
  qc_reason = "";
  cores = {};
  #reversals = [];
  #queue = Promise.resolve();

  constructor(id, onChange, onProblem) {
    Object.assign(this, { id, onChange, onProblem });
  }

  get canUndo() {
    return this.#reversals.length > 0;
  }

  refresh() {
    return this.#send();
  }

  /** That of a core, or without one that of the slide. */
  verdict(core) {
    const { qc_status, qc_reason } = this.cores[core] ?? this;
    return { qc_status, qc_reason };
  }

  judge(qc_status, qc_reason, core = "") {
    this.#send({ qc_status, qc_reason, core }, { ...this.verdict(core), core });
  }

  add(kind, name, points) {
    const rounded = points.map((point) => point.map((value) => Math.round(10 * value) / 10));
    const mark = { id: crypto.randomUUID(), kind, name, points: rounded };
    this.#send({ add: mark }, { remove: mark });
  }

  /** Remove the point within reach of a place, or else the area that holds it. */
  eraseAt([x, y], reach, context) {
    const isNear = ({ points }) =>
      points.length === 1 && Math.hypot(points[0][0] - x, points[0][1] - y) < reach;
    const mark = this.marks.findLast(isNear) ??
      this.marks.findLast(({ points }) => context.isPointInPath(pathOf(points), x, y));
    if (mark) this.#send({ remove: mark }, { add: mark });
  }

  undo() {
    if (this.canUndo) this.#send(this.#reversals.pop());
  }

  draw(context, colourOf, scale) {
    context.lineWidth = 2 / scale;
    for (const { kind, name, points } of this.marks) {
      const path = points.length > 1 ? pathOf(points) : new Path2D();
      if (points.length === 1) path.arc(...points[0], 5 / scale, 0, 2 * Math.PI);
      context.fillStyle = kind === "exclusion"
        ? "#30303088"
        : colourOf(name) + (points.length > 1 ? "44" : "");
      context.strokeStyle = "#000";
      context.fill(path);
      context.stroke(path);
    }
  }

  /** Steps go one after another, so that they are saved in the order in which they were made. */
  #send(step, reversal) {
    this.#queue = this.#queue.then(async () => {
      Object.assign(this, await ask("review", { id: this.id }, step));
      if (reversal) this.#reversals.push(reversal);
      this.onChange(Boolean(step));
    }).catch(this.onProblem);
    return this.#queue;
  }
}

export function pathOf(points) {
  const path = new Path2D();
  for (const point of points) path.lineTo(...point);
  path.closePath();
  return path;
}
