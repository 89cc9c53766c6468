"""The pictures of a slide's report: tissue and density over its thumbnail, and sample fields."""

import io
import math
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy import ndimage

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.report.plots import round_step
from wsi_pipeline.store import layout
from wsi_pipeline.store.maps import SlideMap
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter
from wsi_pipeline.tissue.classes import Square

SQUARE_KINDS = {
    Square.TISSUE: ("Tissue", (0, 150, 80)),
    Square.INK: ("Pen ink", (0, 190, 255)),
    Square.FOLD: ("Folds", (255, 140, 0)),
    Square.BLUR: ("Out of focus", (245, 225, 0)),
    Square.EDGE: ("Cover-slip edge", (70, 70, 90)),
    Square.DAMAGED: ("Unreadable", (230, 20, 20)),
}
DENSITY_RAMP = np.array(
    [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)], np.uint8
)
"""Five stops of the viridis colour map."""

OUTLINE_COLOUR = "#00ff6a"
POSITIVITY_COLOURS = ("#0084ff", "#ff2d2d", "#00b050", "#ff9d00")
"""The outlines of cells that are negative, positive for the first marker, the second, and both."""

FIELD_PX = 256
_FIELD_QUANTILES = (0.98, 0.8, 0.6, 0.4, 0.2, 0.05)
_MASK_PX = 800
_MAP_SQUARES = 300


class Frame(NamedTuple):
    """A rectangle of level-0 pixels, in the order of an SVG ``viewBox``."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, box: Box, step: tuple[float, float]) -> "Frame":
        rows, columns = box.shape
        return cls(box.left * step[1], box.top * step[0], columns * step[1], rows * step[0])


def scale_bar(result: StoredSlide, frame: Frame) -> dict[str, float | str]:
    """A scale bar of round length: its ``share`` of the frame's width, and its ``label``."""
    width_um = frame.width * result.grid.pixel_um[1] / result.grid.step[1]
    length_um = round_step(width_um / 8)
    label = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    return {"share": length_um / width_um, "label": label}


def read_thumbnail(result: StoredSlide) -> NDArray[np.uint8]:
    """The stored picture of the whole grid."""
    return np.asarray(Image.open(io.BytesIO((result.folder / layout.THUMBNAIL).read_bytes())))


def scanned_squares(result: StoredSlide) -> Box:
    """The squares that the scanner covered. On some slides that is a speck of the canvas."""
    grid, bounds = result.grid, result.summary.slide.get("bounds")
    if not bounds:
        return grid.squares
    box = Box(*(int(edge / step) for edge, step in zip(bounds, grid.step * 2, strict=True)))
    return box.coarser(SQUARE_PX).clipped(grid.squares)


