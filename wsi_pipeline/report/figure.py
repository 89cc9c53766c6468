"""A slide's result as a Matplotlib figure, for notebooks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.exports.selection import analysed_box
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.report.slide_tumour import paint_zones
from wsi_pipeline.report.slide_types import paint_types
from wsi_pipeline.spatial.names import ZONE_COLOURS
from wsi_pipeline.spatial.slide_map import TumourMap
from wsi_pipeline.stain.unmix import render
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_FIELD_PX = 25_000_000
_BORDER, _AGGREGATE = (0, 0, 0), (0, 170, 60)
_BELOW: dict[str, Any] = {
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.14),
    "fontsize": "small",
}


def plot_result(
    result: StoredSlide, column: str | None = None, *, box: Sequence[float] | None = None
) -> Figure:
    """Draw the tissue, a map of density or of a ``column``'s mean, and one field's outlines.

    A second row has the cell types and the tumour's zones, if the slide has any.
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

    tumour = result.tumour_map()
    has_types = slide_map is not None and bool(summary.cell_types)
    has_zones = tumour is not None and bool(tumour.zones.any() or tumour.aggregates)
    upper, lower = 1 + (slide_map is not None) + (field is not None), has_types + has_zones
    figure = pyplot.figure(figsize=(4.6 * upper, 4.8 + 4.9 * bool(lower)), layout="constrained")
    places = figure.add_gridspec(1 + bool(lower), max(upper, lower))
    panels = [figure.add_subplot(places[0, at]) for at in range(upper)]
    figure.suptitle(f"{summary.slide_id}: {summary.nuclei or 0:,} nuclei", parse_math=False)
    frame = Frame.of(scanned.finer(SQUARE_PX), grid.step)
    _draw_over_thumbnail(panels[0], result, mask, frame)
    _frame_panel(panels[0], frame, "Tissue and artefacts")
    if slide_map is not None:
        image = panels[1].imshow(slide_map.values, extent=slide_map.extent_px)
        figure.colorbar(image, ax=panels[1], shrink=0.7)
        _frame_panel(panels[1], frame, f"Mean {column}" if column else "Nuclei per mm²")
    if field is not None:
        _draw_field(panels[-1], result, field)
        corner = Frame.of(field, grid.step)
        panels[0].add_patch(pyplot.Rectangle(corner[:2], *corner[2:], fill=False))
    if slide_map is not None and has_types:
        panel = figure.add_subplot(places[1, 0])
        panel.imshow(paint_types(result, slide_map), extent=slide_map.extent_px)
        _frame_panel(panel, frame, "Cell types")
        _add_key(panel, type_colours(summary.cell_types))
    if tumour is not None and has_zones:
        _draw_zones(panel := figure.add_subplot(places[1, lower - 1]), result, tumour)
        _frame_panel(panel, frame, f"Zones of the tumour ({tumour.source})")
    return figure


def _draw_over_thumbnail(
    panel: Axes, result: StoredSlide, picture: NDArray[np.uint8], frame: Frame
) -> None:
    whole = Frame.of(result.grid.box, result.grid.step)
    panel.imshow(pictures.read_thumbnail(result), extent=_extent(whole))
    panel.imshow(picture, extent=_extent(frame))


def _draw_zones(panel: Axes, result: StoredSlide, tumour: TumourMap) -> None:
    _draw_over_thumbnail(panel, result, *paint_zones(tumour))
    key = {name.replace("_", " "): rgb for name, rgb in ZONE_COLOURS.items()}
    lines = {
        "border": (_BORDER, tumour.border.geoms),
        "lymphoid aggregate": (_AGGREGATE, [one.outline.exterior for one in tumour.aggregates]),
    }
    for name, (rgb, shapes) in lines.items():
        if len(shapes):
            _draw_lines(panel, list(shapes), hex_colour(rgb), width=1.2)
            key[name] = rgb
    _add_key(panel, key)


def _draw_lines(panel: Axes, shapes: ArrayLike, colour: str, *, width: float) -> None:
    """Draw some rings or lines as one line with breaks."""
    points, rings = shapely.get_coordinates(shapes, return_index=True)
    broken = np.insert(points, np.flatnonzero(np.diff(rings)) + 1, np.nan, axis=0)
    panel.plot(*broken.T, color=colour, linewidth=width)


def _add_key(panel: Axes, colours: Mapping[str, tuple[int, int, int]]) -> None:
    marks = [panel.plot([], [], "s", color=hex_colour(rgb))[0] for rgb in colours.values()]
    key = panel.legend(marks, list(colours), ncols=3, frameon=False, **_BELOW)
    for text in key.get_texts():
        text.set_parse_math(False)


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
        _draw_lines(panel, outlines, colour, width=0.8)
    _frame_panel(panel, frame, "Outlines")
