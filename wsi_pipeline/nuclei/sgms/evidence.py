"""What is measured of each hypothesis, from its outline and from rings of samples around it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.nuclei.sgms.outline_fit import LEVELS_PER_UNIT, ZERO_LEVEL, Floats, sample_rings

LANES = 128
"""Hypotheses in a batch, as in outline_fit.py: a kernel's constants stand in its own file."""
COLOUR_SAMPLES = 16

_RING_BATCHES = 4
"""The rings of so many batches fit in the processor's cache."""
_SHARES_INSIDE = np.array([0.3, 0.62], np.float32)
_EDGE_UM = 0.35
_OFFSETS_UM = np.array([-0.9, -_EDGE_UM, _EDGE_UM, 1.25, 2.5])

# Where each quantity starts in a batch's flat row: of samples on rings, then of each kernel's sums.
_CORE, _BODY, _RIM, _WITHIN, _WITHOUT, _NEAR, _FAR, _LENGTH = range(0, 8 * LANES, LANES)
_Y, _X, _YY, _XY, _XX, _AREA = range(0, 6 * LANES, LANES)
_PERIMETER, _FALL, _ALIGNED, _WEAKEST = range(0, 4 * LANES, LANES)
_INSIDE, _INSIDE_SQ, _RAY_SQ, _OUTSIDE, _TEXTURE, _CLUTTER, _PALEST = range(0, 7 * LANES, LANES)

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Features(NamedTuple):
    """The evidence on each hypothesis, in an array a feature. The first five are the paper's."""

    area: Floats
    """The logarithm of the area in µm²."""
    aspect: Floats
    """Logarithm of major over minor axis."""
    density: Floats
    """Logarithm of the summed optical densities in R, G and B."""
    red: Floats
    blue: Floats
    """The shares of that density in the red and the blue channel."""
    depth: Floats
    """Mean nuclear signal."""
    texture: Floats
    """Logarithm of the signal's mean change along rings inside."""
    edge: Floats
    """Logarithm of the mean fall in signal across the outline."""
    misalignment: Floats
    """Logarithm of 1 less the mean cosine between the signal's slope and the outline's normal."""
    roughness: Floats
    """Mean bending of the outline beyond its ellipse's."""
    gap: Floats
    """Strength of the weakest stretch of the edge, over the mean."""
    variation: Floats
    """Spread of the signal inside, over its contrast with the outside."""
    patchiness: Floats
    """Spread of the rays' means, over that contrast. Rings and grain add little to it."""
    cleft: Floats
    """How much paler the palest diameter is than the inside, over that contrast."""
    clutter: Floats
    """The texture of the rings outside."""


def soft_log(values: Floats) -> Floats:
    """A function like the logarithm, made of square roots, which all processors round alike."""
    return 16 * (np.sqrt(np.sqrt(np.sqrt(np.sqrt(values)))) - 1)


def density_table(glass: tuple[float, float, float]) -> Floats:
    """Optical density of the mean of `COLOUR_SAMPLES` values, by channel and their sum."""
    means = np.arange(255 * COLOUR_SAMPLES + 1) / COLOUR_SAMPLES
    return np.log10((np.array(glass)[:, None] + 4) / (means + 4)).round(4).astype(np.float32)


def find_ellipses(outlines: Floats) -> tuple[Floats, Floats]:
    """Centres and second moments (batches, 5, LANES) of outlines, and their areas in pixels."""
    sums = np.zeros((len(outlines), 6 * LANES), np.float32)
    _add_moments(outlines, sums)
    shaped = sums.reshape(-1, 6, LANES)
    return np.ascontiguousarray(shaped[:, :5]), shaped[:, 5]


