"""Move each hypothesis's outline onto the strongest smooth edge around it.

Arrays hold hypotheses in batches, `LANES` of them along the last axis, so that every inner loop
vectorises. Positions are (y, x) offsets from a hypothesis's anchor, so that they round alike
wherever the tile starts.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel

LANES = 128
STEPS = 8
"""Radii that are tried on each ray."""
LEVELS_PER_UNIT, ZERO_LEVEL = 64, 38

_PER_LEVEL = 16
"""The signal's steps in a level: channels.UNIT over `LEVELS_PER_UNIT`."""
_BAND_BATCHES = 32
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_START_Y, _START_X, _WAY_Y, _WAY_X, _SLANT = range(5)
"""The rows that describe a ray."""

Floats = NDArray[np.floating]
"""Single precision throughout."""


class Search(NamedTuple):
    """Where an outline is sought and how it may bend. Edge strengths are in units per µm."""

    rays: int
    inner: float
    outer: float
    """The least and greatest radius, as multiples of the starting ellipse's."""
    stiffness: float
    """Cost, in edge strength, of moving one step between neighbouring rays."""
    tolerance: float
    """Outlines within this much of the best are averaged, which steadies the result."""
    saturation: float
    """An edge this strong counts for half its strength, so that one cannot outweigh the rest."""


def packed_bands(
    signal: NDArray[np.int16], frames: NDArray[np.int32]
) -> Iterator[tuple[slice, NDArray[np.uint16]]]:
    """Yield a few batches at a time, and the signal packed as far down as they can sample it.

    A pixel's level and that of the pixel below share a word, so that a sample takes one load.
    Rows that were packed just now are still in the processor's cache.
    """
    pairs, done = np.empty((len(signal) + 1, signal.shape[1]), np.uint16), 0
    for start in range(0, len(frames), _BAND_BATCHES):
        part = slice(start, start + _BAND_BATCHES)
        end = max(int((frames[part, 0] + frames[part, 4]).max()) + 1, done)
        _pack(signal[done:], pairs[done:end])
        done = end
        yield part, pairs


@cache
def _circle(rays: int) -> Floats:
    """Sines and cosines, rounded so that they are the same on any machine."""
    angles = np.arange(rays) * (2 * np.pi / rays)
    return np.stack([np.sin(angles), np.cos(angles)]).round(4).astype(np.float32)


def fit_outlines(
    pairs: NDArray[np.uint16],
    frames: NDArray[np.int32],
    ellipses: Floats,
    search: Search,
    *,
    mpp: float,
) -> tuple[Floats, Floats]:
    """Outlines (batches, 2, rays, LANES), and the mean and mean square of their edges.

    ``ellipses`` (batches, 5, LANES) are centres and second moments. ``frames`` (batches, 6, LANES)
    are anchors, and the least and greatest offsets from them at which the signal may be sampled.
    """
    step = (search.outer - search.inner) / (STEPS - 1)
    radii = (search.inner + step * np.arange(-1, STEPS + 1)).astype(np.float32)
    costs = np.array([search.stiffness, search.tolerance, 1 / search.saturation, 0], np.float32)
    costs[3] = 1 / (2 * step * mpp * LEVELS_PER_UNIT)
    outlines = np.empty((len(frames), 2, search.rays, LANES), np.float32)
    strengths = np.zeros((len(frames), 2, LANES), np.float32)
    _fit(pairs, frames, ellipses, _circle(search.rays), radii, costs, outlines, strengths)
    return outlines, strengths / search.rays


def ellipse_outlines(ellipses: Floats, rays: int) -> Floats:
    """The ellipses themselves as outlines."""
    outlines = np.empty((len(ellipses), 2, rays, LANES), np.float32)
    lines, directions = np.empty((rays, 5, LANES), np.float32), _circle(rays)
    for ellipse, outline in zip(ellipses, outlines, strict=True):
        _cast_rays(ellipse, directions, lines)
        outline[:] = (lines[:, :2] + lines[:, 2:4]).swapaxes(0, 1)
    return outlines


