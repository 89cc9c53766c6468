"""The detector of Zhou et al. (2013): mean shift, threshold, watershed and Bayes refinement."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.detector import Findings, Tile
from wsi_pipeline.nuclei.sgms.candidates import Candidates, Finder, evened, fit_finder
from wsi_pipeline.nuclei.sgms.contest import paint_winners
from wsi_pipeline.nuclei.sgms.evidence import Features, soft_log
from wsi_pipeline.nuclei.sgms.naive_bayes import WEIGHTS, Judge
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import unmix_fixed

_DOUBT = (
    "Few objects look clearly like nuclei, so only the clearest were kept. If the tissue has "
    "nuclei, the count is too low: check the pixel size, the stains and the focus."
)
_DUST = (
    "Most of the clearest objects are far smaller than nuclei. Nuclear dust may have been counted: "
    "look for necrosis, and check the pixel size."
)
_DUST_AREA = 2.4
"""About 9 µm², as the features give it."""
_LARGE_AREA, _HEAD_START = 5.2, 0.8
"""From 90 µm² a nucleus has many parts, and one of them tends to outscore it by chance."""


class SgmsModel(Record):
    """The detector, fitted to one slide."""

    finder: Finder
    judge: Judge

    @property
    def reach_px(self) -> int:
        yardstick = self.finder.yardstick
        return self._own_reach_px + (0 if yardstick is None else yardstick.reach_px)

    @property
    def alignment_px(self) -> int:
        """With this the model is a `Scanner`, whose tiles need a narrower margin."""
        return SQUARE_PX

    @property
    def _own_reach_px(self) -> int:
        """Across a nucleus, across a rival that overlaps it, and as far as the filters see."""
        return 4 * self.finder.radius_px + self.finder.reach_px

    def label(self, tile: Tile) -> NDArray[np.int32]:
        return self.refine(self.finder.find(evened(tile, self.finder.yardstick)))

    def scan(
        self,
        rgb: NDArray[np.uint8],
        window: Box,
        wanted: NDArray[np.bool_],
        boxes: Sequence[Box],
        stains: StainModel,
    ) -> Iterator[Findings]:
        """See `Scanner`. A nucleus's anchor is as near its centroid as it is to all its pixels."""

        def find(core: Box) -> Findings:
            outer, box = (
                core.grown(reach).clipped(window) for reach in (self.reach_px, self._own_reach_px)
            )
            pixels = np.ascontiguousarray(rgb[outer.relative_to(window).slices])
            depths, inner = unmix_fixed(pixels, stains), box.relative_to(outer)
            if self.finder.yardstick is not None:
                depths = self.finder.yardstick.even_out(Tile(pixels, depths, outer[:2]), inner)
            tile = Tile(pixels[inner.slices].copy(), depths, box[:2], core.relative_to(box))
            return Findings(box, self.refine(self.finder.find(tile)))

        return map(find, boxes)

    def refine(self, candidates: Candidates) -> NDArray[np.int32]:
        """Judge the candidates, and paint those that fit best."""
        settings, features = self.finder.settings, candidates.features
        if settings.refinement == "evidence":
            fits = self.judge.log_odds(features)
            odds = settings.min_probability / (1 - settings.min_probability)
            is_accepted = fits > round(math.log(odds), 4)
            fits += _HEAD_START * np.maximum(features.area - _LARGE_AREA, 0)
        elif settings.refinement == "tests":
            is_accepted, fits = self.judge.test(features)
            is_accepted |= candidates.is_isolated & candidates.is_basin
        else:
            is_accepted, fits = candidates.is_basin, -features.area
        is_speck = features.area < soft_log(np.array(settings.min_area_um2, np.float32))
        accepted = np.flatnonzero(is_accepted & ~is_speck)
        best_first = accepted[np.argsort(-fits[accepted], kind="stable")]
        return paint_winners(
            self.finder.spans(candidates, best_first),
            candidates.hypotheses.anchors.T[best_first] - 1,
            candidates.shape,
            radius_px=self.finder.radius_px,
        )

    def describe(self) -> dict[str, Any]:
        doubts = {
            _DOUBT: self.judge.is_doubtful,
            _DUST: self.judge.population.means["area"] < _DUST_AREA,
        }
        found = self.finder.model_dump(mode="json", include={"channels", "guides", "threshold"})
        return found | {
            "isolated_nuclei": self.judge.population.model_dump(mode="json"),
            "warnings": [text for text, applies in doubts.items() if applies],
        }


def fit_sgms(
    sample: Sequence[Tile], stains: StainModel, settings: DetectionSettings, *, mpp: float
) -> SgmsModel:
    """Fit the detector to patches of a slide's tissue."""
    finder = fit_finder(sample, stains, settings, mpp=mpp)
    return fit_judge(
        finder, [finder.find(evened(tile, finder.yardstick)) for tile in sample], stains
    )


def fit_judge(
    finder: Finder,
    sample: Sequence[Candidates],
    stains: StainModel,
    weights: Mapping[str, float] = WEIGHTS,
) -> SgmsModel:
    """The second half of `fit_sgms`: the statistics of the sample's isolated nuclei."""
    judge = Judge(
        weights=dict(weights),
        significance=finder.settings.significance,
        has_one_colour=len(stains.nuclear) == 1,
        has_nuclear_stain=any(stains.present[stain] for stain in stains.nuclear),
        greenness=round(max(0, *((r - g) / (r + g + b) for r, g, b in stains.vectors)), 4),
    )
    isolated = Features(*np.hstack([np.stack(one.features)[:, one.is_isolated] for one in sample]))
    if finder.settings.refinement == "evidence":
        judge = judge.fit(isolated)
    else:
        is_basin = np.concatenate([one.is_basin[one.is_isolated] for one in sample])
        judge = judge.fit_weighted(isolated, is_basin.astype(np.float64))
    return SgmsModel(finder=finder, judge=judge)
