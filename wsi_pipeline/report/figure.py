"""A slide's result as a Matplotlib figure, for notebooks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import shapely

from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.exports.selection import analysed_box
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.stain.unmix import render
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_FIELD_PX = 25_000_000


def plot_result(
    result: StoredSlide, column: str | None = None, *, box: Sequence[float] | None = None
) -> Figure:
    """Draw the tissue, a map of density or of a ``column``'s mean, and one field's outlines.

    ``box`` is the field, as (xmin, ymin, xmax, ymax) in level-0 pixels; by default a typical one.
    The field is rendered from the stored stain depths, so the slide itself is not needed.
    """
    pyplot = import_extra("matplotlib.pyplot", extra="plot")
    grid, summary = result.grid, result.summary
    slide_map = pictures.overview_map(result, column) if summary.nuclei else None
    field = None if box is None else analysed_box(grid, box)
    if field is None and slide_map is not None:
        fields = pictures.choose_fields(result, slide_map)
        field = fields[len(fields) // 2]
    if field is not None and field.area > MAX_FIELD_PX:
        side = math.isqrt(MAX_FIELD_PX) * grid.step[1]
        raise UsageError(
            f"The box {box} is too large to draw. Keep it under {side:,.0f} px square."
        )
    scanned = pictures.scanned_squares(result)
    mask = pictures.paint_squares(result.mask()[scanned.slices])

    count = 1 + (slide_map is not None) + (field is not None)
    figure = pyplot.figure(figsize=(4.6 * count, 4.8), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    figure.suptitle(f"{summary.slide_id}: {summary.nuclei or 0:,} nuclei", parse_math=False)
    frame = Frame.of(scanned.finer(SQUARE_PX), grid.step)
    panels[0].imshow(pictures.read_thumbnail(result), extent=_extent(Frame.of(grid.box, grid.step)))
    panels[0].imshow(mask, extent=_extent(frame))
    _frame_panel(panels[0], frame, "Tissue and artefacts")
    if slide_map is not None:
        image = panels[1].imshow(slide_map.values, extent=slide_map.extent_px)
        figure.colorbar(image, ax=panels[1], shrink=0.7)
        _frame_panel(panels[1], frame, f"Mean {column}" if column else "Nuclei per mm²")
    if field is not None:
        _draw_field(panels[-1], result, field)
        corner = Frame.of(field, grid.step)
        panels[0].add_patch(pyplot.Rectangle(corner[:2], *corner[2:], fill=False))
    return figure


def _extent(frame: Frame) -> tuple[float, float, float, float]:
    return frame.x, frame.x + frame.width, frame.y + frame.height, frame.y


def _frame_panel(panel: Axes, frame: Frame, title: str) -> None:
    extent = _extent(frame)
    panel.set(xlim=extent[:2], ylim=extent[2:], title=title, xlabel="x (px)", ylabel="y (px)")
    panel.set_aspect("equal")


def _draw_field(panel: Axes, result: StoredSlide, field: Box) -> None:
    frame, model = Frame.of(field, result.grid.step), result.summary.stain_model
    if model is not None and (result.folder / layout.IMAGES).exists():
        rgb = render(result.read_depths(field), model.vectors, model.background)
        panel.imshow(rgb, extent=_extent(frame))
    for colour, outlines in pictures.outlines_in(
        result, pictures.nuclei_in(result, [frame]), frame
    ):
        points, rings = shapely.get_coordinates(outlines, return_index=True)
        broken = np.insert(points, np.flatnonzero(np.diff(rings)) + 1, np.nan, axis=0)
        panel.plot(*broken.T, color=colour, linewidth=0.8)
    _frame_panel(panel, frame, "Outlines")
