"""The tile pass: the depths, labels and nuclei of one shard.

A shard is read once, with its halo, and then worked through in overlapping tiles. Every step has
bounded reach and every nucleus one owner, so no result depends on where the cuts fall.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.measure.rows import measure_reach_px
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.stages.fit import SlideModel
from wsi_pipeline.pipeline.stages.identity import (
    ID_PX,
    check_ids_fit,
    identify,
    max_radius_px,
    table_schema,
)
from wsi_pipeline.stain.unmix import DEPTH_SCALE, unmix_fixed
from wsi_pipeline.store.layout import DEPTH_STEP_OD
from wsi_pipeline.tissue.mask import Square, classify_squares

SEARCH_BLOCK_PX = 256
"""With drawn regions, squares of this side are searched or skipped whole."""

_DEPTHS_PER_STEP = round(DEPTH_SCALE * DEPTH_STEP_OD)


class ShardResult(NamedTuple):
    squares: NDArray[np.uint8]
    depths: NDArray[np.uint8]
    """(stains, rows, columns), in steps of ``DEPTH_STEP_OD``; 0 on glass far from tissue."""
    labels: NDArray[np.uint32]
    nuclei: pa.Table
    """The nuclei centred in the shard, by id."""


def halo_px(job: Job, model: SlideModel) -> int:
    """How far beyond a tile its pixels matter: to the ring of a nucleus centred on its edge."""
    ring = measure_reach_px(job.settings.measure, job.view.grid.pixel_um)
    return max_radius_px(job) + max(ring, ID_PX) + model.detector.reach_px


def plan_shards(job: Job, model: SlideModel) -> list[Box]:
    """The shards with something to search, the fullest first so that workers end together."""
    check_ids_fit(job)
    shards = job.view.grid.box.tiles(job.settings.execution.shard_px)
    work = {shard: np.count_nonzero(_searched(shard, job, model)) for shard in shards}
    return sorted((shard for shard in work if work[shard]), key=lambda shard: -work[shard])


def analyse_shard(shard: Box, job: Job, model: SlideModel) -> ShardResult:
    """Analyse one of ``plan_shards``."""
    grid, halo = job.view.grid, halo_px(job, model)
    radius_squares = -(-max_radius_px(job) // SQUARE_PX)
    margin = max(halo, radius_squares * SQUARE_PX + model.tissue.reach_px)
    searched = _bounds(_searched(shard, job, model), shard).clipped(shard)
    window = _whole_squares(searched.grown(margin)).clipped(grid.box)
    wanted = model.survey.wanted(window.coarser(SQUARE_PX))
    pixels = job.view.read(window, wanted=wanted, fill=model.tissue.glass)
    in_search = _searched(window, job, model)
    squares = classify_squares(pixels, model.tissue) * in_search
    filled = (squares != Square.GLASS) & (squares != Square.DAMAGED)
    covered = ndimage.maximum_filter(filled, 2 * radius_squares + 1, mode="constant") & in_search

    def squares_of(box: Box, within: Box = window) -> tuple[slice, slice]:
        return box.coarser(SQUARE_PX).relative_to(within.coarser(SQUARE_PX)).slices

    own_squares = np.zeros(shard.coarser(SQUARE_PX).shape, np.uint8)
    own_squares[squares_of(searched, shard)] = squares[squares_of(searched)]
    depths = np.zeros((len(model.stains.names), *shard.shape), np.uint8)
    labels = np.zeros(shard.shape, np.uint32)
    tables = []
    for piece in searched.tiles(job.settings.execution.tile_px // SQUARE_PX * SQUARE_PX):
        core = _bounds(covered[squares_of(piece)], piece).clipped(piece)
        if not core.area:
            continue
        box = core.grown(halo).clipped(window)
        needed = core.grown(halo - model.detector.reach_px)
        rgb = np.ascontiguousarray(pixels.rgb[box.relative_to(window).slices])
        tile = Tile(rgb, unmix_fixed(rgb, model.stains), box[:2], needed.relative_to(box))
        found = _checked_labels(model.detector.label(tile), box)
        ids, rows = identify(job, model.stains, tile, found, squares[squares_of(box)], core)
        tables.append(rows)
        source, target = core.relative_to(box), core.relative_to(shard)
        _paste_ids(found, ids, tuple(source), labels, target[:2])
        mask = np.ascontiguousarray(covered[squares_of(core)])
        for plane, out in zip(tile.depths, depths, strict=True):
            _paste_depths(plane, mask, SQUARE_PX, tuple(source), out, target[:2])
    nuclei = pa.concat_tables(tables or [table_schema(job, model.stains).empty_table()])
    return ShardResult(own_squares, depths, labels, nuclei.sort_by("nucleus_id"))


def _searched(box: Box, job: Job, model: SlideModel) -> NDArray[np.bool_]:
    """The squares of a box that may hold tissue and lie in or near the drawn regions, if any."""
    square_box = box.coarser(SQUARE_PX)
    searched = model.survey.wanted(square_box)
    if job.regions is not None and searched.any():
        grid = job.view.grid
        margin = max(max_radius_px(job), round(job.settings.tissue.max_hole_um / grid.mpp))
        blocks = box.coarser(SEARCH_BLOCK_PX).finer(SEARCH_BLOCK_PX)
        if not job.regions.touches(grid, blocks.grown(margin)):
            return np.zeros_like(searched)
        for block in blocks.tiles(SEARCH_BLOCK_PX):
            if not job.regions.touches(grid, block.grown(margin)):
                searched[
                    block.coarser(SQUARE_PX).clipped(square_box).relative_to(square_box).slices
                ] = 0
    return searched


def _whole_squares(box: Box) -> Box:
    return box.coarser(SQUARE_PX).finer(SQUARE_PX)


def _bounds(marked: NDArray[np.bool_], box: Box) -> Box:
    """The pixels that span the marked squares of a box."""
    rows, columns = (np.flatnonzero(marked.any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return Box(box.top, box.left, box.top, box.left)
    span = Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).finer(SQUARE_PX)
    return span.relative_to(Box(-box.top, -box.left, 0, 0))


def _checked_labels(labels: NDArray[np.integer], box: Box) -> NDArray[np.int32]:
    """Compiled code indexes by label without bounds checks, and a detector may be a user's."""
    if labels.shape == box.shape and labels.dtype.kind in "iu":
        plain = np.require(labels, np.int32, ["C", "W"])
        if plain.view(np.uint32).max() <= box.area:
            return plain
    raise UsageError(
        f"The detector gave {labels.dtype} labels of shape {labels.shape} for a tile of "
        f"{box.shape}. Return integers of the tile's shape, numbered from 1, with 0 for background."
    )


