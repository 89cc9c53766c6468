"""One slide's result as Python users get it: what is stored, and pictures of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wsi_pipeline.store.result import StoredSlide

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from wsi_pipeline.store.maps import SlideMap


class SlideResult(StoredSlide):
    """The stains, nuclei and tissue of one slide, read lazily from its folder.

    Images are on the analysis grid (``grid``); the table is in level-0 pixels.

    Args:
        folder: The slide's folder in the results.
        summary: Its summary.json, if that has been read already.
    """

    def map(
        self,
        column: str | None = None,
        *,
        cell_type: str | None = None,
        square_um: float = 100.0,
        smooth_um: float = 0.0,
    ) -> SlideMap:
        """Map the nuclei per analysed mm², or a column's mean, on a lazy grid of squares.

        Args:
            column: The column of the nuclei's table to average. By default, nuclei are counted.
            cell_type: Only nuclei of this type count.
            square_um: The side of a square.
            smooth_um: The σ of a Gaussian smoothing, which glass does not dilute.
        """
        from wsi_pipeline.store.maps import SlideMap

        return SlideMap(self, column, cell_type=cell_type, square_um=square_um, smooth_um=smooth_um)

    def plot(self, column: str | None = None, *, box: Sequence[float] | None = None) -> Figure:
        """Draw the tissue, a map, one field's outlines, and any cell types and zones.

        Args:
            column: The column whose mean is mapped. By default, the map is of density.
            box: The field to outline, as (xmin, ymin, xmax, ymax) in level-0 pixels.
        """
        from wsi_pipeline.report.figure import plot_result

        return plot_result(self, column, box=box)
