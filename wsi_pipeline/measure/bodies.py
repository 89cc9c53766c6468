"""DAB in the body of each cell: in its cytoplasm, and on its membrane.

A body is the pixels within a bounded distance of a nucleus that are nearer to it than to any other.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.stain.unmix import STORED_SCALE

SECTORS = 16
LEAST_MEMBRANE_OD = 0.1
"""A sector is stained if its membrane has this, and half of what the cell's strong sectors have."""

_ID_BITS = 32
_FAR = 2**62
_PER_UM2 = 256
"""Squared distances are whole numbers, this many to a µm²."""


def measure_bodies(
    masks: Masks,
    ids: NDArray[np.uint32],
    labels: NDArray[np.uint32],
    depth: NDArray[np.uint8],
    *,
    pixel_um: tuple[float, float],
    body_um: float,
) -> dict[str, NDArray[np.float64]]:
    """NaN where a nucleus is so hemmed in that it has no body.

    ``labels`` has every nucleus's id. It and ``depth`` reach twice ``body_um`` beyond the masks,
    or to the slide's edge.
    """
    down, across = (
        np.rint(_PER_UM2 * (np.arange(int(body_um / side) + 1) * side) ** 2).astype(np.int64)
        for side in pixel_um
    )
    owners, steps = np.empty(labels.shape, np.uint32), np.empty(labels.shape, np.uint8)
    step_um = max(pixel_um)
    limit = round(_PER_UM2 * body_um**2)
    step_of = np.ceil(np.sqrt(np.arange(limit + 1) / _PER_UM2) / step_um - 0.01).astype(np.uint8)
    _find_owners(labels, down, across, step_of, owners, steps)

    means, peaks = np.empty(len(ids)), np.empty((len(ids), SECTORS))
    reach = max(len(down), len(across))
    _sum_bodies(
        masks.box, ids, owners, steps, depth, reach, math.ceil(body_um / step_um), means, peaks
    )
    has_sector = peaks >= 0
    sectors = np.where(has_sector.any(axis=1), has_sector.sum(axis=1), np.nan)
    strong = np.sort(peaks, axis=1)[:, -SECTORS // 4, None]
    stained = peaks >= np.maximum(strong / 2, LEAST_MEMBRANE_OD * STORED_SCALE)
    return {
        "cytoplasm_od": means / STORED_SCALE,
        "membrane_od": sum(np.maximum(peaks, 0).T) / sectors / STORED_SCALE,
        "membrane_completeness": stained.sum(axis=1) / sectors,
    }


@kernel
def _find_owners(
    labels: NDArray[np.uint32],
    down: NDArray[np.int64],
    across: NDArray[np.int64],
    step_of: NDArray[np.uint8],
    owners: NDArray[np.uint32],
    steps: NDArray[np.uint8],
) -> None:
    """Each pixel's nearest nucleus (of equals, the lower id), and its distance in steps.

    A key is a squared distance followed by an id. The least is found in columns, then along rows.
    """
    (rows, columns), reach = labels.shape, len(across) - 1
    padded, best = np.full(columns + 2 * reach, _FAR), np.empty(columns, np.int64)
    in_column = padded[reach : reach + columns]
    for row in range(rows):
        in_column[:] = _FAR
        for other in range(max(row - len(down) + 1, 0), min(row + len(down), rows)):
            line, cost = labels[other], down[abs(other - row)] << _ID_BITS
            for x in range(columns):
                in_column[x] = min(in_column[x], cost + line[x] if line[x] else _FAR)
        best[:] = _FAR
        for shift in range(2 * reach + 1):
            line_keys, cost = padded[shift:], across[abs(shift - reach)] << _ID_BITS
            for x in range(columns):
                best[x] = min(best[x], line_keys[x] + cost)
        for x in range(columns):
            distance = best[x] >> _ID_BITS
            is_near = 0 < distance < len(step_of)
            owners[row, x] = best[x] & (2**_ID_BITS - 1) if is_near else 0
            steps[row, x] = step_of[distance] if is_near else 0


@kernel
def _sector(y: int, x: int) -> int:
    """One of 16 equal sectors, from comparisons alone."""
    high, low = max(abs(y), abs(x)), min(abs(y), abs(x))
    return 8 * (y < 0) + 4 * (x < 0) + 2 * (abs(y) > abs(x)) + (1000 * low > 414 * high)


@kernel
def _sum_bodies(
    box: NDArray[np.int64],
    ids: NDArray[np.uint32],
    owners: NDArray[np.uint32],
    steps: NDArray[np.uint8],
    depth: NDArray[np.uint8],
    reach: int,
    last_step: int,
    means: NDArray[np.float64],
    peaks: NDArray[np.float64],
) -> None:
    """The body's mean, and in each sector the highest mean at any one distance; -1 if empty."""
    counts, sums = np.empty((2, SECTORS, last_step + 1), np.int64)
    for index in range(len(box)):
        top, left, bottom, right = box[index]
        counts[:] = sums[:] = 0
        for y in range(max(top - reach, 0), min(bottom + reach, depth.shape[0])):
            for x in range(max(left - reach, 0), min(right + reach, depth.shape[1])):
                if owners[y, x] == ids[index]:
                    sector = _sector(2 * y + 1 - top - bottom, 2 * x + 1 - left - right)
                    counts[sector, steps[y, x]] += 1
                    sums[sector, steps[y, x]] += depth[y, x]
        means[index] = sums.sum() / counts.sum()
        for sector in range(SECTORS):
            peak = -1.0
            for step in range(last_step + 1):
                if counts[sector, step]:
                    peak = max(peak, sums[sector, step] / counts[sector, step])
            peaks[index, sector] = peak
