"""Maps of one slide on a grid of squares: the density of nuclei, or the mean of a measurement."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.spatial.lattice import Lattice
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter

if TYPE_CHECKING:
    import dask.array as da

CHUNK_SQUARES = 1024

_NUCLEI, _SUM, _MEASURED = range(3)
"""What is added up in each square: nuclei, the column's values, and nuclei that have one."""


class SlideMap:
    """Arrays of shape (rows, columns) of squares, from the slide's top-left corner.

    Nothing is read until one is asked for. A square is the whole number of the mask's squares
    (about 8 µm) nearest to ``square_um``. ``smooth_um`` is the σ of a Gaussian, which weighs by
    analysed area or by nuclei, so that glass and artefacts do not dilute their surroundings.
    """

    def __init__(
        self,
        result: StoredSlide,
        column: str | None = None,
        *,
        cell_type: str | None = None,
        square_um: float = 100.0,
        smooth_um: float = 0.0,
    ) -> None:
        if not (0 < square_um < 1e6 and 0 <= smooth_um <= 100 * square_um):
            raise UsageError(
                f"square_um is {square_um} and smooth_um {smooth_um}. Give a square's side in µm, "
                "and a smoothing of 0 to 100 times that."
            )
        numeric = [one.name for one in result.dataset().schema if pa.types.is_primitive(one.type)]
        if column is not None and column not in numeric:
            raise UsageError(f"Cannot map {column!r}. Choose one of: {', '.join(numeric)}.")
        if cell_type not in (None, *result.summary.cell_types):
            known = ", ".join(result.summary.cell_types) or "none"
            raise UsageError(f"{result.folder} has no cell type {cell_type!r}. It has {known}.")
        grid, self._cell_type = result.grid, cell_type
        self._result, self._column = result, column
        self._lattice = Lattice.of(grid, square_um)
        side_px = self._lattice.factor * SQUARE_PX
        self._sigma = [smooth_um / (side_px * size) for size in grid.pixel_um]
        self.shape = self._lattice.shape
        self.square_px = self._lattice.square_px
        """Height and width of a square in level-0 pixels."""

    @property
    def extent_px(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top in level-0 pixels, as Matplotlib's ``imshow`` takes them."""
        return 0.0, self.shape[1] * self.square_px[1], self.shape[0] * self.square_px[0], 0.0

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """Nuclei per analysed mm², or the column's mean; NaN where there is nothing to measure."""
        smooth = partial(ndimage.gaussian_filter, sigma=self._sigma, mode="constant")
        return self._values(self._totals, self.analysed_mm2, smooth)

    @cached_property
    def nuclei(self) -> NDArray[np.int64]:
        """Nuclei whose centroid is in each square."""
        return self._totals[_NUCLEI].astype(np.int64)

    @cached_property
    def analysed_mm2(self) -> NDArray[np.float64]:
        return self._lattice.analysed_mm2(self._result.mask(), self._result.regions)

    def to_dask(self) -> da.Array:
        """``values`` as a lazy array. A chunk reads only the nuclei in and around it."""
        import dask.array as da
        from dask_image.ndfilters import gaussian_filter

        def add_up(block_id: tuple[int, int, int]) -> NDArray[np.float64]:
            _, row, column = block_id
            chunk = Box(row, column, row + 1, column + 1).finer(CHUNK_SQUARES)
            return self._add_up(chunk.clipped(Box.of_shape(self.shape)))

        def smooth(layer: da.Array) -> da.Array:
            # Dask cannot overlap chunks by more than the array's size.
            margin = math.ceil(4 * max(self._sigma)) + 1
            padded = da.pad(layer, (0, margin)).rechunk(CHUNK_SQUARES)
            return gaussian_filter(padded, self._sigma, mode="constant")[:-margin, :-margin]

        totals = da.map_blocks(
            add_up,
            chunks=da.core.normalize_chunks((3, CHUNK_SQUARES, CHUNK_SQUARES), (3, *self.shape)),
            meta=np.empty((0, 0, 0)),
            dtype=float,
            name=f"map-{uuid.uuid4().hex}",
        )
        area = da.from_array(self.analysed_mm2, chunks=CHUNK_SQUARES, name=False)
        return self._values(totals, area, smooth)

    @cached_property
    def _totals(self) -> NDArray[np.float64]:
        return self._add_up(Box.of_shape(self.shape))

    def _add_up(self, chunk: Box) -> NDArray[np.float64]:
        top, left, bottom, right = np.multiply(chunk, self.square_px * 2)
        chosen = centroid_filter((left, top, right, bottom))
        if self._cell_type is not None:
            chosen &= pc.field("cell_type") == self._cell_type
        batches = self._result.dataset().to_batches(
            columns=list(dict.fromkeys(["x_px", "y_px", self._column or "x_px"])),
            filter=chosen,
            use_threads=False,
        )
        totals = np.zeros((3, chunk.area))
        for batch in batches:
            places = [
                (batch[name].to_numpy() / side).astype(np.intp) - start
                for name, side, start in zip(("y_px", "x_px"), self.square_px, chunk, strict=False)
            ]
            squares = np.ravel_multi_index(places, chunk.shape, mode="clip")
            np.add.at(totals[_NUCLEI], squares, 1.0)
            if self._column is not None:
                values = batch[self._column].to_numpy(zero_copy_only=False).astype(np.float64)
                np.add.at(totals[_SUM], squares, np.nan_to_num(values))
                np.add.at(totals[_MEASURED], squares, np.isfinite(values).astype(np.float64))
        return totals.reshape(3, *chunk.shape)

    def _values(self, totals: Any, area: Any, smooth: Callable[[Any], Any]) -> Any:
        """The map's values from its totals and areas, which are NumPy's arrays or Dask's."""
        nuclei = totals[_NUCLEI]
        amount, weight = (nuclei, area) if self._column is None else totals[_SUM:]
        if any(self._sigma):
            amount, weight = smooth(amount), smooth(weight) * ((area > 0) | (nuclei > 0))
        return amount / np.where(weight > 0, weight, np.nan)
