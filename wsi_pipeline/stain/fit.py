"""Fit a slide's stains to a sample of its pixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.stain.colour import optical_density, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.settings import StainSettings


def fit_stains(
    rgb: NDArray[np.uint8],
    settings: StainSettings = StainSettings(),  # noqa: B008
    *,
    background: ArrayLike | None = None,
) -> StainModel:
    """Fit the stains of pixels (..., 3)."""
    priors = settings.priors
    pixels = rgb.reshape(-1, 3)
    pixels = pixels[:: max(1, len(pixels) // 100_000)]
    glass = np.full(3, 245.0) if background is None else np.asarray(background, float)
    density = optical_density(pixels, glass)
    density = density[np.linalg.norm(density, axis=1) > 0.2]
    vectors = np.array([prior.vector for prior in priors])
    if len(priors) == 2 and len(density) > 100:
        plane = np.linalg.eigh(density.T @ density)[1][:, :0:-1]
        plane = plane * np.sign(plane[:, 0].sum())
        x, y = (density @ plane).T
        edges = np.percentile(np.arctan2(y, x), [1, 99])
        found = unit(np.maximum(np.column_stack([np.cos(edges), np.sin(edges)]) @ plane.T, 0.01))
        vectors = max(found, found[::-1], key=lambda order: (order * vectors).sum())
    nuclear = tuple(index for index, prior in enumerate(priors) if prior.nuclear)
    return StainModel(
        names=tuple(prior.name for prior in priors),
        vectors=vectors.round(5).tolist(),
        background=glass.tolist(),
        nuclear=nuclear,
        present=(len(density) > 100,) * len(priors),
        positive_threshold_od=settings.positive_threshold_od if len(nuclear) > 1 else None,
    )