def measure_features(
    pairs: NDArray[np.uint16],
    rgb: NDArray[np.uint8],
    densities: Floats,
    frames: NDArray[np.int32],
    outlines: Floats,
    *,
    mpp: float,
) -> Floats:
    """The columns of `Features`, as (features, batches, LANES). ``rgb`` has no border."""
    ellipses, areas = find_ellipses(outlines)
    batches, _, rays, _ = outlines.shape
    offsets = (_OFFSETS_UM / mpp).astype(np.float32)
    scales = np.array([1 / (2 * _EDGE_UM), 1 / (2 * mpp)], np.float32) / LEVELS_PER_UNIT
    sums = [np.zeros((batches, count * LANES), np.float32) for count in (4, 7, 1, 3)]
    for start in range(0, batches, _RING_BATCHES):
        part = slice(start, start + _RING_BATCHES)
        rings = np.empty((len(frames[part]), rays, 8 * LANES), np.float32)
        sample_rings(
            pairs, frames[part], outlines[part], ellipses[part], _SHARES_INSIDE, offsets, rings
        )
        _add_edges(rings, scales, sums[0][part])
        _add_levels(rings, sums[1][part])
    _add_bending(outlines, ellipses, sums[2])
    _add_colours(rgb.ravel(), rgb.shape[:2], frames, outlines, ellipses, sums[3])
    (length, edge, aligned, weakest), levels, (bending,), colours = (
        one.reshape(batches, -1, LANES).swapaxes(0, 1).copy() for one in sums
    )
    levels[:6] /= rays
    inside, inside_squared, ray_squared, outside, texture, clutter, palest = levels
    red, green, blue = map(np.take, densities, colours.astype(np.intp))
    density = np.maximum(red + green + blue, 0) + 0.03

    edge /= length
    strength, contrast = abs(edge) + 0.05, abs(inside - outside) + 0.1 * LEVELS_PER_UNIT
    yy, xy, xx = ellipses[:, 2], ellipses[:, 3], ellipses[:, 4]
    major = (yy + xx) / 2 + np.sqrt(np.square((yy - xx) / 2) + xy * xy)
    return np.stack(
        Features(
            area=soft_log(np.maximum(areas * mpp**2, 0.1)),
            aspect=soft_log(major / np.maximum(yy + xx - major, 0.01)) / 2,
            density=soft_log(density),
            red=red / density,
            blue=blue / density,
            depth=(inside - ZERO_LEVEL) / LEVELS_PER_UNIT,
            texture=soft_log(texture / (2 * LEVELS_PER_UNIT) + 0.015),
            edge=soft_log(np.maximum(edge, 0) + 0.06),
            misalignment=soft_log(1.01 - aligned / length),
            roughness=bending / rays,
            gap=weakest / 5 / strength,
            variation=spread(inside, inside_squared) / contrast,
            patchiness=spread(inside, ray_squared) / contrast,
            cleft=(inside - palest) / contrast,
            clutter=soft_log(clutter / (2 * LEVELS_PER_UNIT) + 0.015),
        )
    )


def spread(mean: Floats, mean_square: Floats) -> Floats:
    return np.sqrt(np.maximum(mean_square - mean * mean, 0))


@kernel
def _add_moments(outlines: Floats, sums: Floats) -> None:
    """Green's theorem over each side, then central moments."""
    for batch in range(len(outlines)):
        y, x, total = outlines[batch, 0], outlines[batch, 1], sums[batch]
        for ray in range(len(y)):
            last = (ray - 1) % len(y)
            for lane in range(LANES):
                y0, x0, y1, x1 = y[last, lane], x[last, lane], y[ray, lane], x[ray, lane]
                cross, sum_y, sum_x = x0 * y1 - x1 * y0, y0 + y1, x0 + x1
                total[_Y + lane] += cross * sum_y
                total[_X + lane] += cross * sum_x
                total[_YY + lane] += cross * (sum_y * sum_y + y0 * y0 + y1 * y1)
                total[_XY + lane] += cross * (sum_y * sum_x + y0 * x0 + y1 * x1)
                total[_XX + lane] += cross * (sum_x * sum_x + x0 * x0 + x1 * x1)
                total[_AREA + lane] += cross * _HALF
        for lane in range(LANES):
            sixth = _ONE / (np.float32(6) * max(total[_AREA + lane], np.float32(0.01)))
            mean_y, mean_x = total[_Y + lane] * sixth, total[_X + lane] * sixth
            share, least = sixth * np.float32(0.25), np.float32(0.05)
            total[_Y + lane], total[_X + lane] = mean_y, mean_x
            total[_YY + lane] = max(total[_YY + lane] * share - mean_y * mean_y, least)
            total[_XY + lane] = total[_XY + lane] * share - mean_y * mean_x
            total[_XX + lane] = max(total[_XX + lane] * share - mean_x * mean_x, least)


@kernel
def _add_edges(rings: Floats, scales: Floats, sums: Floats) -> None:
    """Length, the fall and its alignment by length, and the least fall on five rays in a row."""
    rays, across, along = rings.shape[1], scales[0], scales[1]
    falls = np.empty((rays + 4, LANES), np.float32)
    for batch in range(len(rings)):
        total = sums[batch]
        for ray in range(rays):
            before, here = rings[batch, ray - 1], rings[batch, ray]
            after = rings[batch, (ray + 1) % rays]
            for lane in range(LANES):
                within, without, length = _WITHIN + lane, _WITHOUT + lane, here[_LENGTH + lane]
                fall = (here[within] - here[without]) * across
                drift = (before[within] + before[without] - after[within] - after[without]) * along
                drift /= length
                falls[ray, lane] = fall
                total[_PERIMETER + lane] += length
                total[_FALL + lane] += length * fall
                slope = np.sqrt(fall * fall + drift * drift + np.float32(0.006))
                total[_ALIGNED + lane] += length * fall / slope
        for ray in range(4):
            for lane in range(LANES):
                falls[rays + ray, lane] = falls[ray, lane]
        for ray in range(rays):
            for lane in range(LANES):
                stretch = _ZERO
                for step in range(5):
                    stretch += falls[ray + step, lane]
                total[_WEAKEST + lane] = min(stretch, total[_WEAKEST + lane]) if ray else stretch


