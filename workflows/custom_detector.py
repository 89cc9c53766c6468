"""Run the pipeline with a detector of your own: python workflows/custom_detector.py SLIDE RESULTS

This one marks round, dark spots. Stain separation, tiling, measurements and reports stay as they
are. A trained network would be loaded in `fit` and applied in `label`.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import wsi_pipeline
from wsi_pipeline import StainModel, Tile


@dataclass(frozen=True)
class FittedSpots:
    radius_px: int
    threshold: float

    @property
    def reach_px(self) -> int:
        """Across a spot, on to a neighbour's centre, that one's rivals, and the blur."""
        return 5 * self.radius_px

    def label(self, tile: Tile) -> np.ndarray:
        depth = smooth(tile, self.radius_px)
        is_highest = depth == ndimage.maximum_filter(depth, 2 * self.radius_px + 1)
        centres = is_highest & (depth > self.threshold)
        if not centres.any():
            return np.zeros(depth.shape, np.int32)
        # Each pixel within the radius of a centre goes to the nearest one.
        distance, nearest = ndimage.distance_transform_edt(~centres, return_indices=True)
        return ndimage.label(centres)[0][*nearest] * (distance < self.radius_px)

    def describe(self) -> dict[str, float]:
        return {"threshold": self.threshold}


@dataclass(frozen=True)
class SpotDetector:
    radius_um: float = 3.0

    @property
    def name(self) -> str:
        return f"spots of {self.radius_um} µm"

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedSpots:
        """Learn the threshold from the sample, never from a tile: tiles must not matter."""
        radius_px = math.ceil(self.radius_um / mpp)
        depths = np.concatenate([smooth(tile, radius_px) for tile in sample], axis=None)
        return FittedSpots(radius_px, round(float(np.quantile(depths, (0.5, 0.999)).mean()), 1))


def smooth(tile: Tile, radius_px: int) -> np.ndarray:
    return ndimage.gaussian_filter(tile.depths[0], radius_px / 2, output=float, radius=radius_px)


if __name__ == "__main__":
    slide, results = sys.argv[1:]
    print(wsi_pipeline.run(slide, results, detector=SpotDetector()))
