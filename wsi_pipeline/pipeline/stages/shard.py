"""The analysis of one shard: its mask, its stain depths and its nuclei.

A shard is read once, with its halo, and then worked through in overlapping tiles. Every step has
bounded reach and every nucleus one owner, so no result depends on where the cuts fall.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.windows import grow
from wsi_pipeline.nuclei.detector import Findings, FittedDetector, Scanner, Tile
from wsi_pipeline.pipeline.search import Search
from wsi_pipeline.pipeline.stages.fit import Fit, halo_px
from wsi_pipeline.pipeline.stages.found import max_radius_px
from wsi_pipeline.pipeline.stages.identity import ID_PX, identify
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import DEPTH_SCALE, STORED_SCALE, unmix_fixed
from wsi_pipeline.store.detections import Detections, join
from wsi_pipeline.tissue.classes import UNSCANNED, Square
from wsi_pipeline.tissue.mask import classify_squares

_DEPTHS_PER_STEP = DEPTH_SCALE // STORED_SCALE
_BAND_PX = 4 * SQUARE_PX
"""Depths are unmixed in bands of this height, which stay in the processor's cache."""


class Detected(NamedTuple):
    """What was found in one shard, or in a quarter of one."""

    box: Box
    mask: NDArray[np.uint8]
    depths: NDArray[np.uint8]
    """(stains, rows, columns), as they are stored; 0 on glass far from tissue."""
    nuclei: Detections
    """The nuclei that are centred in the box, by id."""


class _Window(NamedTuple):
    """What was read for a shard."""

    box: Box
    rgb: NDArray[np.uint8]
    stains: StainModel
    tissue: NDArray[np.bool_]
    """The squares on which a nucleus may be centred."""
    covered: NDArray[np.bool_]
    """The squares that such a nucleus may reach."""

    def squares(self, box: Box) -> tuple[slice, slice]:
        """Where a box lies in the maps of squares."""
        return box.coarser(SQUARE_PX).relative_to(self.box.coarser(SQUARE_PX)).slices

    def covered_part(self, box: Box) -> Box:
        return _bounds(self.covered[self.squares(box)], box)

    def tile(self, box: Box, needed: Box | None = None) -> Tile:
        rgb = np.ascontiguousarray(self.rgb[box.relative_to(self.box).slices])
        return Tile(rgb, unmix_fixed(rgb, self.stains), box[:2], needed and needed.relative_to(box))


def detect_shard(shard: Box, task: Task, fit: Fit, search: Search) -> Detected:
    """Analyse one of the search's shards."""
    model, detector, halo = fit.model, fit.detector, halo_px(task, fit)
    assert detector is not None
    radius = max_radius_px(task.settings, model.grid)
    radius_squares = -(-radius // SQUARE_PX)
    searched = _bounds(search.squares(shard, model), shard)
    margin = max(halo, radius_squares * SQUARE_PX + model.tissue.reach_px)
    alignment = detector.alignment_px if isinstance(detector, Scanner) else SQUARE_PX
    box = searched.grown(margin).aligned(alignment).clipped(model.grid.box)
    wanted = model.shortlist.wanted(box.coarser(SQUARE_PX))
    pixels = task.view.read(box, wanted=wanted, fill=model.tissue.glass)
    in_search = search.squares(box, model)
    mask = classify_squares(pixels, model.tissue) * in_search
    covered = grow((mask != Square.GLASS) & (mask != Square.DAMAGED), radius_squares) & in_search
    window = _Window(box, pixels.rgb, model.stains, mask == Square.TISSUE, covered)

    def owned(found: Findings, core: Box) -> Detections:
        tissue = window.tissue[window.squares(found.box)]
        return identify(found, core, tissue, model.grid, max_radius_px=radius)

    # A scanner's own arrays take room, and smaller tiles cost it little.
    tile_px = task.settings.execution.tile_px * (2 / 3 if isinstance(detector, Scanner) else 1)
    tiles = searched.relative_to(shard).tiles(math.ceil(tile_px / SQUARE_PX) * SQUARE_PX)
    cores = [window.covered_part(tile.moved(shard.top, shard.left)) for tile in tiles]
    cores = [core for core in cores if core.area]
    nuclei = join(list(map(owned, _find(detector, window, cores, halo), cores))).by_id()

    mask[pixels.missing & ~pixels.damaged] = UNSCANNED
    own_mask = np.zeros(shard.coarser(SQUARE_PX).shape, np.uint8)
    own_mask[searched.relative_to(shard).coarser(SQUARE_PX).slices] = mask[window.squares(searched)]
    return Detected(shard, own_mask, _stored_depths(shard, searched, window), nuclei)


def _bounds(marked: NDArray[np.bool_], box: Box) -> Box:
    """The pixels of a box that span its marked squares."""
    return box.coarser(SQUARE_PX).around(marked).finer(SQUARE_PX).clipped(box)


def _find(
    detector: FittedDetector, window: _Window, cores: Sequence[Box], halo: int
) -> Iterator[Findings]:
    """For each core in turn, at least the nuclei that are centred in it."""
    if isinstance(detector, Scanner):
        boxes, wanted = [core.grown(ID_PX) for core in cores], np.zeros_like(window.tissue)
        for box in boxes:
            wanted[window.squares(box.clipped(window.box))] = True
        return detector.scan(window.rgb, window.box, wanted & window.tissue, boxes, window.stains)

    def label(core: Box) -> Findings:
        box, needed = core.grown(halo).clipped(window.box), core.grown(halo - detector.reach_px)
        return Findings(box, _label(detector, window.tile(box, needed)))

    return map(label, cores)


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


def _stored_depths(shard: Box, searched: Box, window: _Window) -> NDArray[np.uint8]:
    depths = np.zeros((len(window.stains.names), *shard.shape), np.uint8)
    for top in range(searched.top, searched.bottom, _BAND_PX):
        band = searched._replace(top=top, bottom=min(top + _BAND_PX, searched.bottom))
        if (band := window.covered_part(band)).area:
            covered = np.ascontiguousarray(window.covered[window.squares(band)])
            for plane, target in zip(window.tile(band).depths, depths, strict=True):
                _paste_depths(plane, covered, SQUARE_PX, target, band.relative_to(shard)[:2])
    return depths


@kernel
def _paste_depths(
    depths: NDArray[np.uint16],
    covered: NDArray[np.bool_],
    square_px: int,
    out: NDArray[np.uint8],
    corner: tuple[int, ...],
) -> None:
    """Round to the stored steps, and leave 0 outside the covered squares."""
    ceiling = np.empty(depths.shape[1], np.uint16)
    for row in range(len(depths)):
        if row % square_px == 0:
            for i in range(len(ceiling)):
                ceiling[i] = 255 * _DEPTHS_PER_STEP * covered[row // square_px, i // square_px]
        line, target = depths[row], out[corner[0] + row, corner[1] :]
        for i in range(len(line)):
            rounded = np.uint16(min(line[i], ceiling[i]) + _DEPTHS_PER_STEP // 2)
            target[i] = rounded // np.uint16(_DEPTHS_PER_STEP)
