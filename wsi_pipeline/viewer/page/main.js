// The viewer: which slide is open, what is drawn of it, and what the controls do.

import { ask } from "./api.js";
import { Camera } from "./camera.js";
import { coreAt, drawCores } from "./cores.js";
import { brief, Outlines } from "./outlines.js";
import {
  $,
  showLegend,
  showNucleus,
  showProblem,
  showReview,
  showScale,
  showSlide,
  showSlides,
} from "./panel.js";
import { pathOf, Review } from "./review.js";
import { Tiles } from "./tiles.js";

const HINTS = {
  look: "Click a nucleus for its measures, or a core to judge it.",
  exclusion: "Drag round an area to leave it out. Hold Shift to pan.",
  example: "Name a type, then click its nuclei or drag round them. Hold Shift to pan.",
  erase: "Click a mark to remove it.",
};
const EXAMPLE_COLOURS = ["#ffffff", "#ffd400", "#ff7ad9", "#7affe1", "#ff8a00", "#9aa7ff"];
const NUCLEUS_REACH_UM = 10;
const OVERVIEW_PX = 160;

const map = $("map");
const camera = new Camera(map, redraw);
const tiles = new Tiles(redraw);
const outlines = new Outlines(redraw, showProblem);
const reviews = new Map();
const taught = new Set();
const state = {
  slides: [],
  id: null,
  slide: null,
  version: 0,
  stroke: null,
  chosen: null,
  core: null,
  densityTop: null,
};
const tool = () => document.querySelector("[name=tool]:checked").value;
const review = () => reviews.get(state.id);

// Drawing

let frame = null;
let settling = null;

function redraw() {
  map.ariaBusy = true;
  frame ??= requestAnimationFrame(() => {
    frame = null;
    draw();
  });
  clearTimeout(settling);
  settling = setTimeout(saveAddress, 200);
}

function contextOf(canvas, width, height, [left, top], scale) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(scale * devicePixelRatio, scale * devicePixelRatio);
  context.translate(-left, -top);
  return context;
}

function draw() {
  const { slide, id, version } = state;
  const { box, scale } = camera;
  const context = contextOf(map, map.clientWidth, map.clientHeight, box, scale);
  $("overview").hidden = $("scale").hidden = !slide;
  if (!slide) return;
  const layer = (query, options) =>
    tiles.draw(context, slide, { id, ...query }, box, scale * devicePixelRatio, options);
  const isNear = Outlines.fit(slide, box);
  const showsOutlines = $("outlines").checked && isNear && slide.nuclei > 0;
  const showsDensity = $("density").checked && !showsOutlines && slide.nuclei > 0;

  tiles.begin();
  layer({ layer: $("picture").value });
  if ($("mask").checked) layer({ layer: "mask", version }, { standIn: false });
  context.globalAlpha = 0.6;
  if (showsDensity) layer({ layer: "density", version }, { standIn: false });
  context.globalAlpha = 1;
  if (showsOutlines) {
    outlines.draw(context, slide, { id, version, column: $("column").value }, box, scale);
  }
  drawMarks(context, scale);
  drawOverview();

  showScale(slide.pixel_um[0] / scale);
  showLegend([
    ...(showsOutlines ? outlines.legend : []),
    ...(showsDensity && state.densityTop
      ? [["0", slide.ramp[0]], [`${brief(state.densityTop)} nuclei per mm²`, slide.ramp.at(-1)]]
      : []),
    ...($("outlines").checked && !isNear ? [["Zoom in for outlines", "transparent"]] : []),
    ...($("mask").checked ? Object.entries(slide.artefacts) : []),
  ]);
  map.ariaBusy = !tiles.isComplete || (showsOutlines && !outlines.isComplete);
}

