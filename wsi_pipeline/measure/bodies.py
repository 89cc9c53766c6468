"""A chromogen in the body of each cell: in its cytoplasm, and on its membrane.

A cell's territory is the pixels within a bounded distance of its nucleus that are nearer to that
than to any other. Its body is the inner part of the territory.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.stain.unmix import STORED_SCALE

SECTORS = 16
LEAST_MEMBRANE_OD = 0.1
"""A sector is stained if its membrane has this, and half of what the cell's strong sectors have."""
MEMBRANE_REACH_UM = 12
"""How far from its nucleus a membrane is followed, if it closes round the cell."""
_LARGEST_RIVAL_UM = 40
"""A longer nucleus claims no membrane from its neighbours, which bounds how far a measure looks."""
BODIES_REACH_UM = 4 * MEMBRANE_REACH_UM + _LARGEST_RIVAL_UM + 2
"""How far beyond a nucleus other nuclei and pixels matter to its measures."""

_ID_BITS = 32
_FAR = 2**62
_PER_UM2 = 256
"""Squared distances are whole numbers, this many to a µm²."""


def measure_bodies(
    masks: Masks, depth: NDArray[np.uint8], *, pixel_um: tuple[float, float], body_um: float
) -> dict[str, NDArray[np.float64]]:
    """The cytoplasm and membrane of each cell; NaN where a nucleus is wholly hemmed in.

    A cell's measures are right if ``depth`` reaches `BODIES_REACH_UM` beyond its nucleus, or to
    the slide's edge.

    Args:
        masks: Every nucleus that touches ``depth``, in the order of their ids.
        depth: The chromogen (rows, columns), as stored.
        pixel_um: The height and width of a pixel.
        body_um: How far the body reaches from the nucleus.
    """
    count, step_um = len(masks.box), max(pixel_um)
    labels = np.zeros(depth.shape, np.uint32)
    masks.paint(np.arange(1, count + 1, dtype=np.uint32), labels)
    down, across = (
        np.rint(_PER_UM2 * (np.arange(int(MEMBRANE_REACH_UM / side) + 1) * side) ** 2).astype(int)
        for side in pixel_um
    )
    distances_um = np.sqrt(np.arange(_PER_UM2 * MEMBRANE_REACH_UM**2 + 1) / _PER_UM2)
    body_steps = math.ceil(body_um / step_um - 0.01)
    step_of = np.ceil(distances_um / step_um - 0.01) + (distances_um > body_um)
    owners, steps = np.empty(labels.shape, np.uint32), np.empty(labels.shape, np.uint8)
    _find_owners(labels, down, across, step_of.astype(np.uint8), owners, steps)

    means, peaks = np.empty(count), np.empty((2, count, SECTORS))
    limits = max(len(down), len(across)), body_steps, int(step_of[-1])
    _sum_bodies(masks.box, owners, steps, depth, limits, means, peaks)
    near, far = peaks
    all_round = _all_round(far)
    is_rival = ((masks.box[:, 2:] - masks.box[:, :2]) * pixel_um).max(axis=1) <= _LARGEST_RIVAL_UM
    rivals = np.zeros((count, SECTORS))
    _find_rivals(masks.box, owners, all_round * is_rival, rivals)

    # Stain beyond the body, or beside a cell that it surrounds better, counts only as far as it
    # surrounds this one.
    most = 2 * all_round[:, None]
    is_lost = (rivals > most) & (3 * rivals > near)
    membrane = np.maximum(np.where(is_lost, 0, near), np.minimum(far, most))
    sectors = np.where((far >= 0).any(axis=1), (far >= 0).sum(axis=1), np.nan)
    strong = np.sort(membrane, axis=1)[:, -SECTORS // 4, None]
    stained = membrane >= np.maximum(strong / 2, LEAST_MEMBRANE_OD * STORED_SCALE)
    return {
        "cytoplasm_od": means / STORED_SCALE,
        "membrane_od": sum(np.maximum(membrane, 0).T) / sectors / STORED_SCALE,
        "membrane_completeness": stained.sum(axis=1) / sectors,
    }


def _all_round(peaks: NDArray[np.float64]) -> NDArray[np.float64]:
    """The depth that each cell has in four fifths of the sectors in which it has any room."""
    empty = (peaks < 0).sum(axis=1)
    rank = np.minimum(empty + (SECTORS - empty) // 5, SECTORS - 1)
    return np.sort(peaks, axis=1)[np.arange(len(peaks)), rank].clip(0)


@kernel
def _find_owners(
    labels: NDArray[np.uint32],
    down: NDArray[np.int64],
    across: NDArray[np.int64],
    step_of: NDArray[np.uint8],
    owners: NDArray[np.uint32],
    steps: NDArray[np.uint8],
) -> None:
    """Each pixel's nearest nucleus (of equals, the lower label), and its distance in steps.

    A key is a squared distance followed by a label. The least is found in columns, then in rows.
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
            is_near = distance < len(step_of)
            owners[row, x] = best[x] & (2**_ID_BITS - 1) if is_near else 0
            steps[row, x] = step_of[distance] if is_near else 0


@subkernel
def _sector(box: NDArray[np.int64], index: int | np.int64, row: int, column: int) -> int:
    """One of 16 equal sectors round the middle of a nucleus's box, from comparisons alone."""
    y = 2 * row + 1 - box[index, 0] - box[index, 2]
    x = 2 * column + 1 - box[index, 1] - box[index, 3]
    high, low = max(abs(y), abs(x)), min(abs(y), abs(x))
    return 8 * (y < 0) + 4 * (x < 0) + 2 * (abs(y) > abs(x)) + (1000 * low > 414 * high)


@kernel
def _sum_bodies(
    box: NDArray[np.int64],
    owners: NDArray[np.uint32],
    steps: NDArray[np.uint8],
    depth: NDArray[np.uint8],
    limits: tuple[int, int, int],
    means: NDArray[np.float64],
    peaks: NDArray[np.float64],
) -> None:
    """The body's mean, and each sector's highest mean at one distance, or -1 if it is empty.

    ``peaks[0]`` are those of the body, and ``peaks[1]`` those of the whole territory.
    """
    reach, body_steps, last_step = limits
    counts, sums = np.empty((2, last_step + 1, SECTORS), np.int64)
    for index in range(len(box)):
        top, left, bottom, right = box[index]
        counts[:] = sums[:] = 0
        for y in range(max(top - reach, 0), min(bottom + reach, depth.shape[0])):
            for x in range(max(left - reach, 0), min(right + reach, depth.shape[1])):
                if owners[y, x] == index + 1 and steps[y, x]:
                    sector = _sector(box, index, y, x)
                    counts[steps[y, x], sector] += 1
                    sums[steps[y, x], sector] += depth[y, x]
        means[index] = sums[: body_steps + 1].sum() / counts[: body_steps + 1].sum()
        for sector in range(SECTORS):
            peak = -1.0
            for step in range(last_step + 1):
                if counts[step, sector]:
                    peak = max(peak, sums[step, sector] / counts[step, sector])
                if step == body_steps:
                    peaks[0, index, sector] = peak
            peaks[1, index, sector] = peak


@kernel
def _find_rivals(
    box: NDArray[np.int64],
    owners: NDArray[np.uint32],
    claims: NDArray[np.float64],
    rivals: NDArray[np.float64],
) -> None:
    """In each sector of each cell, the highest claim of the cells whose territories it meets."""
    for y in range(owners.shape[0] - 1):
        for x in range(owners.shape[1] - 1):
            own = np.int64(owners[y, x]) - 1
            for label in (owners[y + 1, x], owners[y, x + 1]):
                other = np.int64(label) - 1
                if other != own and min(own, other) >= 0:
                    for one, rival in ((own, other), (other, own)):
                        sector = _sector(box, one, y, x)
                        rivals[one, sector] = max(rivals[one, sector], claims[rival])
