"""From a tile to hypotheses with outlines and features, ready to be judged."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.channels import UNIT, Channels, fit_channels, pick_pixels
from wsi_pipeline.nuclei.sgms.contest import RAYS, Spans, group_spans, outline_spans
from wsi_pipeline.nuclei.sgms.evidence import (
    Features,
    density_table,
    find_ellipses,
    measure_features,
    soft_log,
    spread,
)
from wsi_pipeline.nuclei.sgms.hypotheses import FINE, Hypotheses, find_hypotheses, relief_reach_px
from wsi_pipeline.nuclei.sgms.mean_shift import find_guides, mean_shift
from wsi_pipeline.nuclei.sgms.outline_fit import (
    LANES,
    Floats,
    Search,
    ellipse_outlines,
    fit_outlines,
    packed_bands,
)
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.nuclei.sgms.threshold import otsu
from wsi_pipeline.nuclei.sgms.yardstick import Yardstick
from wsi_pipeline.nuclei.watershed import Groups
from wsi_pipeline.stain.model import StainModel

ROUGH = Search(rays=16, inner=0.65, outer=1.8, stiffness=0.02, tolerance=0.09, saturation=6)
EXACT = Search(rays=RAYS, inner=0.7, outer=1.35, stiffness=0.09, tolerance=0.22, saturation=6)
_MIN_PROMISE = 1.0
"""About a third of the rough outlines fall short of this, and next to none that would have won."""
_GROWTH_UM = 0.04
"""Smoothing draws an outline about this far inside the nucleus's edge."""
_SURROUND_UM = 3.0
_GUIDE_PIXELS = 20_000
_BLOCK_PX = 32


class Candidates(NamedTuple):
    """Hypotheses, block by block, with what was measured of them."""

    hypotheses: Hypotheses
    features: Features
    outlines: Floats
    """The outlines, of shape (hypotheses, 2, rays)."""
    groups: Groups
    """The basins of the fine watershed, and their mergers."""

    @property
    def shape(self) -> tuple[int, int]:
        """The tile's, which is the signal's without its border."""
        rows, columns = self.groups.basins.shape
        return rows - 2, columns - 2

    @property
    def is_basin(self) -> NDArray[np.bool_]:
        found = self.hypotheses
        return (found.sources == FINE) & (found.groups <= len(self.groups.peaks))

    @property
    def is_isolated(self) -> NDArray[np.bool_]:
        """True for the whole of a piece of the mask."""
        is_fine = self.hypotheses.sources == FINE
        return is_fine & (self.groups.parents[self.hypotheses.groups * is_fine] == 0)


class Finder(Record):
    """The steps before the refinement, with what they need to know of the slide."""

    settings: DetectionSettings
    mpp: float
    glass: tuple[float, float, float]
    yardstick: Yardstick | None
    """The local scale of depth. None on RGB, where the paper's one threshold serves."""
    channels: Channels
    guides: tuple[tuple[int, ...], ...]
    threshold: float = 0.0
    """Otsu's, on the filtered first channel."""

    @property
    def radius_px(self) -> int:
        """No part of a hypothesis lies farther than this from its anchor, in rows or columns."""
        return math.ceil(self.settings.max_length_um / 2 / self.mpp)

    @property
    def reach_px(self) -> int:
        """How far beyond that the pixels decide a candidate."""
        return relief_reach_px(self.settings, self.mpp) + self.settings.iterations + 1

    def shift(self, planes: NDArray[np.int16]) -> NDArray[np.int16]:
        """The first channel, filtered."""
        return mean_shift(
            planes,
            np.array(self.guides),
            bandwidth=self.settings.bandwidth * UNIT,
            guide_weight=self.settings.guide_weight,
            iterations=self.settings.iterations,
        )

    def find(self, tile: Tile) -> Candidates:
        """The candidates of a tile that is `evened`."""
        settings, planes = self.settings, self.channels.of(tile)
        raw, signal = planes[0].copy(), self.shift(planes)
        del planes
        origin = (tile.origin[0] - 1, tile.origin[1] - 1)
        threshold = settings.threshold_share * self.threshold
        found, groups = find_hypotheses(signal, threshold, settings, mpp=self.mpp, origin=origin)
        order = _block_order(found.anchors, origin, signal.shape)
        if tile.needed is not None:
            order = order[self._is_within_reach(found, tile.needed)[order]]
        found = found.take(order)
        if settings.fit_outlines:
            found = self._rough_fit(found, signal)
        return Candidates(found, *self._measure(found, raw, tile.rgb), groups)

    def spans(self, candidates: Candidates, chosen: NDArray[np.intp]) -> Spans:
        """The pixels of some candidates, in the tile."""
        found = candidates.hypotheses.take(chosen)
        if not self.settings.fit_outlines:
            return group_spans(candidates.groups, found.groups)
        outlines = candidates.outlines.take(chosen, axis=0)
        frames = _frames(found.anchors - 1, np.array(candidates.shape), self.radius_px)
        return outline_spans(outlines, frames.T.copy(), growth_px=_GROWTH_UM / self.mpp)

    def _is_within_reach(self, found: Hypotheses, box: tuple[int, ...]) -> NDArray[np.bool_]:
        """True for the hypotheses that can overlap one with a pixel in the box."""
        low, high = np.reshape(box, (2, 2, 1))
        anchors, margin = found.anchors - 1, 3 * self.radius_px
        return ((anchors >= low - margin) & (anchors < high + margin)).all(axis=0)

    def _batched_frames(self, found: Hypotheses, shape: tuple[int, ...]) -> NDArray[np.int32]:
        radius = self.radius_px + math.ceil(_SURROUND_UM / self.mpp)
        return _batched(_frames(found.anchors, np.array(shape), radius))

    def _rough_fit(self, found: Hypotheses, signal: NDArray[np.int16]) -> Hypotheses:
        """Move the ellipses to edges of the filtered signal, and drop those that find none."""
        frames, ellipses = self._batched_frames(found, signal.shape), _batched(found.ellipses)
        areas, edges = np.empty_like(ellipses[:, 0]), np.empty_like(ellipses[:, :2])
        for part, pairs in packed_bands(signal, frames):
            outlines, edges[part] = fit_outlines(
                pairs, frames[part], ellipses[part], ROUGH, mpp=self.mpp
            )
            ellipses[part], areas[part] = find_ellipses(outlines)
        area_um2, count = np.maximum(areas * self.mpp**2, 0.1), len(found.groups)
        kept = area_um2 > self.settings.min_area_um2
        kept &= _promise(edges[:, 0], edges[:, 1], area_um2) > _MIN_PROMISE
        moved = found._replace(ellipses=ellipses.swapaxes(0, 1).reshape(5, -1)[:, :count])
        return moved.take(np.flatnonzero(kept.ravel()[:count]))

    def _measure(
        self, found: Hypotheses, signal: NDArray[np.int16], rgb: NDArray[np.uint8]
    ) -> tuple[Features, Floats]:
        frames, ellipses = self._batched_frames(found, signal.shape), _batched(found.ellipses)
        rgb, densities = np.require(rgb, np.uint8, ["C", "W"]), density_table(self.glass)
        outlines = np.empty((len(frames), LANES, 2, RAYS), np.float32)
        columns = np.empty((len(Features._fields), len(frames), LANES), np.float32)
        for part, pairs in packed_bands(signal, frames):
            fitted = (
                fit_outlines(pairs, frames[part], ellipses[part], EXACT, mpp=self.mpp)[0]
                if self.settings.fit_outlines
                else ellipse_outlines(ellipses[part], RAYS)
            )
            columns[:, part] = measure_features(
                pairs, rgb, densities, frames[part], fitted, mpp=self.mpp
            )
            outlines[part] = np.moveaxis(fitted, 3, 1)
        features = Features(*columns.reshape(len(columns), -1)[:, : len(found.groups)])
        return features, outlines.reshape(-1, 2, RAYS)