function drawMarks(context, scale) {
  review().draw(
    context,
    (name) =>
      state.slide.types[name] ??
        EXAMPLE_COLOURS[[...taught].indexOf(name) % EXAMPLE_COLOURS.length] ?? "#ffffff",
    scale,
  );
  if ($("regions").checked) {
    drawCores(context, state.slide.cores, review(), state.core?.core, scale);
  }
  context.strokeStyle = "#ffe600";
  for (const ring of $("regions").checked ? state.slide.regions : []) context.stroke(pathOf(ring));
  if (state.stroke) context.stroke(pathOf(state.stroke));
  if (state.chosen) {
    context.beginPath();
    context.arc(...state.chosen, NUCLEUS_REACH_UM / state.slide.pixel_um[0], 0, 2 * Math.PI);
    context.stroke();
  }
}

function drawOverview() {
  const [left, top, right, bottom] = camera.frame;
  const scale = OVERVIEW_PX / Math.max(right - left, bottom - top);
  const context = contextOf(
    $("overview"),
    scale * (right - left),
    scale * (bottom - top),
    camera.frame,
    scale,
  );
  $("overview").style.width = `${scale * (right - left)}px`;
  tiles.draw(context, state.slide, { id: state.id, layer: "picture" }, camera.frame, scale);
  const [x0, y0, x1, y1] = camera.box;
  Object.assign(context, { strokeStyle: "#e60000", lineWidth: 2 / scale });
  context.strokeRect(x0, y0, x1 - x0, y1 - y0);
}

// The address says where the view is, so that a link returns to it.

function saveAddress() {
  const place = {
    x: camera.x.toFixed(1),
    y: camera.y.toFixed(1),
    scale: camera.scale.toPrecision(4),
  };
  const layers = { picture: $("picture").value, column: $("column").value };
  if (state.slide) {
    history.replaceState(
      null,
      "",
      `#${new URLSearchParams({ slide: state.id, ...place, ...layers })}`,
    );
  }
}

async function followAddress() {
  const wish = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const first = state.slides.find((one) => one.status === "ok") ?? state.slides[0];
  const id = state.slides.some((one) => one.id === wish.slide) ? wish.slide : first.id;
  if (id !== state.id) await open(id, wish);
  if ([wish.x, wish.y, wish.scale].every(isFinite)) camera.moveTo(+wish.x, +wish.y, +wish.scale);
}

// Slides, and keeping up with the server

async function open(id, { picture = $("picture").value, column = $("column").value } = {}) {
  if (!reviews.has(id)) reviews.set(id, new Review(id, reviewed, showProblem));
  Object.assign(state, { id, slide: null, chosen: null, core: null });
  showProblem(null);
  showNucleus(null);
  showSlides(state.slides, id);
  const { status } = state.slides.find((one) => one.id === id);
  if (status !== "unfinished") review().refresh();
  await loadSlide(picture, column);
  if (state.slide && state.id === id) {
    camera.frame = state.slide.scanned;
    camera.showWhole();
  }
}

async function loadSlide(picture, column) {
  const { id } = state;
  const hasPicture = state.slides.some((one) =>
    one.id === id && ["ok", "no_tissue"].includes(one.status)
  );
  const slide = hasPicture ? await ask("slide", { id }).catch(showProblem) : null;
  if (state.id !== id) return;
  state.slide = slide;
  showSlide(slide, picture, column);
  loadDensityScale();
  redraw();
}

async function loadDensityScale() {
  state.densityTop = null;
  if ($("density").checked && state.slide?.nuclei) {
    state.densityTop = (await ask("density", { id: state.id })).top;
  }
  redraw();
}

function reviewed(wasStep) {
  for (const mark of review().marks) if (mark.kind === "example") taught.add(mark.name);
  showReview(review(), taught, state.core);
  if (wasStep) {
    showProblem(null);
    catchUp();
  }
  redraw();
}

let polling = null;

async function catchUp() {
  clearTimeout(polling);
  try {
    const { busy, said, version } = await ask("status");
    $("said").textContent = said;
    $("learn").disabled = busy;
    if (version !== state.version) {
      state.version = version;
      const latest = new Map((await ask("study")).slides.map((one) => [one.id, one]));
      state.slides = state.slides.map((one) => latest.get(one.id) ?? one); // The order stays.
      showSlides(state.slides, state.id);
      await loadSlide($("picture").value, $("column").value);
    }
    $("saved").textContent = busy ? "Saved. Updating the tables…" : "All saved";
    clearTimeout(polling);
    polling = setTimeout(catchUp, busy ? 300 : 3000);
  } catch (error) {
    showProblem(error);
  }
}

