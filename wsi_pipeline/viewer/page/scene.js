// The picture: the slide's tiles, and each layer over them.

import { isAsking } from "./answers.js";
import { box, covers, overlaps, screenPixelUm, view } from "./camera.js";
import { CHOSEN, drawCores, LEFT_OUT } from "./cores.js";
import { $ } from "./dom.js";
import { drawOutlines, showsOutlines } from "./outlines.js";
import { circleAt, label, meantArea, pathOf, strokeCased } from "./shapes.js";
import {
  current,
  heatMap,
  hotSpots,
  known,
  picture,
  pictureLayer,
  state,
  stepsAhead,
} from "./state.js";
import { Tiles } from "./tiles.js";

export const LINES = {
  regions: "#ffe600",
  tumour: "#111111",
  drawn: "#ffffff",
  aggregates: "#00e5ff",
  hotspot: "#ff7ad9",
};

const OVERVIEW_PX = 150;
const SCALE_BAR_PX = 120;
/** Overlays have squares of 8 µm or more, so finer tiles would add nothing. */
const OVERLAY_PIXEL_UM = 2;

const tiles = new Tiles(redraw);
let frame = null;

export function redraw() {
  $("map").ariaBusy = true;
  frame ??= requestAnimationFrame(() => {
    frame = null;
    draw();
  });
}

function draw() {
  const map = $("map");
  const context = cleared(map, map.clientWidth, map.clientHeight);
  tiles.begin(state.visit);
  if (picture()) {
    drawSlide(context);
    drawScaleBar(context, map.clientHeight);
    drawOverview();
  }
  map.ariaBusy = !tiles.isComplete || isAsking();
}

/** A canvas's context, in screen pixels. */
function cleared(canvas, width, height) {
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function drawSlide(context) {
  const [{ scale }, screen, { id, layers }] = [view(), box(), state];
  context.save();
  context.scale(scale, scale);
  context.translate(-screen[0], -screen[1]);
  const detail = scale * devicePixelRatio;
  const overlay = (layer, globalAlpha) => {
    const { stamp, pixel_um } = picture();
    const enough = Math.min(detail, pixel_um[0] / OVERLAY_PIXEL_UM);
    context.save();
    Object.assign(context, { globalAlpha, imageSmoothingEnabled: false });
    tiles.draw(context, picture(), { id, layer, stamp }, screen, enough, { standIn: false });
    context.restore();
  };
  tiles.draw(context, picture(), { id, layer: pictureLayer() }, screen, detail);
  if (layers.mask) overlay("mask", 1);
  if (layers.zones && picture().tumour) overlay("zones", 0.45);
  if (heatMap()) overlay(heatMap().name, showsOutlines() ? 0.45 : 0.7);
  if (showsOutlines()) drawOutlines(context);
  context.lineJoin = "round";
  for (const [name, rings] of Object.entries(known(current(), "shapes") ?? {})) {
    const shown = layers[name] ? rings.filter((ring) => overlaps(ring.box, screen)) : [];
    for (const { path } of shown) strokeCased(context, path, LINES[name], 2.5);
  }
  drawMarks(context, scale);
  drawCores(context);
  if (layers.hotspot) drawHotSpots(context, scale);
  drawChosenNucleus(context, scale);
  drawStrokes(context, scale);
  context.restore();
}

function drawMarks(context, scale) {
  const { exclusions = [], examples = [], tumour = [] } = known(current(), "marks") ?? {};
  if (state.tool === "tumour") strokeCased(context, pathOf(...tumour), LINES.drawn, 1.5);
  for (const { rings, point, colour } of [...exclusions, ...examples]) {
    const path = point ? circleAt(point, 6 / scale) : pathOf(...rings);
    context.fillStyle = colour ? colour + (point ? "" : "44") : LEFT_OUT;
    context.fill(path, "evenodd");
    strokeCased(context, path, point ? "#ffffff" : colour ?? "#303030", 2);
  }
}

function drawHotSpots(context, scale) {
  for (const { x, y, radius, name, score } of hotSpots()) {
    strokeCased(context, circleAt([x, y], radius), LINES.hotspot, 3);
    label(context, `${name} ${score}`, [x, y - radius - 12 / scale], 14);
  }
}

/** Its own outline is filled and ticks point at it, so that no neighbour is taken for it. */
function drawChosenNucleus(context, scale) {
  const nucleus = current().clicked && known(current(), "nucleus");
  if (!nucleus) return;
  const { outline, centre: [x, y] } = nucleus;
  const path = pathOf(outline);
  context.fillStyle = `${CHOSEN}33`;
  context.fill(path);
  const near = Math.max(...outline.map(([u, v]) => Math.hypot(u - x, v - y))) + 4 / scale;
  for (const [across, down] of [[1, 0], [0, 1], [-1, 0], [0, -1]]) {
    path.moveTo(x + across * near, y + down * near);
    path.lineTo(x + across * (near + 9 / scale), y + down * (near + 9 / scale));
  }
  strokeCased(context, path, CHOSEN, 3);
}

/** The area that is being drawn, and the marks that are not yet saved, in dashes. */
function drawStrokes(context, scale) {
  const { stroke, answers } = current();
  const waiting = stepsAhead(answers.marks)
    .filter((step) => step.id === state.id)
    .flatMap(({ body }) => body.points && body.do !== "erase" ? [body.points] : []);
  context.setLineDash([6 / scale, 4 / scale]);
  for (const points of [...waiting, ...stroke ? [meantArea(stroke)] : []]) {
    const path = points.length > 1 ? pathOf(points) : circleAt(points[0], 5 / scale);
    strokeCased(context, path, "#ffffff", 2);
  }
}

/** It is part of the picture, so that it stays true when that is printed or saved. */
function drawScaleBar(context, height) {
  const most = SCALE_BAR_PX * screenPixelUm();
  const lengths = [5, 2, 1].map((step) => step * 10 ** Math.floor(Math.log10(most)));
  const length = lengths.find((one) => one <= most);
  const [width, y] = [length / screenPixelUm(), height - 14];
  strokeCased(context, pathOf([[14, y], [14 + width, y]]), "#000000", 3);
  const text = length < 1000 ? `${length} µm` : `${length / 1000} mm`;
  label(context, text, [14 + width / 2, y - 12], 12);
}

function drawOverview() {
  const { scanned } = picture();
  $("overview").style.visibility = covers(box(), scanned) ? "hidden" : "";
  const [left, top, right, bottom] = scanned;
  const scale = OVERVIEW_PX / Math.max(right - left, bottom - top);
  const context = cleared($("overview"), scale * (right - left), scale * (bottom - top));
  $("overview").style.width = `${scale * (right - left)}px`;
  context.scale(scale, scale);
  context.translate(-left, -top);
  tiles.draw(context, picture(), { id: state.id, layer: "picture" }, scanned, scale);
  const [x0, y0, x1, y1] = box();
  Object.assign(context, { strokeStyle: "#e60000", lineWidth: 2 / scale });
  context.strokeRect(x0, y0, x1 - x0, y1 - y0);
}
