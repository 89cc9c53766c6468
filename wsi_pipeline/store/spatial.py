"""What depends on where the nuclei lie: the hot spot, and the map of epithelium and stroma."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import (
    EPITHELIAL,
    INFLAMMATORY,
    STROMAL,
    TISSUES,
    family_of,
    map_tissue_types,
)
from wsi_pipeline.classification.hotspot import best_window, likely_windows
from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.statistics import HotSpot, Tissue
from wsi_pipeline.tissue.classes import Square, count_pixels, sum_blocks

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions

_TISSUE_UM, _HOTSPOT_UM = 16, 32
"""About the side of the squares that nuclei are counted in."""
_REGION_PROBES = 1_000_000
"""At most this many places are tested against drawn regions. Each stands for those around it."""


class TissueTypes(NamedTuple):
    """A map on a grid of squares, from the slide's top-left corner."""

    values: NDArray[np.uint8]
    """0 off the analysed tissue, 1 on epithelium and 2 on stroma."""
    square_px: tuple[float, float]
    """Height and width of a square in level-0 pixels."""
    tissues: dict[str, Tissue]


def mask_squares(side_um: float, grid: Grid) -> int:
    """The whole number of the mask's squares that is nearest to a length."""
    return max(round(side_um / (SQUARE_PX * grid.mpp)), 1)


def analysed_mm2(
    mask: NDArray[np.uint8], regions: "Regions | None", grid: Grid, factor: int
) -> NDArray[np.float64]:
    """The analysed area in blocks of ``factor`` squares. A square's centre decides its region."""
    analysed = mask == Square.TISSUE.value
    if regions is not None:
        stride = math.ceil(math.sqrt(max(int(np.count_nonzero(analysed)), 1) / _REGION_PROBES))
        probes = sum_blocks(analysed, stride) > 0
        rows, columns = np.nonzero(probes)
        y, x = ((at + 0.5) * stride * SQUARE_PX for at in (rows, columns))
        probes[rows, columns] = regions.assign(x * grid.step[1], y * grid.step[0]) >= 0
        analysed &= probes.repeat(stride, 0).repeat(stride, 1)[grid.squares.slices]
    return count_pixels(analysed, grid, factor) * np.float64(math.prod(grid.pixel_um) / 1e6)


def find_tissue_types(
    batches: Batches,
    types: Sequence[str],
    mask: NDArray[np.uint8],
    regions: "Regions | None",
    grid: Grid,
) -> TissueTypes | None:
    """Map epithelium and stroma. None unless there is both an epithelial and a stromal type."""
    families = [family_of(name) for name in types]
    if not {EPITHELIAL, STROMAL} <= set(families):
        return None
    factor = mask_squares(_TISSUE_UM, grid)
    area = analysed_mm2(mask, regions, grid, factor)
    counts = {name: np.zeros(area.shape, np.int32) for name in (EPITHELIAL, INFLAMMATORY, STROMAL)}
    for index, squares in enumerate(_squares(batches, grid, factor)):
        kinds = batches.type_numbers(index, types)
        for name, count in counts.items():
            np.add.at(count.ravel(), squares[(np.array(families) == name)[kinds]], np.int32(1))
    values = map_tissue_types(counts, (area > 0) | (sum(counts.values()) > 0))
    tissues: dict[str, Tissue] = {}
    for value, name in enumerate(TISSUES, 1):
        inflammatory = int(counts[INFLAMMATORY][values == value].sum())
        tissues[name] = {
            "mm2": round(float(area[values == value].sum()), 9),
            "inflammatory": inflammatory if INFLAMMATORY in families else None,
        }
    return TissueTypes(
        values, (factor * SQUARE_PX * grid.step[0], factor * SQUARE_PX * grid.step[1]), tissues
    )


def find_hotspot(batches: Batches, flag: str, grid: Grid, least: int) -> HotSpot | None:
    """The hot spot of the column ``flag``; None if no window holds ``least`` nuclei."""
    factor, (height_um, width_um) = mask_squares(_HOTSPOT_UM, grid), grid.level_0_um.tolist()
    nuclei, positives = np.zeros((2, *grid.squares.coarser(factor).shape), np.int32)

    def is_positive(index: int) -> NDArray[np.bool_]:
        return batches.read(index, [flag])[0].to_numpy()

    for index, squares in enumerate(_squares(batches, grid, factor)):
        np.add.at(nuclei.ravel(), squares, np.int32(1))
        np.add.at(positives.ravel(), squares[is_positive(index)], np.int32(1))
    windows = likely_windows(
        nuclei, positives, np.multiply(grid.pixel_um, factor * SQUARE_PX), least
    )
    scale = np.array([[width_um], [height_um]])
    bounds = np.vstack([(windows[:2] - windows[2]) / scale, (windows[:2] + windows[2]) / scale])
    near = sorted({index for one in bounds.T for index in batches.near(one)})
    found = best_window(
        windows, ((batches.positions_px(one) * scale, is_positive(one)) for one in near), least
    )
    if found is None:
        return None
    return {
        "x_px": round(found.x_um / width_um, 3),
        "y_px": round(found.y_um / height_um, 3),
        "radius_um": math.ceil(1000 * found.radius_um) / 1000,
        "positive_fraction": found.positive_fraction,
    }


def _squares(batches: Batches, grid: Grid, factor: int) -> Iterator[NDArray[np.intp]]:
    """For each batch, the flat index of each nucleus's square."""
    shape, sides = grid.squares.coarser(factor).shape, np.multiply(grid.step, factor * SQUARE_PX)
    for index in range(len(batches)):
        places = (batches.positions_px(index)[::-1] / sides[:, None]).astype(np.intp)
        yield np.ravel_multi_index(tuple(places), shape, mode="clip")
