"""Detect: the mask, the stain depths and the nuclei of each shard. Later stages need no slide.

A shard is read once, with its halo, and then worked through in overlapping tiles. Every step has
bounded reach and every nucleus one owner, so no result depends on where the cuts fall.
"""

import heapq
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import Held
from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.windows import grow
from wsi_pipeline.nuclei.detector import Findings, FittedDetector, Scanner, Tile
from wsi_pipeline.pipeline.search import Search, write_search
from wsi_pipeline.pipeline.stages import fit as fit_stage
from wsi_pipeline.pipeline.stages.fit import Fit, halo_px
from wsi_pipeline.pipeline.stages.found import max_radius_px, rim_px
from wsi_pipeline.pipeline.stages.identity import ID_PX, check_ids_fit, identify
from wsi_pipeline.pipeline.stages.images import finish_pyramid
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.stain.unmix import DEPTH_SCALE, STORED_SCALE, unmix_fixed
from wsi_pipeline.store.detections import Detections, DetectionStore, join
from wsi_pipeline.store.ome_zarr.images import ImageWriter
from wsi_pipeline.store.stages import FIT
from wsi_pipeline.tissue.classes import UNSCANNED, Square
from wsi_pipeline.tissue.mask import classify_squares

_DEPTHS_PER_STEP = DEPTH_SCALE // STORED_SCALE
_COST_OF_QUARTERS = 1.25
"""Four quarters take this much longer than their shard, since each has its margins."""
_FEW_SQUARES = (1024 // SQUARE_PX) ** 2
"""A shard with no more to search than this is never cut, since its margins would cost too much."""


class Detected(NamedTuple):
    """What was found in one shard, or in a quarter of one."""

    box: Box
    mask: NDArray[np.uint8]
    depths: NDArray[np.uint8]
    """(stains, rows, columns), as they are stored; 0 on glass far from tissue."""
    nuclei: Detections
    """The nuclei that are centred in the box, by id."""


def run(work: Work) -> None:
    """Detect every shard that has something to search, and store its depths and its nuclei."""
    if not work.does(FIT):
        fit_stage.run(work)
    task, model = work.task, work.model
    check_ids_fit(model.grid, task.source)
    search = Search.of(model, task.regions, task.settings, task.tma)
    write_search(work.staged, search)
    images, shards = work.depths, work.found.shards
    images.create_depths(list(zip(model.stains.names, model.stains.vectors, strict=True)))
    shared = work.fit, work.hold(search)
    late = late_shards(search.sizes(model), int(work.workers.threads))

    def start_quarters(shard: Box) -> list[Held[Detected]]:
        if shard not in late or work.detections.has(shard):
            return []
        quarters = shard.tiles(search.shard_px // 2)
        return [
            work.workers.start(detect_shard, quarter, work.held_task, *shared)
            for quarter in quarters
            if search.squares(quarter, model).any()
        ]

    work.map(_store_detections, shards, *shared, images, work.detections, own=start_quarters)
    work.meanwhile.append(partial(finish_pyramid, work, images, ["depths"], shards))


def late_shards(sizes: Mapping[Box, int], threads: int) -> set[Box]:
    """The shards that would keep other threads waiting, and are better detected in quarters.

    They are found by dealing out the shards, the largest first, each to the least loaded thread.
    """
    loads, late = [0] * max(threads, 1), set()
    share = _COST_OF_QUARTERS * sum(sizes.values()) / len(loads)
    for shard in sorted(sizes, key=lambda shard: -sizes[shard]):
        load = loads[0] + sizes[shard]
        heapq.heapreplace(loads, load)
        if load > share and sizes[shard] > _FEW_SQUARES:
            late.add(shard)
    return late


def _store_detections(
    shard: Box,
    task: Task,
    fit: Fit,
    search: Search,
    images: ImageWriter,
    store: DetectionStore,
    *quarters: Detected,
) -> None:
    """Store a shard, from its quarters or else detected here, unless that was done before."""
    if not store.has(shard):
        whole = _joined(shard, quarters) if quarters else detect_shard(shard, task, fit, search)
        images.write_shard("depths", shard, whole.depths)
        store.write(shard, whole.nuclei, whole.mask, rim_px(task.settings, fit.model.grid))


def _joined(shard: Box, quarters: Sequence[Detected]) -> Detected:
    mask = np.zeros(shard.coarser(SQUARE_PX).shape, np.uint8)
    depths = np.zeros((len(quarters[0].depths), *shard.shape), np.uint8)
    for quarter in quarters:
        own = quarter.box.relative_to(shard)
        mask[own.coarser(SQUARE_PX).slices], depths[:, *own.slices] = quarter.mask, quarter.depths
    return Detected(shard, mask, depths, join([quarter.nuclei for quarter in quarters]).by_id())


def detect_shard(shard: Box, task: Task, fit: Fit, search: Search) -> Detected:
    """Analyse one of the search's shards."""
    model, detector, halo = fit.model, fit.detector, halo_px(task, fit)
    assert detector is not None
    radius = max_radius_px(task.settings, model.grid)
    radius_squares = -(-radius // SQUARE_PX)
    searched = _bounds(search.squares(shard, model), shard)
    margin = max(halo, radius_squares * SQUARE_PX + model.tissue.reach_px)
    alignment = detector.alignment_px if isinstance(detector, Scanner) else SQUARE_PX
    window = searched.grown(margin).aligned(alignment).clipped(model.grid.box)
    wanted = model.shortlist.wanted(window.coarser(SQUARE_PX))
    pixels = task.view.read(window, wanted=wanted, fill=model.tissue.glass)
    in_search = search.squares(window, model)
    mask = classify_squares(pixels, model.tissue) * in_search
    tissue = mask == Square.TISSUE
    covered = grow((mask != Square.GLASS) & (mask != Square.DAMAGED), radius_squares) & in_search

    def squares_of(box: Box, within: Box = window) -> tuple[slice, slice]:
        return box.coarser(SQUARE_PX).relative_to(within.coarser(SQUARE_PX)).slices

    tile_px, find = task.settings.execution.tile_px // SQUARE_PX * SQUARE_PX, None
    if isinstance(detector, Scanner):
        own = np.zeros_like(tissue)
        own[squares_of(searched.grown(ID_PX).clipped(window))] = True
        find = detector.scan(
            pixels.rgb, window, tissue & own, model.stains, piece_px=tile_px * 9 // 16
        )
        # Its maps take room, and smaller tiles cost it little.
        tile_px = -(-tile_px * 2 // (3 * SQUARE_PX)) * SQUARE_PX

    depths, parts = np.zeros((len(model.stains.names), *shard.shape), np.uint8), []
    for part in searched.relative_to(shard).tiles(tile_px):
        piece = part.moved(shard.top, shard.left)
        core = _bounds(covered[squares_of(piece)], piece)
        if not core.area:
            continue
        box = core if find else core.grown(halo).clipped(window)
        rgb = np.ascontiguousarray(pixels.rgb[box.relative_to(window).slices])
        needed = core.grown(halo - detector.reach_px).relative_to(box)
        tile = Tile(rgb, unmix_fixed(rgb, model.stains), box[:2], needed)
        found = find(core.grown(ID_PX)) if find else Findings(box, _label(detector, tile))
        on_tissue = tissue[squares_of(found.box)]
        parts.append(identify(found, core, on_tissue, model.grid, max_radius_px=radius))
        source, target = core.relative_to(box), core.relative_to(shard)
        _store_depths(tile.depths, source, covered[squares_of(core)], depths, target[:2])

    mask[pixels.missing & ~pixels.damaged] = UNSCANNED
    own_mask = np.zeros(shard.coarser(SQUARE_PX).shape, np.uint8)
    own_mask[squares_of(searched, shard)] = mask[squares_of(searched)]
    return Detected(shard, own_mask, depths, join(parts).by_id())


def _bounds(marked: NDArray[np.bool_], box: Box) -> Box:
    """The pixels of a box that span its marked squares."""
    return box.coarser(SQUARE_PX).around(marked).finer(SQUARE_PX).clipped(box)


def _label(detector: FittedDetector, tile: Tile) -> NDArray[np.int32]:
    """Compiled code indexes by label without bounds checks, and a detector may be a user's."""
    labels, box = detector.label(tile), Box.of_shape(tile.rgb.shape)
    if labels.shape == box.shape and labels.dtype.kind in "iu":
        plain = np.require(labels, np.int32, ["C", "W"])
        if plain.view(np.uint32).max() <= box.area:
            return plain
    raise UsageError(
        f"The detector gave {labels.dtype} labels of shape {labels.shape} for a tile of "
        f"{box.shape}. Return integers of the tile's shape, numbered from 1, with 0 for background."
    )


def _store_depths(
    depths: NDArray[np.uint16],
    source: Box,
    covered: NDArray[np.bool_],
    out: NDArray[np.uint8],
    corner: tuple[int, ...],
) -> None:
    for plane, target in zip(depths, out, strict=True):
        _paste_depths(
            plane, np.ascontiguousarray(covered), SQUARE_PX, tuple(source), target, corner
        )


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
