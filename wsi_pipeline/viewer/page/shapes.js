// Paths, and lines that show on any tissue. A ring is a list of [x, y].

/** A stroke that strays less from its chord, as a share of that, is a rectangle's diagonal. */
const STRAIGHT = 0.12;

export function pathOf(...rings) {
  const path = new Path2D();
  for (const ring of rings.filter((one) => one.length)) {
    path.moveTo(...ring[0]);
    for (const [x, y] of ring) path.lineTo(x, y);
    path.closePath();
  }
  return path;
}

export function circleAt([x, y], radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

function boxOf(ring) {
  const grown = (box, [x, y]) => [
    Math.min(box[0], x),
    Math.min(box[1], y),
    Math.max(box[2], x),
    Math.max(box[3], y),
  ];
  return ring.reduce(grown, [Infinity, Infinity, -Infinity, -Infinity]);
}

/** For each layer, its rings as paths, each with its bounds. */
export function readShapes(layers) {
  const read = (rings) => rings.map((ring) => ({ path: pathOf(ring), box: boxOf(ring) }));
  return Object.fromEntries(Object.entries(layers).map(([name, rings]) => [name, read(rings)]));
}

/** The rectangle whose diagonal a straight stroke is, or else the stroke itself. */
export function meantArea(stroke) {
  const [[x0, y0], [x1, y1]] = [stroke[0], stroke.at(-1)];
  const most = STRAIGHT * ((x1 - x0) ** 2 + (y1 - y0) ** 2);
  const isNear = ([x, y]) => Math.abs((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)) < most;
  return stroke.every(isNear) ? [[x0, y0], [x1, y0], [x1, y1], [x0, y1]] : stroke;
}

/** The area is swept from the ring's mean, so the loops of a figure of eight do not cancel. */
export function areaOf(ring) {
  const mean = (axis) => ring.reduce((sum, point) => sum + point[axis], 0) / ring.length;
  const [middleX, middleY] = [mean(0), mean(1)];
  let [area, perimeter] = [0, 0];
  ring.forEach(([x0, y0], at) => {
    const [x1, y1] = ring.at(at - 1);
    area += Math.abs((x0 - middleX) * (y1 - middleY) - (x1 - middleX) * (y0 - middleY)) / 2;
    perimeter += Math.hypot(x1 - x0, y1 - y0);
  });
  return { area, perimeter };
}

/** Black for a light colour and white for a dark one, given as #rrggbb. */
export function casingOf(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue > 115 ? "#000000" : "#ffffff";
}

/** A line with a contrasting edge: one of the two shows on pale pink, and one on dark brown. */
export function strokeCased(context, path, colour, widthPx) {
  const pixel = devicePixelRatio / context.getTransform().a;
  context.strokeStyle = casingOf(colour) + (widthPx < 1.5 ? "70" : "b0"); // Or a thin line is muddy.
  context.lineWidth = (widthPx + Math.min(widthPx, 2)) * pixel;
  context.stroke(path);
  Object.assign(context, { strokeStyle: colour, lineWidth: widthPx * pixel });
  context.stroke(path);
}

/** Black text with a white edge, centred on a place. */
export function label(context, text, [x, y], sizePx) {
  const { a: zoom, e: left, f: top } = context.getTransform();
  const size = sizePx * devicePixelRatio;
  context.save();
  context.setTransform(1, 0, 0, 1, zoom * x + left, zoom * y + top);
  Object.assign(context, {
    font: `600 ${size}px system-ui, sans-serif`,
    textAlign: "center",
    textBaseline: "middle",
    lineJoin: "round",
    lineWidth: size / 4,
    strokeStyle: "#fff",
    fillStyle: "#000",
  });
  context.strokeText(text, 0, 0);
  context.fillText(text, 0, 0);
  context.restore();
}
