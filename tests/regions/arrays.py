"""Random microarrays with known truth, as tissue masks."""

from typing import NamedTuple

import numpy as np

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.regions.tma.array_map import ArrayMap, Position

SQUARE_UM = 16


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


def random_array(seed, *, shape=None, missing=0.2, empty=None, lost_rows=(), damage=0.12):
    """Tilted by up to 5°, bent, jittered, in sectors, with torn, partial and doubled cores."""
    random = np.random.default_rng(seed)
    rows, columns = shape or (random.integers(4, 16), random.integers(4, 21))
    diameter = random.choice([600, 1000]) / SQUARE_UM
    pitch = diameter * random.uniform(1.15, 1.8) * random.uniform(0.97, 1.1, 2)
    patients = np.array([f"P{index}" for index in range(rows * columns)]).reshape(rows, columns)
    patients[
        random.random(patients.shape) < (random.choice([0, 0.08]) if empty is None else empty)
    ] = ""

    lines = [np.arange(count, dtype=float) for count in (rows, columns)]
    for line in lines:
        if len(line) >= 8 and random.random() < 0.5:
            line[len(line) // 2 :] += random.uniform(0.4, 1.3)
    y, x = np.meshgrid(*lines, indexing="ij")
    sway = random.uniform(-1, 1, 6)
    y, x = (
        y + 0.3 * sway[0] * np.sin(x / 4 + 3 * sway[1]) + 0.004 * sway[2] * x * y,
        x + 0.3 * sway[3] * np.sin(y / 4 + 3 * sway[4]) + 0.04 * sway[5] * y,
    )
    places = (np.stack([y, x], axis=-1) + random.normal(0, 0.04, (rows, columns, 2))) * pitch
    tilt = np.radians(random.choice([-5, 5]) * random.uniform(0.5, 1))
    places = places @ [[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]]
    places += 2 * diameter - places.min(axis=(0, 1))
    owners = np.zeros((places.max(axis=(0, 1)) + 2 * diameter).astype(int), np.int16)

    for index, (row, column) in enumerate(np.ndindex(rows, columns)):
        if not patients[row, column] or random.random() < missing or row in lost_rows:
            continue
        corner = (places[row, column] - 1.2 * diameter).astype(int)
        y, x = np.indices([int(2.4 * diameter)] * 2) + (corner - places[row, column])[:, None, None]
        turn, radius = random.uniform(0, 7), diameter / 2 * random.uniform(0.92, 1.04)
        along, across = y * np.cos(turn) + x * np.sin(turn), x * np.cos(turn) - y * np.sin(turn)
        core = np.hypot(along, across) < radius
        match random.integers(3) if random.random() < damage else None:
            case 0:  # Torn in two.
                shift = np.abs(along) - 0.15 * radius
                core = (shift > 0) & (np.hypot(shift, across) < radius)
            case 1:  # Only a part is left.
                core &= along > random.uniform(-0.3, 0.5) * radius
            case 2:  # A second slice lies half over it.
                core |= np.hypot(along - 0.8 * radius, across) < radius
        window = owners[corner[0] :, corner[1] :][: len(core), : len(core)]
        window[core] = index + 1
    for place in random.integers(0, owners.shape, (10, 2)):  # Dust.
        window = owners[place[0] :, place[1] :][:3, :3]
        window[window == 0] = rows * columns + 1
    return Array(patients, owners)