// Controls

const actions = {
  previous: () => step(-1),
  next: () => step(1),
  closer: () => camera.zoomBy(2),
  farther: () => camera.zoomBy(0.5),
  accepted: () => judge("accepted"),
  rejected: () => judge("rejected"),
  undo: () => review().undo(),
  learn: async () => {
    await review().refresh();
    await ask("learn", {}, {}).catch(showProblem);
    if (state.slide) $("column").append(new Option("cell_type", "cell_type", false, true));
    catchUp();
  },
};
const KEYS = {
  p: "previous",
  n: "next",
  "+": "closer",
  "=": "closer",
  "-": "farther",
  a: "accepted",
  r: "rejected",
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function step(by) {
  const next = state.slides[state.slides.findIndex((one) => one.id === state.id) + by];
  if (next) open(next.id);
}

/** The same verdict a second time takes it back. */
function judge(status) {
  const { qc_status, qc_reason } = review().verdict(state.core?.core);
  const isSame = qc_status === status && qc_reason === $("reason").value;
  review().judge(isSame ? "" : status, isSame ? "" : $("reason").value, state.core?.core);
}

async function click(place) {
  if (!state.slide) return;
  const centre = outlines.nearest(place, NUCLEUS_REACH_UM / state.slide.pixel_um[0]);
  if (tool() === "example") review().add("example", $("type").value, [centre ?? place]);
  const plain = new OffscreenCanvas(1, 1).getContext("2d");
  if (tool() === "erase") review().eraseAt(place, 8 / camera.scale, plain);
  if (tool() !== "look") return;
  Object.assign(state, { chosen: centre, core: coreAt(state.slide.cores, place, plain) });
  reviewed(false);
  showNucleus(
    centre &&
      (await ask("nucleus", { id: state.id, x: centre[0], y: centre[1] }).catch(showProblem)),
  );
}

camera.listen({
  draws: () => state.slide && ["exclusion", "example"].includes(tool()),
  move: (points) => {
    state.stroke = points;
    redraw();
  },
  finish: (points) => review().add(tool(), $("type").value, points),
  click,
});

function showTool() {
  map.dataset.tool = tool();
  $("hint").textContent = HINTS[tool()];
}

for (const [id, action] of Object.entries(actions)) $(id).onclick = action;
for (const id of ["picture", "column", "outlines", "mask", "regions"]) $(id).onchange = redraw;
for (const radio of document.getElementsByName("tool")) radio.onchange = showTool;
$("density").onchange = loadDensityScale;
$("slides").onchange = () => open($("slides").value);
$("reason").onkeydown = ({ key }) => {
  const { qc_status } = review().verdict(state.core?.core);
  if (key === "Enter" && qc_status) review().judge(qc_status, $("reason").value, state.core?.core);
};
$("overview").onclick = ({ offsetX, offsetY, target }) => {
  const [left, top, right, bottom] = camera.frame;
  camera.moveTo(
    left + (offsetX / target.clientWidth) * (right - left),
    top + (offsetY / target.clientHeight) * (bottom - top),
  );
};
document.onkeydown = (event) => {
  if (event.target.matches("select, input:not([type])")) return;
  if (event.ctrlKey || event.metaKey) return void (event.key === "z" && actions.undo());
  if (event.key in KEYS) actions[KEYS[event.key]]();
  if (event.key === "o") $("outlines").click();
  if (event.key === "0") camera.showWhole();
  if (event.key in ARROWS && event.target.type !== "radio") {
    const [across, down] = ARROWS[event.key].map((sign) => (sign * 150) / camera.scale);
    camera.moveTo(camera.x + across, camera.y + down);
  }
};
window.onhashchange = followAddress;
window.onfocus = () => state.slide && review().refresh(); // Another tab may have added marks.
new ResizeObserver(redraw).observe(map);

showTool();
try {
  state.slides = (await ask("study")).slides;
  await followAddress();
  catchUp();
} catch (error) {
  showProblem(error);
}
