"""The overviews of ten scanned microarrays, as tissue masks with known truth."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from tests.regions.arrays import NOBODY, UNMARKED, Array

_BLOCKS = (Path(__file__).parent / "overview_maps.txt").read_text().split("\n\n")[1:]
GRIDS = {
    name: np.array([row.split() for row in rows]) for name, *rows in map(str.splitlines, _BLOCKS)
}
MAPS = ("exact", "half", "full")
"""How many of the places without a core are empty on the map: all, half of them, or none."""
MASKS = ("dark", "coloured")


def overview(data, name, *, map_kind="half", mask_kind="dark"):
    """One pixel stands for a square of the mask, which makes the cores 0.5 to 1.1 mm wide.

    The "dark" mask takes dirt, shadows and the cover slip's edge for tissue. The "coloured" one is
    nearer to the package's own, but leaves pale cores in shreds. Only an exact map has the markers.
    """
    rgb = np.asarray(Image.open(data / f"microarrays/{name}.jpg").convert("RGB"), float)
    glass = np.quantile(rgb, 0.7, axis=(0, 1))
    density = ndimage.gaussian_filter(-np.log10((rgb + 1) / (glass + 1)), (0.7, 0.7, 0))
    tissue = density.max(axis=2) > 0.014 if mask_kind == "dark" else np.ptp(density, axis=2) > 0.008

    grid = GRIDS[name]
    is_marker, is_absent = np.char.startswith(grid, "m"), grid == "."
    share = {"exact": 1, "half": 0.5, "full": 0}[map_kind]
    is_empty = (grid == "|") | (is_absent & (np.random.default_rng(0).random(grid.shape) < share))
    if map_kind != "exact":
        is_plain = np.char.isdigit(grid)
        is_empty |= ~(is_plain.any(axis=1)[:, None] & is_plain.any(axis=0))
    patients = np.where(is_empty, "", np.arange(grid.size).reshape(grid.shape).astype(str))

    points = pd.read_csv(data / f"microarrays/{name}.points.csv")
    places = np.full(len(points), NOBODY)
    for index in np.flatnonzero(np.char.isdigit(grid) | (is_marker & ~is_empty)):
        places[int(grid.flat[index].lstrip("m"))] = index + 1
    distances, nearest = KDTree(points[["y", "x"]]).query(np.argwhere(tissue))
    owners = np.zeros(tissue.shape, np.int16)
    owners[tissue] = np.where(distances < 1.4 * points.radius[0], places[nearest], UNMARKED)
    return Array(patients, owners)


def with_line_lost(array, side):
    """The array without the first or last line of its map, and with a marker on the other side.

    ``side`` is 0 to 3. The marker is a copy of a core, one step outside the line that is left.
    """
    numbers = np.rot90(np.arange(1, array.patients.size + 1).reshape(array.patients.shape), side)
    numbers = numbers[(np.rot90(array.patients, side) != "").any(axis=1)]
    owners = np.pad(array.owners, 100)
    owners[np.isin(owners, numbers[-1])] = 0
    with np.errstate(invalid="ignore"):  # A place without a core has no centre.
        centres = np.array(ndimage.center_of_mass(owners > 0, owners, numbers.ravel()))
    steps = np.diff(centres.reshape(*numbers.shape, 2), axis=0)
    copied = np.argwhere(owners == max(numbers[0], key=lambda one: np.sum(owners == one)))
    owners[*(copied - np.nanmedian(steps, axis=(0, 1)).astype(int)).T] = NOBODY
    return array._replace(owners=owners)
