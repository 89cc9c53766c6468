"""The detector of Zhou et al. (2013): mean shift, threshold, watershed and Bayes refinement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.compiled import kernel
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.filters import blur, squared_distances
from wsi_pipeline.nuclei.mean_shift import find_guides, mean_shift
from wsi_pipeline.nuclei.settings import DetectionSettings
from wsi_pipeline.nuclei.threshold import otsu
from wsi_pipeline.nuclei.watershed import Groups, find_groups
from wsi_pipeline.records import Record
from wsi_pipeline.stain.model import StainModel


def _planes(tile: Tile, nuclear: tuple[int, ...]) -> NDArray[np.int16]:
    planes = np.zeros((3, *tile.rgb.shape[:2]), np.int16)
    for stain, depth in enumerate(tile.depths):
        planes[0 if stain in nuclear else stain] += np.minimum(depth, 4000).view(np.int16)
    return planes


def _features(groups: Groups, rgb: NDArray[np.uint8]) -> NDArray[np.float64]:
    area, y, x, yy, xy, xx = groups.shapes[:, :6].T
    size = np.maximum(area, 1)
    yy, xy, xx = area * yy - y * y + 1, area * xy - x * y, area * xx - x * x + 1
    gap = np.sqrt(np.square((yy - xx) / 2) + np.square(xy / 1.0)) / ((yy + xx) / 2)
    sums = np.zeros((len(area), 3))
    _add_colours(groups.basins, groups.children, rgb, sums)
    return np.column_stack([np.sqrt(area), gap, sums / size[:, None]])


@kernel
def _add_colours(basins: Any, children: Any, rgb: Any, sums: Any) -> None:
    for y in range(basins.shape[0]):
        for x in range(basins.shape[1]):
            if basins[y, x]:
                for c in range(3):
                    sums[basins[y, x], c] += rgb[y, x, c]
    for group in range(len(children)):
        if children[group, 0]:
            for c in range(3):
                sums[group, c] = sums[children[group, 0], c] + sums[children[group, 1], c]


@kernel
def _choose(children: Any, gains: Any, owners: Any) -> None:
    for group in range(1, len(gains)):
        parts = gains[children[group, 0]] + gains[children[group, 1]]
        owners[group] = group if gains[group] > parts else 0
        gains[group] = max(gains[group], parts)
    for group in range(len(gains) - 1, 0, -1):
        if owners[group] and children[group, 0]:
            owners[children[group, 0]] = owners[children[group, 1]] = owners[group]


@kernel
def _flood(state: Any, start: int, width: int, old: int, new: int, stack: Any) -> int:
    stack[0], top, size = start, np.int64(1), np.int64(1)
    state[start] = new
    while top:
        top -= 1
        at = stack[top]
        for step in (-1, 1, -width, width):
            if state[at + step] == old:
                state[at + step] = new
                stack[top] = at + step
                top += 1
                size += 1
    return size


@kernel
def _paint(basins: Any, owners: Any, shapes: Any, state: Any, stack: Any, labels: Any) -> None:
    for group in range(1, len(owners)):
        if owners[group] != group:
            continue
        top, left = shapes[group, 6] - 2, shapes[group, 7] - 2
        height, width = shapes[group, 8] + 2 - top, shapes[group, 9] + 2 - left
        for y in range(height):
            for x in range(width):
                state[y * width + x] = 0 if 0 < y < height - 1 and 0 < x < width - 1 else 9
                if 1 < y < height - 2 and 1 < x < width - 2:
                    state[y * width + x] = owners[basins[top + y, left + x]] == group
        best = start = np.int64(0)
        for at in range(height * width):
            if state[at] == 1:
                size = _flood(state, at, width, 1, 0, stack)
                if size > best:
                    best, start = size, at
        for y in range(2, height - 2):
            for x in range(2, width - 2):
                state[y * width + x] = owners[basins[top + y, left + x]] == group
        _flood(state, start, width, 1, 2, stack)
        for at in range(height * width):
            state[at] = 0 if state[at] == 1 else state[at]
        _flood(state, width + 1, width, 0, 9, stack)
        for y in range(2, height - 2):
            for x in range(2, width - 2):
                if state[y * width + x] != 9:
                    labels[top + y, left + x] = group


class SgmsModel(Record):
    """The detector, fitted to one slide."""

    settings: DetectionSettings
    mpp: float
    nuclear: tuple[int, ...]
    guides: list[list[int]]
    levels: tuple[float, float, float] = (0, 0, 1)
    means: list[float] = [0.0] * 5
    spreads: list[float] = [1e6] * 5

    @property
    def reach_px(self) -> int:
        return round((self.settings.max_length_um + 24) / self.mpp) + self.settings.iterations + 4

    def signal(self, tile: Tile) -> NDArray[np.int16]:
        planes = _planes(tile, self.nuclear)
        mean_shift(
            planes,
            np.array(self.guides),
            bandwidth=150,
            guide_weight=self.settings.guide_weight,
            iterations=self.settings.iterations,
        )
        return planes[0]

    def groups(self, signal: NDArray[np.int16]) -> Groups:
        _, below, above = self.levels
        contrast = max(above - below, 100)
        excess = blur(signal, 0.5 / self.mpp) - 0.7 * blur(signal, 5 / self.mpp) - 0.3 * below
        mask = excess > 0.25 * contrast
        distance = np.sqrt(squared_distances(mask, round(6 / self.mpp)), dtype=np.float32)
        relief = (distance * 200 * self.mpp + excess * (300 / contrast)).astype(np.int16)
        relief = np.maximum(blur(relief, 1.0 / self.mpp), 1) * mask
        return find_groups(relief, max_extent_px=round(self.settings.max_length_um / self.mpp))

    def label(self, tile: Tile) -> NDArray[np.int32]:
        groups = self.groups(self.signal(tile))
        scores = np.square((_features(groups, tile.rgb) - self.means) / self.spreads)
        area = groups.shapes[:, 0]
        extent = (groups.shapes[:, 8:] - groups.shapes[:, 6:8]).max(axis=1)
        allowed = (groups.children[:, 0] == 0) | (scores.max(axis=1) < 1.96**2)
        allowed &= area * self.mpp**2 > self.settings.min_area_um2
        allowed &= extent <= round(self.settings.max_length_um / self.mpp)
        gains = np.where(allowed, area / (5 + scores.sum(axis=1)), 0)
        owners = np.zeros(len(gains), np.int32)
        _choose(groups.children, gains, owners)
        labels = np.zeros_like(groups.basins)
        room = (round(self.settings.max_length_um / self.mpp) + 4) ** 2
        state, stack = np.empty(room, np.uint8), np.empty(room, np.int64)
        _paint(groups.basins, owners, groups.shapes, state, stack, labels)
        return labels

    def describe(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"settings"})


class SgmsDetector:
    """The default detector."""

    def __init__(self, settings: DetectionSettings | None = None) -> None:
        self.settings = settings or DetectionSettings()

    @property
    def name(self) -> str:
        return "sgms"

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> SgmsModel:
        colours = np.hstack([_planes(tile, stains.nuclear).reshape(3, -1) for tile in sample])
        guides = find_guides(colours[:, :: colours.shape[1] // 20000 + 1]).tolist()
        model = SgmsModel(settings=self.settings, mpp=mpp, nuclear=stains.nuclear, guides=guides)
        signals = [model.signal(tile) for tile in sample]
        levels = otsu(np.concatenate([signal.ravel() for signal in signals]), classes=3)
        model = model.model_copy(update={"levels": tuple(round(float(v), 1) for v in levels)})
        isolated = []
        for tile, signal in zip(sample, signals, strict=True):
            groups = model.groups(signal)
            alone = groups.children[:, 0] == 0
            alone[groups.children] = False
            alone &= groups.shapes[:, 0] * mpp**2 > self.settings.min_area_um2
            isolated.append(_features(groups, tile.rgb)[alone])
        features = np.concatenate(isolated)
        if len(features) < 5:
            return model
        means, spreads = features.mean(axis=0).round(3), features.std(axis=0).round(3) + 0.01
        return model.model_copy(update={"means": means.tolist(), "spreads": spreads.tolist()})
