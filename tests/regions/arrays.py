"""Random microarrays with known truth, as tissue masks."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.regions.tma.array_map import ArrayMap, MapMismatch, Position
from wsi_pipeline.regions.tma.cores import find_cores, squares_in

SQUARE_UM = 16
NOBODY, UNMARKED = 30_000, 30_001
"""The owners of tissue that is on no place of the map, and of dust or tissue of unknown origin."""


class Array(NamedTuple):
    patients: np.ndarray
    """The map, with "" where it is empty."""
    owners: np.ndarray
    """For each square, 1 + the flat index of the position that its tissue came from, or 0."""

    @property
    def mask(self):
        return (self.owners > 0).astype(np.uint8)

    @property
    def grid(self):
        shape = tuple(16 * side for side in self.owners.shape)
        return Grid(shape=shape, step=(1, 1), pixel_um=(SQUARE_UM / 16,) * 2)


def as_map(patients, **options):
    positions = [
        Position(
            core=f"{chr(65 + row)}{column + 1}",
            row=row,
            column=column,
            patient_id=name,
            is_empty=not name,
        )
        for (row, column), name in np.ndenumerate(patients)
    ]
    return ArrayMap(positions=positions, **options)


def outcome(array, **options):
    """Place an array's cores, and count how many are pooled, and how many of those wrongly."""
    try:
        cores = find_cores(as_map(array.patients, **options), array.mask, array.grid)
    except MapMismatch:
        return Counter(arrays=1, stopped=1)
    marked = set(np.unique(array.owners))
    counts = Counter(arrays=1, present=len(marked - {0, NOBODY, UNMARKED}))
    for own, core in enumerate(cores, 1):
        if core.status in ("ok", "small"):
            inside = squares_in(shapely.Polygon(core.outline), array.owners, array.grid)[1]
            owner = np.bincount(inside[inside > 0]).argmax()
            if owner == UNMARKED and own not in marked:
                counts["unmarked"] += 1
            else:
                counts["pooled" if owner == own else "wrong"] += 1
                counts["mixed"] += int(
                    np.mean(inside[(inside > 0) & (inside != UNMARKED)] == own) < 0.9
                )
        counts["overlooked"] += core.status == "missing" and own in marked
        counts["to review"] += core.status in ("doubled", "displaced")
    counts["wrong arrays"] = int(counts["wrong"] > 0)
    return counts