def fit_finder(
    sample: Sequence[Tile], stains: StainModel, settings: DetectionSettings, *, mpp: float
) -> Finder:
    """The slide's scale of colours, its guide colours and its threshold."""
    picked = [pick_pixels(tile, mpp=mpp) for tile in sample]
    yardstick = None if settings.colour_space == "rgb" else Yardstick.of(stains, settings, mpp=mpp)
    sample = [evened(tile, yardstick) for tile in sample]
    channels = fit_channels(sample, picked, stains, settings, mpp=mpp)
    planes = [channels.of(tile) for tile in sample]
    colours = np.hstack([one.reshape(3, -1)[:, at] for one, at in zip(planes, picked, strict=True)])
    finder = Finder(
        settings=settings,
        mpp=mpp,
        glass=stains.background,
        yardstick=yardstick,
        channels=channels,
        guides=find_guides(colours[:, :: colours.shape[1] // _GUIDE_PIXELS + 1]).tolist(),
    )
    filtered = np.concatenate(list(map(np.take, map(finder.shift, planes), picked)))
    threshold = otsu(filtered, classes=settings.otsu_classes).threshold
    return finder.model_copy(update={"threshold": threshold})


def evened(tile: Tile, yardstick: Yardstick | None) -> Tile:
    return (
        tile
        if yardstick is None
        else replace(tile, depths=yardstick.even_out(tile, Box.of_shape(tile.rgb.shape)))
    )


def _promise(edge: Floats, edge_squared: Floats, area_um2: Floats) -> Floats:
    """High for an outline that is long, and whose edge is strong and even."""
    strength, scatter = np.maximum(edge, 0) + 0.05, spread(edge, edge_squared) + 0.05
    return soft_log(strength) - 0.7 * soft_log(scatter) + 0.3 * soft_log(area_um2)


def _block_order(
    anchors: NDArray[np.int32], origin: tuple[int, int], shape: tuple[int, ...]
) -> NDArray[np.intp]:
    """An order in which each batch samples a small area. It also breaks ties, on any crop alike."""
    rows, columns = (anchors + np.array(origin)[:, None] % _BLOCK_PX) // _BLOCK_PX
    height, width = (side // _BLOCK_PX + 2 for side in shape)
    keys = (rows * width + columns).astype(np.min_scalar_type(height * width))
    return np.argsort(keys, kind="stable")  # Short keys get a radix sort.


def _frames(anchors: NDArray[np.int32], shape: NDArray[np.int64], radius: int) -> NDArray[np.int32]:
    """Anchors, then the least and greatest offsets within the radius and the image."""
    least = np.maximum(-anchors, -radius)
    greatest = np.minimum(shape[:, None] - 1 - anchors, radius)
    return np.concatenate([anchors, least, greatest], dtype=np.int32)


def _batched(columns: NDArray) -> NDArray:
    """Reshape (k, n) to (batches, k, LANES), filling up the last batch with repeats."""
    filled = np.hstack([columns, columns[:, -1:].repeat(-columns.shape[1] % LANES, axis=1)])
    return filled.reshape(len(columns), -1, LANES).swapaxes(0, 1).copy()
