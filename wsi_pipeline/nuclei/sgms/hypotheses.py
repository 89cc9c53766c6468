"""Places that may be nuclei: watershed basins and their merges (Zhou et al. 2013, section 2.4).

The threshold is generous and the watershed fine, so most hypotheses are wrong. What matters is
that nearly every nucleus has a right one.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.nuclei.sgms.channels import UNIT
from wsi_pipeline.nuclei.sgms.filters import blur, blur_reach_px, squared_distances
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.nuclei.watershed import Groups, find_groups

FINE, COARSE, HOLLOW = range(3)
"""The reliefs that hypotheses come from."""

_MAX_DISTANCE_UM = 4.0
_RELIEF_PER_UM = 200
_RELIEF_BACKGROUND = 1.7
"""More than all of the local mean is taken off the relief, which deepens gaps between nuclei."""
_FINE_LENGTH_UM = 20.0
"""Longer nuclei are left to the coarse watershed."""

_REDUCED_UM, _REDUCED_BLUR_UM = 1.0, 0.6
"""The other two reliefs are smooth, so they are made on a grid of about this spacing."""

_COARSE_BACKGROUND_UM, _COARSE_BACKGROUND, _COARSE_THRESHOLD = 4.5, 0.8, 0.05
_COARSE_AREA_UM2 = 15.0

_HOLLOW_DEPTH, _HOLLOW_RIM = 0.03, 0.25
"""A hollow lies this far below a local mean that is at least this high, in units."""
_HOLLOW_LENGTH_UM, _RIM_UM = 16.0, 0.45


class Hypotheses(NamedTuple):
    """Columns, with one entry for each hypothesis along the last axis."""

    anchors: NDArray[np.int32]
    """Row and column of the middle of its bounding box."""
    ellipses: NDArray[np.float32]
    """Centre (y, x) from the anchor, and second moments (yy, xy, xx), in pixels."""
    sources: NDArray[np.uint8]
    groups: NDArray[np.int64]
    """Each hypothesis's row in the `Groups` of its source."""

    def take(self, index: NDArray[np.intp]) -> "Hypotheses":
        return Hypotheses._make(column.take(index, axis=-1) for column in self)


def relief_reach_px(settings: DetectionSettings, mpp: float) -> int:
    """How far outside a hypothesis's basins the filtered signal decides them."""
    step = _reduction(mpp)
    background = blur_reach_px(settings.background_um / mpp)
    fine = (
        background + math.ceil(_MAX_DISTANCE_UM / mpp) + blur_reach_px(settings.smoothing_um / mpp)
    )
    widest = blur_reach_px(max(settings.coarse_um, _COARSE_BACKGROUND_UM) / mpp / step) * step
    return max(fine + 2, max(blur_reach_px(_REDUCED_BLUR_UM / mpp) + widest, background) + 2 * step)


def find_hypotheses(
    signal: NDArray[np.int16],
    threshold: float,
    settings: DetectionSettings,
    *,
    mpp: float,
    origin: tuple[int, int],
) -> tuple[Hypotheses, Groups]:
    """Hypotheses in the filtered nuclear signal, and the groups of the fine watershed."""
    background = blur(signal, settings.background_um / mpp)
    relief = _fine_relief(signal, background, threshold, settings, mpp)
    # Rivals of the fine basins need outlines, and a refinement to choose among them.
    has_rivals = settings.fit_outlines and settings.refinement != "none"
    has_coarse = has_rivals and settings.coarse_um > 0
    length_um = min(settings.max_length_um, _FINE_LENGTH_UM if has_coarse else math.inf)
    extent = math.floor(length_um / mpp)
    groups = find_groups(relief, max_extent_px=extent)
    found = [_describe(groups, FINE, extent, settings.min_area_um2 / mpp**2)]

    # The reduced grid is anchored to the slide, not to the tile.
    step = _reduction(mpp)
    corner = (-origin[0] % step, -origin[1] % step)
    every = np.s_[corner[0] :: step, corner[1] :: step]
    smooth = blur(signal, _REDUCED_BLUR_UM / mpp, every[0])[:, every[1]].copy()
    side_um = step * mpp

    def add(source: int, relief: NDArray[np.int16], length_um: float, area_um2: float) -> None:
        extent = math.floor(min(length_um, settings.max_length_um) / side_um)
        groups = find_groups(relief, max_extent_px=extent)
        found.append(_describe(groups, source, extent, area_um2 / side_um**2, step, corner))

    if has_coarse:
        extra_um = math.sqrt(max(settings.coarse_um**2 - _REDUCED_BLUR_UM**2, 0))
        around = blur(smooth, _COARSE_BACKGROUND_UM / side_um)
        relief = _excess(
            blur(smooth, extra_um / side_um), around, _COARSE_BACKGROUND, _COARSE_THRESHOLD * UNIT
        )
        add(COARSE, relief, math.inf, _COARSE_AREA_UM2)
    if has_rivals and settings.hollows:
        around = np.ascontiguousarray(background[every])
        relief = _excess(around, smooth, 1, _HOLLOW_DEPTH * UNIT)
        relief *= around > round(_HOLLOW_RIM * UNIT)
        add(HOLLOW, relief, _HOLLOW_LENGTH_UM, settings.min_area_um2)
        yy, _, xx = moments = found[-1].ellipses[2:]
        rim = _RIM_UM / mpp  # The ellipse grows by twice this, to take in the dark rim.
        moments[::2] += rim * (2 * np.sqrt((yy + xx) / 2) + rim)
    return Hypotheses(*(np.concatenate(column, -1) for column in zip(*found, strict=True))), groups


