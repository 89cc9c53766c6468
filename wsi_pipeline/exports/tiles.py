"""A row for each square of tissue, for multiple-instance models and maps."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.exports.rows import TILE_ID, Labelled, Rows, label_words
from wsi_pipeline.exports.selection import BATCH_ROWS, Selection, analysed_box
from wsi_pipeline.exports.tile_measures import TileMeasures
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.spatial.lattice import Lattice, analysed_squares
from wsi_pipeline.spatial.names import TISSUES
from wsi_pipeline.spatial.tiles import Tiling
from wsi_pipeline.spatial.tissues import SQUARE_UM
from wsi_pipeline.store.result import StoredSlide

SIDES_UM = 8, 100_000
_BAND_TILES, _BAND_UM = 40_000, 4000
"""Tiles are made in bands of at most about this size, so memory does not grow with the slide."""
_PLACE = dict.fromkeys(("x_px", "y_px", "width_px", "height_px"), pa.int64())
_PLACE |= dict.fromkeys(("x_um", "y_um"), pa.float64())
_AREAS = {"analysed_mm2": "x_px", "tumour_mm2": "zone"}
_AREAS |= {f"{name}_mm2": "tissue_type" for name in TISSUES}
"""Each column of area, and the column that a slide's nuclei must have for it."""

Masks = dict[str, NDArray[np.bool_]]
"""The squares of the tissue mask that each column of area counts."""


def tile_rows(slides: Sequence[Labelled], side_um: float) -> Rows:
    """The tiles of some slides. What a slide lacks is missing in its rows.

    A tile that two cores of a microarray share has a row for each.
    """
    if not SIDES_UM[0] <= side_um <= SIDES_UM[1]:
        raise UsageError(
            f"--tiles is {side_um:g}. Give a square's side in µm, from {SIDES_UM[0]} to "
            f"{SIDES_UM[1]:,}."
        )
    stored, measured = set[str](), dict[str, pa.DataType]()
    for slide in slides:
        measures = TileMeasures(slide.selection.result)
        stored.update(measures.stored)
        measured |= measures.types()
    areas = {name: pa.float64() for name, needed in _AREAS.items() if needed in stored}
    words = label_words(slides, taken=[TILE_ID, *_PLACE, *areas, *measured, "core"])
    if cores := [core for slide in slides for core in slide.core_labels]:
        words["core"] = list(dict.fromkeys(cores))
    schema = pa.schema(dict.fromkeys([TILE_ID, *words], pa.string()) | _PLACE | areas | measured)

    def batches(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        for slide in slides:
            measures = TileMeasures(slide.selection.result)
            for labels, selection, masks in _pieces(slide):
                for values in _tiles(selection, masks, measures, side_um):
                    yield from _labelled(values, labels, wanted).to_batches(BATCH_ROWS)

    return Rows(schema, words, batches)


def _pieces(slide: Labelled) -> Iterator[tuple[Mapping[str, str], Selection, Masks]]:
    """The slide as a whole, or each of its chosen cores."""
    selection, result = slide.selection, slide.selection.result
    masks = _within(_masks(result), selection, selection.regions)
    if selection.cores is None:
        yield {**slide.labels, "core": ""}, selection, masks
    for core, _, _ in result.cores:
        if core.core in slide.core_labels:
            outline = shapely.Polygon(core.outline)
            own = selection._replace(
                pixels=analysed_box(result.grid, outline.bounds), cores=[core.core]
            )
            labels = {**slide.core_labels[core.core], "core": core.core}
            yield labels, own, _within(masks, own, Regions([Region("", "", outline)]))


def _masks(result: StoredSlide) -> Masks:
    analysed = analysed_squares(result.mask(), result.regions, result.grid)
    coarse = {}
    if (found := result.tumour_map()) is not None:
        if found.zones.any():
            coarse["tumour"] = (found.zones == 1) | (found.zones == 2)
        if found.tissues.any():
            coarse |= {name: found.tissues == value for value, name in enumerate(TISSUES, 1)}
    factor = Lattice.of(result.grid, SQUARE_UM).factor
    return {"analysed_mm2": analysed} | {
        f"{name}_mm2": analysed
        & own.repeat(factor, 0).repeat(factor, 1)[result.grid.squares.slices]
        for name, own in coarse.items()
    }


def _within(masks: Masks, selection: Selection, regions: Regions | None) -> Masks:
    """The masks, less the squares whose centre is outside the regions or the selection."""
    if regions is None:
        return masks
    window = selection.pixels.coarser(SQUARE_PX)
    places = np.argwhere(masks["analysed_mm2"][window.slices]) + window[:2]
    y, x = ((places + 0.5) * SQUARE_PX * selection.result.grid.step).T
    inside = tuple(places[regions.assign(x, y) >= 0].T)
    kept = {name: np.zeros(own.shape, bool) for name, own in masks.items()}
    for name, own in kept.items():
        own[inside] = masks[name][inside]
    return kept


def _tiles(
    selection: Selection, masks: Masks, measures: TileMeasures, side_um: float
) -> Iterator[dict[str, NDArray]]:
    """The columns of each band's tiles, without those that hold neither tissue nor a nucleus."""
    tiling = Tiling.of(selection.result.grid, side_um)
    whole, size = tiling.covering(selection.pixels), np.array([tiling.width_px, tiling.height_px])
    limits = np.array((0, 0, np.inf, np.inf) if selection.box is None else selection.box, float)
    rows = min(_BAND_TILES // whole.shape[1], int(_BAND_UM / side_um)) + 1
    for top in range(whole.top, whole.bottom, rows):
        band = whole._replace(top=top, bottom=min(top + rows, whole.bottom))
        bounds = tiling.bounds_px(band)
        box = (*np.maximum(bounds[:2], limits[:2]), *np.minimum(bounds[2:], limits[2:]))
        values = {name: tiling.areas_mm2(own, band, limits) for name, own in masks.items()}
        values |= measures.of(selection._replace(box=box).batches(measures.read), tiling, band)

        kept = np.flatnonzero((values["analysed_mm2"] > 0) | (values["nuclei"] > 0))
        corners = np.column_stack(np.divmod(kept, band.shape[1])[::-1]) * size + bounds[:2]
        centres_um = (corners + size / 2) * tiling.grid.level_0_um[::-1]
        place = (*corners.T, *np.broadcast_to(size, corners.shape).T, *centres_um.T)
        yield {name: own[kept] for name, own in values.items()} | dict(
            zip(_PLACE, place, strict=True)
        )


def _labelled(values: dict[str, NDArray], labels: Mapping[str, str], schema: pa.Schema) -> pa.Table:
    start = ":".join(filter(None, (labels["slide_id"], labels["core"])))
    ids = [f"{start}:{x}_{y}" for x, y in zip(values["x_px"], values["y_px"], strict=True)]

    def column(field: pa.Field) -> pa.Array:
        if field.name in (*values, TILE_ID):
            return pa.array(values.get(field.name, ids), field.type, from_pandas=True)
        label = labels.get(field.name) if field.type == pa.string() else None
        return pa.repeat(pa.scalar(label or None, field.type), len(ids))

    return pa.table(list(map(column, schema)), schema)