@kernel
def _paste_ids(
    labels: NDArray[np.int32],
    ids: NDArray[np.uint32],
    source: tuple[int, ...],
    out: NDArray[np.uint32],
    corner: tuple[int, ...],
) -> None:
    top, left, bottom, right = source
    for row in range(bottom - top):
        line, target = labels[top + row, left:right], out[corner[0] + row, corner[1] :]
        for i in range(len(line)):
            target[i] = ids[np.uint32(line[i])]


@kernel
def _paste_depths(
    depths: NDArray[np.uint16],
    covered: NDArray[np.bool_],
    square_px: int,
    source: tuple[int, ...],
    out: NDArray[np.uint8],
    corner: tuple[int, ...],
) -> None:
    """Round to the stored steps, and leave 0 outside the covered cells."""
    top, left, bottom, right = source
    ceiling = np.empty(right - left, np.uint16)
    for row in range(bottom - top):
        if row % square_px == 0:
            for i in range(len(ceiling)):
                ceiling[i] = 255 * _DEPTHS_PER_STEP * covered[row // square_px, i // square_px]
        line, target = depths[top + row, left:right], out[corner[0] + row, corner[1] :]
        for i in range(len(line)):
            rounded = np.uint16(min(line[i], ceiling[i]) + _DEPTHS_PER_STEP // 2)
            target[i] = rounded // np.uint16(_DEPTHS_PER_STEP)
