// The mouse and fingers on the picture.

import { panBy, placeOf, zoomBy } from "./camera.js";
import { current, picture, update } from "./state.js";
import { click, drawsAreas, finishStroke } from "./tools.js";

const CLICK_PX = 4;

const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

/** A drag draws if the tool does. Shift, another button or a second finger always pans. */
export function listenToGestures(canvas) {
  const pointers = new Map();
  let drag = null;

  canvas.onwheel = (event) => {
    event.preventDefault();
    const { deltaMode, deltaY } = event;
    if (picture()) zoomBy(2 ** (-deltaY / (deltaMode ? 8 : 250)), placeOf(event));
  };

  canvas.onpointerdown = (event) => {
    if (!picture()) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    const isPlain = !event.shiftKey && !event.button && pointers.size === 1;
    if (drag?.points && drag.hasMoved) update(current(), { stroke: null });
    const points = isPlain && drawsAreas() ? [placeOf(event)] : null;
    drag = { slide: current(), start: event, isPlain, points, hasMoved: false };
  };

  canvas.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || drag.slide !== current()) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((one) => one !== event);
    drag.hasMoved ||= gap(event, drag.start) >= CLICK_PX;
    if (drag.points) {
      drag.points.push(placeOf(event));
      if (drag.hasMoved) update(current(), { stroke: drag.points });
    } else if (other) zoomBy(gap(event, other) / (gap(last, other) || 1), placeOf(other));
    else panBy(last.clientX - event.clientX, last.clientY - event.clientY);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    const { slide, isPlain, points, hasMoved } = drag;
    drag.points = null;
    if (event.type === "pointercancel" || slide !== current()) update(slide, { stroke: null });
    else if (isPlain && !hasMoved) click(placeOf(event));
    else if (points && slide.stroke) finishStroke();
  };
}