@subkernel
def _level(value: np.int16) -> np.uint8:
    """The nearest level to a value of the signal."""
    shifted = np.int16(value + (2 * ZERO_LEVEL + 1) * _PER_LEVEL // 2) // _PER_LEVEL
    return np.uint8(min(max(np.int16(shifted), np.int16(0)), np.int16(255)))


@kernel
def _pack(signal: NDArray[np.int16], pairs: NDArray[np.uint16]) -> None:
    for y in range(len(pairs)):
        below = signal[min(y + 1, len(signal) - 1)]
        for x in range(below.size):
            pairs[y, x] = _level(signal[y, x]) | _level(below[x]) << 8


@subkernel
def _sample(
    flat: NDArray[np.uint16],
    width: int,
    frame: NDArray[np.int32],
    line: Floats,
    distances: Floats,
    places: NDArray[np.uint32],
    shares: Floats,
    values: Floats,
) -> None:
    """Interpolate at ``distances`` along lines (y, x, dy, dx), into flat (distances, LANES)."""
    for point in range(distances.size):
        distance = distances[point]
        for lane in range(LANES):
            y, x = (
                line[_START_Y, lane] + distance * line[_WAY_Y, lane],
                line[_START_X, lane] + distance * line[_WAY_X, lane],
            )
            y = min(max(y, np.float32(frame[2, lane])), np.float32(frame[4, lane]))
            x = min(max(x, np.float32(frame[3, lane])), np.float32(frame[5, lane]))
            row, column, at = np.floor(y), np.floor(x), point * LANES + lane
            shares[0, at], shares[1, at] = y - row, x - column
            places[at] = (
                (np.int32(row) + frame[0, lane]) * width + np.int32(column) + frame[1, lane]
            )
    for at in range(distances.size * LANES):
        place = np.int64(places[at])
        places[at] = flat[place] | flat[place + 1] << 16
    for at in range(distances.size * LANES):
        word = places[at]
        a, c = np.float32(np.int32(word & 255)), np.float32(np.int32(word >> 8 & 255))
        b, d = np.float32(np.int32(word >> 16 & 255)), np.float32(np.int32(word >> 24))
        above, below = a + (b - a) * shares[1, at], c + (d - c) * shares[1, at]
        values[at] = above + (below - above) * shares[0, at]


@kernel
def _fit(
    pairs: NDArray[np.uint16],
    frames: NDArray[np.int32],
    ellipses: Floats,
    directions: Floats,
    radii: Floats,
    costs: Floats,
    outlines: Floats,
    strengths: Floats,
) -> None:
    flat, width = pairs.reshape(-1), pairs.shape[1]
    rays, size = directions.shape[1], radii.size * LANES
    places, shares = np.empty(size, np.uint32), np.empty((3, size), np.float32)
    lines, found = np.empty((rays, 5, LANES), np.float32), np.empty((rays, LANES), np.float32)
    sums = np.empty((3, rays, STEPS * LANES), np.float32)
    for batch in range(len(frames)):
        _cast_rays(ellipses[batch], directions, lines)
        for ray in range(rays):
            _sample(flat, width, frames[batch], lines[ray], radii, places, shares, shares[2])
            _edges(shares[2], lines[ray, _SLANT], costs, sums[0, ray])
        for way in range(1, 3):
            _sweep(sums[0], costs[0], 3 - 2 * way, shares[0], sums[way])
        _best_radii(sums, radii, costs[1], found, strengths[batch])
        for ray in range(rays):
            before, here, after = found[ray - 1], found[ray], found[(ray + 1) % rays]
            for axis in range(2):
                for lane in range(LANES):
                    radius = _HALF * (here[lane] + _HALF * (before[lane] + after[lane]))
                    outlines[batch, axis, ray, lane] = (
                        lines[ray, _START_Y + axis, lane] + radius * lines[ray, _WAY_Y + axis, lane]
                    )


@kernel
def _cast_rays(ellipse: Floats, directions: Floats, lines: Floats) -> None:
    """The centre, the vector from it to the ellipse, and 1 / that vector's part across the edge."""
    for ray in range(len(lines)):
        sine, cosine = directions[0, ray], directions[1, ray]
        line = lines[ray].reshape(-1)
        for lane in range(LANES):
            yy, xy, xx = ellipse[2, lane], ellipse[3, lane], ellipse[4, lane]
            root = np.sqrt(max(yy * xx - xy * xy, np.float32(1e-3)))
            scale = np.float32(2) / np.sqrt(yy + xx + root + root)
            a, b, c = (yy + root) * scale, xy * scale, (xx + root) * scale
            normal_y, normal_x = c * sine - b * cosine, a * cosine - b * sine
            normal = np.sqrt(normal_y * normal_y + normal_x * normal_x)
            line[_START_Y * LANES + lane], line[_START_X * LANES + lane] = (
                ellipse[0, lane],
                ellipse[1, lane],
            )
            line[_WAY_Y * LANES + lane] = a * sine + b * cosine
            line[_WAY_X * LANES + lane] = b * sine + c * cosine
            line[_SLANT * LANES + lane] = normal / (np.float32(4) * root)


@subkernel
def _edges(values: Floats, slant: Floats, costs: Floats, edges: Floats) -> None:
    """How fast the signal falls at each step of a ray."""
    damping, scale = costs[2], costs[3]
    for step in range(STEPS):
        for lane in range(LANES):
            at = step * LANES + lane
            fall = (values[at] - values[at + 2 * LANES]) * slant[lane] * scale
            edges[at] = fall / (_ONE + abs(fall) * damping)


@subkernel
def _sweep(edges: Floats, stiffness: np.float32, turn: int, last: Floats, sums: Floats) -> None:
    """The best sum of edges over the paths that arrive at each point, going round one way.

    It goes round one and a quarter times, so that the path nearly closes. ``last`` is room for
    one ray's sums.
    """
    rays = len(edges)
    for at in range(STEPS * LANES):
        last[at] = edges[0, at]
    for count in range(1, rays + rays // 4):
        ray = turn * count % rays
        for lane in range(LANES):
            # A step beyond the ray's end stands for the end, which is cheaper to reach directly.
            low = lower = level = last[lane]
            high = last[LANES + lane]
            for step in range(STEPS):
                higher = last[min(step + 2, STEPS - 1) * LANES + lane]
                near = max(low, high) - stiffness
                far = max(lower, higher) - np.float32(4) * stiffness
                at = step * LANES + lane
                last[at] = sums[ray, at] = max(level, max(near, far)) + edges[ray, at]
                lower, low, level, high = low, level, high, higher


@subkernel
def _best_radii(
    sums: Floats, radii: Floats, tolerance: np.float32, found: Floats, strengths: Floats
) -> None:
    """On each ray, the mean radius and edge of the paths within ``tolerance`` of the best."""
    first, spacing = radii[1], radii[1] - radii[0]
    for ray in range(len(found)):
        edge, onward, back = sums[0, ray], sums[1, ray], sums[2, ray]
        for lane in range(LANES):
            best, total, moment, strength = np.float32(-np.inf), _ZERO, _ZERO, _ZERO
            for step in range(STEPS):
                at = step * LANES + lane
                best = max(best, back[at] + (onward[at] - edge[at]))
            for step in range(STEPS):
                at = step * LANES + lane
                weight = max(back[at] + (onward[at] - edge[at]) - best + tolerance, _ZERO)
                total += weight
                moment += weight * np.float32(step)
                strength += weight * edge[at]
            found[ray, lane], mean = first + spacing * moment / total, strength / total
            strengths[0, lane] += mean
            strengths[1, lane] += mean * mean


@kernel
def sample_rings(
    pairs: NDArray[np.uint16],
    frames: NDArray[np.int32],
    outlines: Floats,
    ellipses: Floats,
    shares_inside: Floats,
    offsets_px: Floats,
    rings: Floats,
) -> None:
    """Fill ``rings`` (batches, rays, rings x LANES) with the signal around each outline.

    First come rings at shares of the way out from the centre, then rings at offsets along the
    outward normal, and last the distance between each point's two neighbours.
    """
    flat, width = pairs.reshape(-1), pairs.shape[1]
    rays, inside = outlines.shape[2], shares_inside.size * LANES
    places, shares = np.empty(rings.shape[2], np.uint32), np.empty((2, rings.shape[2]), np.float32)
    radial, normal = np.empty((4, LANES), np.float32), np.empty((4, LANES), np.float32)
    for batch in range(len(frames)):
        y, x, centre = outlines[batch, 0], outlines[batch, 1], ellipses[batch]
        for ray in range(rays):
            before, after, values = (ray - 1) % rays, (ray + 1) % rays, rings[batch, ray]
            lengths = values[values.size - LANES :]
            for axis in range(2):
                for lane in range(LANES):
                    point = outlines[batch, axis, ray, lane]
                    radial[axis, lane], normal[axis, lane] = centre[axis, lane], point
                    radial[2 + axis, lane] = point - centre[axis, lane]
            for lane in range(LANES):
                down, across = y[after, lane] - y[before, lane], x[after, lane] - x[before, lane]
                length = np.sqrt(down * down + across * across) + np.float32(1e-3)
                normal[2, lane], normal[3, lane] = -across / length, down / length
                lengths[lane] = length
            _sample(flat, width, frames[batch], radial, shares_inside, places, shares, values)
            _sample(flat, width, frames[batch], normal, offsets_px, places, shares, values[inside:])