@kernel
def _add_levels(rings: Floats, sums: Floats) -> None:
    """Inside, its square, the ray's square, outside, change in and out; the palest diameter."""
    rays, third = rings.shape[1], np.float32(1 / 3)
    for batch in range(len(rings)):
        total = sums[batch]
        for ray in range(rays):
            here, last = rings[batch, ray], rings[batch, ray - rays // 16]
            opposite = rings[batch, ray - rays // 2]
            for lane in range(LANES):
                core, body, rim = here[_CORE + lane], here[_BODY + lane], here[_RIM + lane]
                near, far, mean = here[_NEAR + lane], here[_FAR + lane], (core + body + rim) * third
                other = opposite[_CORE + lane] + opposite[_BODY + lane] + opposite[_RIM + lane]
                diameter = _HALF * (mean + other * third)
                total[_INSIDE + lane] += mean
                total[_INSIDE_SQ + lane] += (core * core + body * body + rim * rim) * third
                total[_RAY_SQ + lane] += mean * mean
                total[_OUTSIDE + lane] += near
                total[_TEXTURE + lane] += abs(body - last[_BODY + lane]) + abs(
                    rim - last[_RIM + lane]
                )
                total[_CLUTTER + lane] += abs(near - last[_NEAR + lane]) + abs(
                    far - last[_FAR + lane]
                )
                total[_PALEST + lane] = min(diameter, total[_PALEST + lane]) if ray else diameter


@kernel
def _add_bending(outlines: Floats, ellipses: Floats, sums: Floats) -> None:
    """Second differences of the radius, on the scale on which the ellipse is the unit circle."""
    rays = outlines.shape[2]
    radii = np.empty((rays, LANES), np.float32)
    for batch in range(len(outlines)):
        ellipse = ellipses[batch]
        for ray in range(rays):
            for lane in range(LANES):
                y = outlines[batch, 0, ray, lane] - ellipse[0, lane]
                x = outlines[batch, 1, ray, lane] - ellipse[1, lane]
                yy, xy, xx = ellipse[2, lane], ellipse[3, lane], ellipse[4, lane]
                form = max(xx * y * y - (xy + xy) * y * x + yy * x * x, _ZERO)
                radii[ray, lane] = _HALF * np.sqrt(form / max(yy * xx - xy * xy, np.float32(1e-3)))
        for ray in range(rays):
            before, here, after = radii[ray - 1], radii[ray], radii[(ray + 1) % rays]
            for lane in range(LANES):
                sums[batch, lane] += abs(before[lane] + after[lane] - here[lane] - here[lane])


@kernel
def _add_colours(
    flat: NDArray[np.uint8],
    shape: tuple[int, int],
    frames: NDArray[np.int32],
    outlines: Floats,
    ellipses: Floats,
    sums: Floats,
) -> None:
    """R, G and B of pixels on two rings inside the outline."""
    (rows, columns), places = shape, np.empty(LANES, np.uint32)
    for batch in range(len(outlines)):
        frame, centre, total = frames[batch], ellipses[batch], sums[batch]
        for point in range(COLOUR_SAMPLES):
            ray = point * outlines.shape[2] // COLOUR_SAMPLES
            share = np.float32(0.75 if point % 2 else 0.4)
            for lane in range(LANES):
                y = centre[0, lane] + share * (outlines[batch, 0, ray, lane] - centre[0, lane])
                x = centre[1, lane] + share * (outlines[batch, 1, ray, lane] - centre[1, lane])
                row = min(max(np.int32(np.floor(y + _HALF)), frame[2, lane]), frame[4, lane])
                column = min(max(np.int32(np.floor(x + _HALF)), frame[3, lane]), frame[5, lane])
                row = min(max(row + frame[0, lane] - 1, 0), rows - 1)
                column = min(max(column + frame[1, lane] - 1, 0), columns - 1)
                places[lane] = 3 * (row * columns + column)
            for lane in range(LANES):
                at = np.int64(places[lane])
                places[lane] = flat[at] | flat[at + 1] << 8 | flat[at + 2] << 16
            for channel in range(3):
                for lane in range(LANES):
                    total[channel * LANES + lane] += np.float32(places[lane] >> 8 * channel & 255)