def random_array(
    seed,
    *,
    shape=None,
    missing=0.2,
    empty=None,
    lost_rows=(),
    lost_columns=(),
    damage=0.12,
    beside=(),
    gap_um=None,
    fatty=0,
    moved=0,
    jitter=0.04,
):
    """An array that is tilted, bent, jittered and in sectors, with torn, partial and doubled cores.

    Args:
        seed: Settles all that is not given.
        shape: The map's rows and columns.
        missing, empty, damage, fatty: The shares of cores that are lost, that were never there,
            that are damaged, and that are mostly holes.
        lost_rows, lost_columns: Lines that have lost all their cores.
        beside: Tissue that is not on the map, each as a row, a column and its share of a core.
            Row -1 is one step above the first.
        gap_um: The glass between neighbours, which are then 0.6 mm wide and evenly set.
        moved: The steps down and across by which each place has slipped, as (rows, columns, 2).
        jitter: The standard deviation of each core's own shift, in steps.
    """
    random = np.random.default_rng(seed)
    rows, columns = shape or (random.integers(4, 16), random.integers(4, 21))
    diameter = random.choice([600, 1000]) / SQUARE_UM
    pitch = diameter * random.uniform(1.15, 1.8) * random.uniform(0.97, 1.1, 2)
    if gap_um is not None:
        diameter, pitch = 600 / SQUARE_UM, np.full(2, (600 + gap_um) / SQUARE_UM)
    patients = np.array([f"P{index}" for index in range(rows * columns)]).reshape(rows, columns)
    patients[
        random.random(patients.shape) < (random.choice([0, 0.08]) if empty is None else empty)
    ] = ""

    lines = [np.arange(count, dtype=float) for count in (rows, columns)]
    for line in lines:
        if len(line) >= 8 and random.random() < 0.5:
            line[len(line) // 2 :] += random.uniform(0.4, 1.3)
    extra = np.reshape(beside, (-1, 3))
    y, x = (
        np.append(grid, at + np.interp(at, range(len(line)), line - np.arange(len(line))))
        for grid, line, at in zip(np.meshgrid(*lines, indexing="ij"), lines, extra.T, strict=False)
    )
    sway = random.uniform(-1, 1, 6)
    y, x = (
        y + 0.3 * sway[0] * np.sin(x / 4 + 3 * sway[1]) + 0.004 * sway[2] * x * y,
        x + 0.3 * sway[3] * np.sin(y / 4 + 3 * sway[4]) + 0.04 * sway[5] * y,
    )
    shifts = random.normal(0, jitter if gap_um is None else 0.01, (len(y), 2))
    shifts[: patients.size] += np.broadcast_to(moved, (rows, columns, 2)).reshape(-1, 2)
    places = (np.stack([y, x], axis=-1) + shifts) * pitch
    tilt = np.radians(random.choice([-5, 5]) * random.uniform(0.5, 1))
    places = places @ [[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]]
    places += 2 * diameter - places.min(axis=0)
    owners = np.zeros((places.max(axis=0) + 2 * diameter).astype(int), np.int16)

    for index, place in enumerate(places):
        row, column = divmod(index, columns)
        is_lost = row in lost_rows or column in lost_columns
        if row < rows and (not patients[row, column] or random.random() < missing or is_lost):
            continue
        corner = (place - 1.2 * diameter).astype(int)
        y, x = np.indices([int(2.4 * diameter)] * 2) + (corner - place)[:, None, None]
        turn, radius = random.uniform(0, 7), diameter / 2 * random.uniform(0.92, 1.04)
        along, across = y * np.cos(turn) + x * np.sin(turn), x * np.cos(turn) - y * np.sin(turn)
        core = np.hypot(along, across) < radius
        if row >= rows:
            core &= along <= np.quantile(along[core], extra[index - patients.size, 2])
        elif fatty and random.random() < fatty:
            noise = ndimage.gaussian_filter(random.normal(size=core.shape), random.uniform(1.5, 4))
            core &= noise < np.quantile(noise[core], random.uniform(0.2, 0.6))
        match random.integers(3) if row < rows and random.random() < damage else None:
            case 0:  # Torn in two.
                shift = np.abs(along) - 0.15 * radius
                core = (shift > 0) & (np.hypot(shift, across) < radius)
            case 1:  # Only a part is left.
                core &= along > random.uniform(-0.3, 0.5) * radius
            case 2:  # A second slice lies half over it.
                core |= np.hypot(along - 0.8 * radius, across) < radius
        window = owners[corner[0] :, corner[1] :][: len(core), : len(core)]
        window[core] = index + 1 if row < rows else NOBODY
    for place in random.integers(0, owners.shape, (10, 2)):  # Dust.
        window = owners[place[0] :, place[1] :][:3, :3]
        window[window == 0] = UNMARKED
    return Array(patients, owners)


TROUBLES = (
    "none",
    "markers",
    "scraps",
    "edge",
    "narrow gaps",
    "fat",
    "lost line",
    "lost and marker",
    "slipped line",
    "slipped side",
    "slipped corner",
    "slanting tear",
    "offset sector",
    "jitter",
)


def troubled_array(seed, trouble):
    """A random array with one of `TROUBLES`. With a lost line, the map has some empty places."""
    random = np.random.default_rng([seed, 1])
    shape = random.integers(4, 16), random.integers(4, 21)
    axis, is_first = random.integers(2, size=2)
    across, along = shape[axis], shape[1 - axis]

    def at(steps, place, share=1):
        """A place so many steps outside the chosen side."""
        line = -steps if is_first else across - 1 + steps
        return (place, line, share) if axis else (line, place, share)

    count = random.integers(1, min(3, (along - 1) // 2) + 1)
    steps, first = random.choice([1, 1, 1.5, 2, 3]), random.choice([0, 0, 0.5, along - count])
    markers = [at(steps, first + n) for n in range(count)]
    block = [at(2 + n // 2, n % 2) for n in range(4)]
    scraps = [
        at(random.uniform(0.9, 3), random.uniform(-2, along + 1), random.uniform(0.1, 0.5))
        for _ in range(random.integers(1, 8))
    ]
    edge = [at(steps + 0.2, place) for place in np.arange(-2, along + 2, 0.1)]
    either = [markers, markers, block, scraps, edge][random.integers(5)]
    lost = {"lost_columns" if axis else "lost_rows": [across - 1 if is_first else 0], "empty": 0.1}
    # Parts slip along the lines that are numbered by `line`.
    line, place = np.indices(shape)[[axis, 1 - axis]]
    tear = np.random.default_rng([seed, 2])
    seam, cut, slip = tear.integers(1, across), tear.integers(1, along), tear.uniform(0, 0.9)
    is_beyond = line >= seam
    is_aslant = line - seam + 0.5 > tear.uniform(0, 0.6) * (along / 2 - place)

    def moved(part, steps, away=0):
        return {"moved": part[..., None] * np.array([steps, away] if axis else [away, steps])}

    options = {
        "none": {},
        "markers": {"beside": block if random.random() < 0.25 else markers},
        "scraps": {"beside": scraps},
        "edge": {"beside": edge},
        "narrow gaps": {"gap_um": random.uniform(0, 70)},
        "fat": {"fatty": random.choice([0.5, 1])},
        "lost line": lost,
        "lost and marker": lost | {"beside": either},
        "slipped line": moved(line == tear.integers(across), tear.choice([-slip, slip])),
        "slipped side": moved(is_beyond, tear.choice([-slip, slip])),
        "slipped corner": moved(is_beyond & (place >= cut), slip),
        "slanting tear": moved(is_aslant, slip),
        "offset sector": moved(is_beyond, tear.uniform(-1.1, 1.1), tear.uniform(0.4, 1.5)),
        "jitter": {"jitter": 0.1},
    }
    return random_array(seed, shape=shape, **options[trouble])
