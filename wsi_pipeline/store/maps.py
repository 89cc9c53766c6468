"""Maps of one slide on a grid of squares: the density of nuclei, or the mean of a measurement."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.tissue.mask import Square

if TYPE_CHECKING:
    from wsi_pipeline.store.result import StoredSlide

_REGION_PROBES = 1_000_000
"""At most this many squares are tested against drawn regions. Each stands for those around it."""


class SlideMap(NamedTuple):
    """Arrays of shape (rows, columns) of squares, from the slide's top-left corner."""

    values: NDArray[np.float64]
    """Nuclei per analysed mm², or the measurement's mean; NaN where there is nothing to measure."""
    nuclei: NDArray[np.int64]
    """Nuclei whose centroid is in each square."""
    analysed_mm2: NDArray[np.float64]
    square_px: tuple[float, float]
    """Height and width of a square in level-0 pixels."""

    @property
    def extent_px(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top in level-0 pixels, as Matplotlib's ``imshow`` takes them."""
        rows, columns = self.values.shape
        return 0.0, columns * self.square_px[1], rows * self.square_px[0], 0.0


def nucleus_map(
    result: StoredSlide,
    column: str | None = None,
    *,
    square_um: float = 100.0,
    smooth_um: float = 0.0,
) -> SlideMap:
    """The density of a slide's nuclei or, given a ``column`` of their table, its mean.

    A square is the whole number of tissue squares (about 8 µm) nearest to ``square_um``.
    ``smooth_um`` is the σ of a Gaussian, which weighs by analysed area or by nuclei, so that glass
    and artefacts do not dilute their surroundings.
    """
    if not (0 < square_um < 1e6 and 0 <= smooth_um <= 100 * square_um):
        raise UsageError(
            f"square_um is {square_um} and smooth_um {smooth_um}. Give a square's side in µm, "
            "and a smoothing of 0 to 100 times that."
        )
    grid = result.grid
    factor = max(round(square_um / (SQUARE_PX * grid.mpp)), 1)
    square_px = (factor * SQUARE_PX * grid.step[0], factor * SQUARE_PX * grid.step[1])
    area_mm2 = _analysed_px(result, factor) * np.float64(math.prod(grid.pixel_um) / 1e6)
    nuclei, sums, measured = _tally(result, column, square_px, area_mm2.shape)
    amount, weight = (nuclei, area_mm2) if column is None else (sums, measured)
    if smooth_um:
        sigma = [smooth_um / (factor * SQUARE_PX * side) for side in grid.pixel_um]
        amount, weight = _smooth(np.stack([amount, weight]), sigma)
        weight = weight * ((area_mm2 > 0) | (nuclei > 0))
    values = amount / np.where(weight > 0, weight, np.nan)
    return SlideMap(values, nuclei.astype(np.int64), area_mm2, square_px)


def _analysed_px(result: StoredSlide, factor: int) -> NDArray[np.int64]:
    """Analysed pixels in each square. A square is in a drawn region if its centre is."""
    grid, analysed = result.grid, result.mask() == Square.TISSUE.value
    if result.regions is not None:
        stride = math.ceil(math.sqrt(max(int(np.count_nonzero(analysed)), 1) / _REGION_PROBES))
        probes = _sum_squares(analysed, stride) > 0
        rows, columns = np.nonzero(probes)
        y, x = ((at + 0.5) * stride * SQUARE_PX for at in (rows, columns))
        probes[rows, columns] = result.regions.assign(x * grid.step[1], y * grid.step[0]) >= 0
        analysed &= probes.repeat(stride, 0).repeat(stride, 1)[grid.squares.slices]
    pixels = _sum_squares(analysed, factor) * SQUARE_PX**2
    short_rows, short_columns = (-side % SQUARE_PX for side in grid.shape)
    pixels[-1:] -= _sum_squares(analysed[-1:], factor) * (SQUARE_PX * short_rows)
    pixels[:, -1:] -= _sum_squares(analysed[:, -1:], factor) * (SQUARE_PX * short_columns)
    pixels[-1, -1] += analysed[-1, -1] * short_rows * short_columns
    return pixels


def _sum_squares(flags: NDArray[np.bool_], factor: int) -> NDArray[np.int64]:
    rows = np.zeros((-(-len(flags) // factor), flags.shape[1]), np.int32)
    for offset in range(min(factor, len(flags))):
        rows[: len(flags[offset::factor])] += flags[offset::factor]
    return np.add.reduceat(rows, np.arange(0, flags.shape[1], factor), axis=1, dtype=np.int64)


def _tally(
    result: StoredSlide, column: str | None, square_px: tuple[float, float], shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """In each square: nuclei, the column's sum, and nuclei that have a value."""
    dataset = result.dataset()
    numeric = [field.name for field in dataset.schema if pa.types.is_primitive(field.type)]
    if column is not None and column not in numeric:
        raise UsageError(f"Cannot map {column!r}. Choose one of: {', '.join(numeric)}.")
    totals = np.zeros((3, math.prod(shape)))
    names = list(dict.fromkeys(["x_px", "y_px", column or "x_px"]))
    for batch in dataset.to_batches(columns=names, use_threads=False):
        rows, columns = (
            (batch[name].to_numpy() / side).astype(np.intp)
            for name, side in zip(("y_px", "x_px"), square_px, strict=True)
        )
        squares = rows * shape[1] + columns
        np.add.at(totals[0], squares, 1.0)
        if column is not None:
            values = batch[column].to_numpy(zero_copy_only=False).astype(np.float64)
            np.add.at(totals[1], squares, np.nan_to_num(values))
            np.add.at(totals[2], squares, np.isfinite(values).astype(np.float64))
    return totals.reshape(3, *shape)


def _smooth(layers: NDArray[np.float64], sigma: list[float]) -> NDArray[np.float64]:
    import dask.array as da
    from dask_image.ndfilters import gaussian_filter

    # Dask cannot overlap chunks by more than the array's size.
    margin = math.ceil(4 * max(sigma)) + 1
    padded = np.pad(layers, [(0, 0), (0, margin), (0, margin)])
    chunked = da.from_array(padded, chunks=(-1, 1024, 1024), name=False)
    smooth = gaussian_filter(chunked, [0, *sigma], mode="constant")
    return smooth.compute(scheduler="synchronous")[:, :-margin, :-margin]