def paint_squares(squares: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGBA overlay in which tissue is outlined and artefacts are filled."""
    zoom = min(_MASK_PX / max(squares.shape), SQUARE_PX)
    size = [max(round(side * zoom), 1) for side in squares.shape[::-1]]
    classes = np.array(Image.fromarray(squares).resize(size, Image.Resampling.NEAREST))
    tissue = np.pad(classes == Square.TISSUE.value, 2, mode="edge")
    interior = tissue[4:, 2:-2] & tissue[:-4, 2:-2] & tissue[2:-2, 4:] & tissue[2:-2, :-4]
    classes[interior & tissue[2:-2, 2:-2]] = 255
    palette = np.zeros((256, 4), np.uint8)
    for square, (_, colour) in SQUARE_KINDS.items():
        palette[square] = (*colour, 255 if square is Square.TISSUE else 170)
    palette[255] = (*SQUARE_KINDS[Square.TISSUE][1], 22)
    return palette.take(classes, axis=0)


def overview_map(result: StoredSlide, column: str | None = None) -> SlideMap:
    """A smoothed map with about as much detail as fits on a page."""
    side_um = max(scanned_squares(result).shape) * SQUARE_PX * result.grid.mpp
    square_um = max(side_um / _MAP_SQUARES, 8)
    return SlideMap(result, column, square_um=square_um, smooth_um=max(1.5 * square_um, 30))


def paint_density(density: SlideMap) -> tuple[NDArray[np.uint8], float]:
    """An RGBA picture of a map with nuclei, and the round value at the top of its scale."""
    values = np.nan_to_num(density.values)
    high = max(float(np.percentile(values[density.nuclei > 0], 98)), 10)
    top = np.ceil(high / round_step(high / 10)) * round_step(high / 10)
    return paint_values(density.values, top), top


def paint_values(values: NDArray[np.float64], top: float) -> NDArray[np.uint8]:
    """An RGBA picture of values from 0 to ``top``, clear where they are NaN."""
    stops = np.linspace(0, top, len(DENSITY_RAMP))
    channels = [np.interp(np.nan_to_num(values), stops, ramp) for ramp in DENSITY_RAMP.T]
    return np.dstack([*channels, 255 * np.isfinite(values)]).astype(np.uint8)


def density_gradient() -> str:
    return f"linear-gradient(to right, {', '.join(map(hex_colour, DENSITY_RAMP))})"


def choose_fields(result: StoredSlide, density: SlideMap) -> list[Box]:
    """Fields from crowded to sparse tissue that do not overlap and hold little glass."""
    grid, (rows, columns) = result.grid, np.nonzero(density.nuclei)
    order = np.argsort(np.nan_to_num(density.values[rows, columns]), kind="stable")
    rows, columns = rows[order], columns[order]
    ranks = np.cumsum(density.nuclei[rows, columns]) / density.nuclei.sum()
    top, left = (
        ((at + 0.5) * side / step - FIELD_PX / 2).clip(0, max(extent - FIELD_PX, 0)).astype(int)
        for at, side, step, extent in zip(
            (rows, columns), density.square_px, grid.step, grid.shape, strict=True
        )
    )
    squares = math.ceil(FIELD_PX * grid.step[0] / density.square_px[0])
    filled = ndimage.uniform_filter(density.analysed_mm2, squares)[rows, columns]
    penalty = 0.5 * (1 - filled / (filled.max() or 1))
    fields, free = [], np.ones(len(ranks), bool)
    for quantile in _FIELD_QUANTILES:
        if free.any():
            best = np.argmin(np.where(free, np.abs(ranks - quantile) + penalty, np.inf))
            y, x = int(top[best]), int(left[best])
            fields.append(Box(y, x, y + FIELD_PX, x + FIELD_PX).clipped(grid.box))
            free &= (np.abs(top - y) >= FIELD_PX) | (np.abs(left - x) >= FIELD_PX)
    return fields


def nuclei_in(result: StoredSlide, frames: Iterable[Frame]) -> pa.Table:
    """The nuclei that may reach into any of the frames, with what pictures show of them."""
    dataset = result.dataset()
    shown = [
        *("nucleus_id", "x_px", "y_px", "geometry", "cell_type", "cell_type_probability"),
        *(name for name in dataset.schema.names if name.endswith(("positive", "_grade"))),
    ]
    near = reduce(or_, (_reaching(result, frame) for frame in frames), pc.scalar(False))
    columns = [name for name in shown if name in dataset.schema.names]
    return dataset.to_table(columns=columns, filter=near, use_threads=False)


def outline_key(result: StoredSlide, nuclei: pa.Table) -> tuple[dict[str, str], NDArray[np.intp]]:
    """The CSS colour of each kind of outline, by its name, and the index of each nucleus's kind.

    The kinds are those of positivity where a marker is scored, and else the cell types.
    """
    flags = [name for name in nuclei.column_names if name.endswith("positive")]
    if flags:
        stains = [stain_title(marker.stain) for marker in markers_in(nuclei.column_names)]
        names = ["Negative", *(stains if len(flags) > 1 else ["Positive"]), "Both"]
        kinds = sum(nuclei[flag].to_numpy().astype(np.intp) << at for at, flag in enumerate(flags))
        return dict(zip(names[: 2 ** len(flags)], POSITIVITY_COLOURS, strict=False)), np.asarray(
            kinds
        )
    if types := result.summary.cell_types:
        key = {name: hex_colour(rgb) for name, rgb in type_colours(types).items()}
        return key, pc.index_in(nuclei["cell_type"], pa.array(types)).to_numpy()
    return {"Nucleus": OUTLINE_COLOUR}, np.zeros(len(nuclei), np.intp)


def outlines_in(
    result: StoredSlide, nuclei: pa.Table, frame: Frame
) -> list[tuple[str, NDArray[np.object_]]]:
    """The outlines of the nuclei that may reach into a frame, by their colour in `outline_key`."""
    nuclei = nuclei.filter(_reaching(result, frame))
    outlines = shapely.from_wkb(nuclei["geometry"].to_pylist())
    key, kinds = outline_key(result, nuclei)
    return [(colour, outlines[kinds == kind]) for kind, colour in enumerate(key.values())]


def _reaching(result: StoredSlide, frame: Frame) -> pc.Expression:
    margin = result.summary.settings["measure"]["max_radius_um"] / result.grid.level_0_um.min()
    x, y, width, height = frame
    return centroid_filter((x - margin, y - margin, x + width + margin, y + height + margin))


def artefacts_in(result: StoredSlide, box: Box, squares: NDArray[np.uint8]) -> NDArray[np.object_]:
    """A square for each artefact square under a box of analysed pixels."""
    part = box.coarser(SQUARE_PX)
    corners = np.argwhere(squares[part.slices] > Square.TISSUE) + part[:2]
    (top, left), (bottom, right) = (
        ((corners + offset) * np.multiply(result.grid.step, SQUARE_PX)).T for offset in (0, 1)
    )
    return shapely.box(left, top, right, bottom)


def regions_in(result: StoredSlide, frame: Frame) -> NDArray[np.object_]:
    """The drawn regions, cut off well outside a frame."""
    drawn = [region.geometry for region in result.regions.regions] if result.regions else []
    x, y, width, height = frame
    return shapely.clip_by_rect(drawn, x - width, y - height, x + 2 * width, y + 2 * height)


def svg_path(polygons: ArrayLike) -> str:
    """Path data for the rings of some polygons."""
    rings = shapely.get_rings(shapely.get_parts(polygons))
    text = "".join(shapely.to_wkt(rings, rounding_precision=1))
    return text.replace("LINEARRING (", "M").replace(")", "z").replace(", ", " ")