def _reduction(mpp: float) -> int:
    return max(round(_REDUCED_UM / mpp), 1)


def _fine_relief(
    signal: NDArray[np.int16],
    background: NDArray[np.int16],
    threshold: float,
    settings: DetectionSettings,
    mpp: float,
) -> NDArray[np.int16]:
    """Distance from the mask's edge plus the stain's depth, smoothed; 0 outside the mask."""
    mask = _excess(signal, background, settings.background_share, threshold) > 0
    relief = squared_distances(mask, math.ceil(_MAX_DISTANCE_UM / mpp))
    per_level = settings.depth_weight_um * _RELIEF_PER_UM / UNIT
    weights = np.array([_RELIEF_PER_UM * mpp, per_level, per_level * _RELIEF_BACKGROUND], "f4")
    _raise(relief.ravel(), signal.ravel(), background.ravel(), weights)
    relief = blur(relief, settings.smoothing_um / mpp)
    relief *= mask
    return relief


def _excess(
    signal: NDArray[np.int16], background: NDArray[np.int16], share: float, threshold: float
) -> NDArray[np.int16]:
    excess = np.empty_like(signal)
    shares = np.array([share, threshold], np.float32)
    _subtract(signal.ravel(), background.ravel(), shares, excess.ravel())
    return excess


@kernel
def _subtract(
    signal: NDArray[np.int16],
    background: NDArray[np.int16],
    shares: NDArray[np.float32],
    excess: NDArray[np.int16],
) -> None:
    share, threshold = shares[0], shares[1]
    for at in range(signal.size):
        excess[at] = np.int32(
            np.float32(signal[at]) - share * np.float32(background[at]) - threshold
        )


@kernel
def _raise(
    relief: NDArray[np.int16],
    signal: NDArray[np.int16],
    background: NDArray[np.int16],
    weights: NDArray[np.float32],
) -> None:
    """Turn squared distances into heights, all of them positive."""
    for at in range(relief.size):
        height = weights[0] * np.sqrt(np.float32(relief[at])) + np.float32(10_000)
        height += weights[1] * np.float32(signal[at]) - weights[2] * np.float32(background[at])
        relief[at] = np.int32(min(max(height, np.float32(1)), np.float32(32_000)))


def _describe(
    groups: Groups,
    source: int,
    max_extent: int,
    min_area: float,
    step: int = 1,
    corner: tuple[int, int] = (0, 0),
) -> Hypotheses:
    """The groups that are neither specks nor too long, on a grid ``step`` times as fine."""
    size = len(groups.shapes)
    rows, anchors = np.empty(size, np.int64), np.empty((2, size), np.int32)
    ellipses = np.empty((5, size), np.float32)
    count = _fit_ellipses(groups.shapes, max_extent, min_area, step, rows, anchors, ellipses)
    anchors += np.array(corner, np.int32)[:, None]
    return Hypotheses(
        anchors[:, :count], ellipses[:, :count], np.full(count, source, np.uint8), rows[:count]
    )


@kernel
def _fit_ellipses(
    shapes: NDArray[np.int64],
    max_extent: int,
    min_area: float,
    step: int,
    rows: NDArray[np.int64],
    anchors: NDArray[np.int32],
    ellipses: NDArray[np.float32],
) -> int:
    """Sums stay whole until the last step, so that nothing depends on where the tile starts."""
    count = 0
    for row in range(len(shapes)):
        area, y, x, yy, xy, xx, top, left, bottom, right = shapes[row]
        down, across = (top + bottom - 1) * step // 2, (left + right - 1) * step // 2
        rows[count], anchors[0, count], anchors[1, count] = row, down, across
        ellipses[0, count] = (y * step - down * area) / area
        ellipses[1, count] = (x * step - across * area) / area
        ellipses[2, count] = ((area * yy - y * y) / (area * area) + 1 / 12) * (step * step)
        ellipses[3, count] = (area * xy - x * y) / (area * area) * (step * step)
        ellipses[4, count] = ((area * xx - x * x) / (area * area) + 1 / 12) * (step * step)
        count += (area >= min_area) & (max(bottom - top, right - left) <= max_extent)
    return count
