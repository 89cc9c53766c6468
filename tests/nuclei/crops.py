"""The check that a detector's reach is as it says."""

import numpy as np

from wsi_pipeline import Tile, fit_stains
from wsi_pipeline.core.grid import Box
from wsi_pipeline.stain.unmix import unmix_fixed


def fit(rgb, detector, mpp=0.5):
    stains = fit_stains(rgb)
    tile = Tile(rgb, unmix_fixed(rgb, stains))
    return detector.fit([tile], stains, mpp=mpp), tile


def assert_crops_agree(model, tile, cores):
    """Every nucleus with a pixel in the core is the same, whole, on the core grown by the reach."""
    whole, seen = model.label(tile), 0
    for core in cores:
        box = core.grown(model.reach_px).clipped(Box.of_shape(whole.shape))
        assert box.area < whole.size
        pixels = tile.rgb[box.slices].copy(), tile.depths[:, *box.slices].copy()
        crop = Tile(*pixels, box[:2], core.relative_to(box))
        part = np.zeros_like(whole)
        part[box.slices] = model.label(crop)
        own, other = (np.isin(x, x[core.slices]) & (x > 0) for x in (whole, part))
        assert np.array_equal(own, other)
        pairs = np.unique([whole[own], part[own]], axis=1)
        assert pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1]))
        seen += pairs.shape[1]
    assert seen > 20
