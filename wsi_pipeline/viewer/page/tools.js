// What a click and a stroke on the picture do, with each tool.

import { screenPixelUm, view } from "./camera.js";
import { coreAt } from "./cores.js";
import { areaOf, meantArea } from "./shapes.js";
import { column, current, notify, state, update } from "./state.js";
import { take } from "./steps.js";

const REACH_PX = 8;
const THINNEST_PX = 3;
/** Where a screen pixel spans more, a click cannot mean one nucleus. */
const NUCLEUS_PIXEL_UM = 2.5;

export const HINTS = {
  look: "Click a nucleus or a core for its numbers.",
  exclusion: "Leave an area out.",
  example: "Name a type, then click its nuclei or drag round them. Shift pans.",
  tumour: "Correct the tumour's outline, or draw your own.",
  erase: "Click an example or an exclusion to remove it.",
};

export const drawsAreas = () => ["exclusion", "example", "tumour"].includes(state.tool);

const CLICKS = {
  look: ([x, y]) => {
    const clicked = screenPixelUm() <= NUCLEUS_PIXEL_UM && column() ? { x, y } : null;
    delete current().answers.nucleus;
    update(current(), { clicked, core: coreAt([x, y])?.core ?? null });
  },
  example: (place) => {
    if (screenPixelUm() > NUCLEUS_PIXEL_UM) notify("Zoom in to mark a single nucleus.");
    else teach([place]);
  },
  erase: (place) =>
    take("erasing a mark", { do: "erase", points: [place], reach: REACH_PX / view().scale }),
  exclusion: addCorner,
  tumour: addCorner,
};

export const click = (place) => CLICKS[state.tool](place);

/** A click on the first corner or on the last closes the area. */
function addCorner([x, y]) {
  const corners = current().stroke ?? [];
  const isHere = (one) => one && Math.hypot(one[0] - x, one[1] - y) < REACH_PX / view().scale;
  if (isHere(corners[0]) || isHere(corners.at(-1))) finishStroke();
  else update(current(), { stroke: [...corners, [x, y]] });
}

export function finishStroke() {
  const points = meantArea(current().stroke);
  update(current(), { stroke: null });
  const { area, perimeter } = areaOf(points);
  if (2 * area * view().scale <= THINNEST_PX * perimeter) {
    notify("That is a line, so nothing was saved. Drag round an area, or from corner to corner.");
  } else if (state.tool === "example") teach(points);
  else if (state.tool === "exclusion") take("an exclusion", { do: "exclude", points });
  else {
    take("a change to the tumour", { do: "tumour", how: state.tumourEdit, points });
    if (state.tumourEdit === "replace") state.tumourEdit = "add";
  }
}

function teach(points) {
  const name = state.typeName.trim();
  if (name) take(`an example of ${name}`, { do: "teach", name, points });
  else notify("Name the type first (T), such as Tumor or Lymphocyte.");
}
