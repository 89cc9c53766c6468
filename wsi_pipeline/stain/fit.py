"""Blind stain separation (Li and Plataniotis, 2017): from a sample of pixels to a `StainModel`."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.stain.anchors import find_anchors, find_tinges
from wsi_pipeline.stain.clusters import HueClusters, cluster_hues
from wsi_pipeline.stain.colour import Floats, angle_deg, as_vectors, is_too_brown, unit
from wsi_pipeline.stain.cone import find_corners, widen
from wsi_pipeline.stain.confidence import (
    COARSE_PX,
    find_present,
    list_warnings,
    measure_confidence,
)
from wsi_pipeline.stain.model import Mixture, StainModel
from wsi_pipeline.stain.nmf import factorise
from wsi_pipeline.stain.rays import Rays, bin_rays
from wsi_pipeline.stain.sample import block_densities, certainty, guess_background, stained_colours
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.swapped import SWAPPED, looks_swapped

_MIN_COLOURS = 16
_MIN_COMPONENT = 0.03
"""No dye is wholly clear in one of a scanner's broad channels."""
_OVERLAID_SLACK_DEG = 3
"""DAB lies over the counterstain, and may be pure nowhere. Its purest colour would then make every
depth too high, so it is kept nearly as far from haematoxylin as the typical colours are."""


def fit_stains(
    rgb: NDArray[np.uint8] | Sequence[NDArray[np.uint8]],
    settings: StainSettings | None = None,
    *,
    background: ArrayLike | None = None,
) -> StainModel:
    """Fit the stains of an RGB image (rows, columns, 3), or of a list of patches.

    ``background`` is the RGB of glass, which is otherwise estimated. Glass in the input does no
    harm. Loose pixels (n, 3) are accepted too, but cannot be averaged against noise.

    Args:
        rgb: uint8 pixels, with R, G and B last.
        settings: The ``stain`` section of the settings. By default the stains are H&E.
        background: The colour of the glass, if it is known.
    """
    settings = settings or StainSettings()
    images = [rgb] if isinstance(rgb, np.ndarray) else rgb
    blocks = block_densities(images, settings.block_px)
    glass = np.array(guess_background(blocks) if background is None else background, float).round(2)
    density = stained_colours(blocks, glass, settings.min_density_od)
    priors = settings.priors
    names = tuple(prior.name for prior in priors)
    if settings.chromogens and "dab" not in names:  # Melanin would pass for the chromogen.
        density = density[:, ~is_too_brown(density, [prior.vector for prior in priors])]
    model = StainModel(
        names=names,
        vectors=tuple(prior.vector for prior in priors),
        background=as_vectors([glass])[0],
        nuclear=(0, *map(names.index, settings.chromogens)),
        present=(False,) * len(priors),
        warnings=("Too little is stained to fit the stains.",),
    )
    if density.shape[1] < _MIN_COLOURS:
        return model.with_threshold(settings.positive_threshold_od)
    coarse = stained_colours(block_densities(images, COARSE_PX), glass, settings.min_density_od)
    fields, corners = _fit(
        density, coarse if coarse.shape[1] >= _MIN_COLOURS else density, settings
    )
    fitted = model.model_copy(update=fields).with_threshold(settings.positive_threshold_od)
    warnings = list_warnings(fitted, corners, model.vectors, density)
    warnings += (SWAPPED,) * looks_swapped(images, fitted)
    return fitted.model_copy(update={"warnings": warnings})


def _fit(density: Floats, coarse: Floats, settings: StainSettings) -> tuple[dict[str, Any], Floats]:
    """The fitted fields of a `StainModel`, and each stain's purest colour."""
    priors = settings.priors
    typical = np.array([prior.vector for prior in priors])
    clusters, rays = cluster_hues(density, settings), bin_rays(density)
    # Nuclei are the densest things on a slide. For other stains the median is dense enough,
    # or else blood would count for too much.
    usual, dense = certainty(density, (0.5, 0.995))
    if settings.weigh_by_mixture:
        familiar = clusters.memberships.sum(0)
        rarity = (clusters.memberships @ usual + 1e-9) ** -0.5
        nmf_weights = usual * (rarity @ clusters.memberships)
    else:
        familiar, nmf_weights = np.ones(len(usual)), (density * density).sum(0)

    factors = _factorise(rays, nmf_weights, clusters, typical, settings)
    weights = [rays.resampled(familiar * (dense if prior.nuclear else usual)) for prior in priors]
    corners = find_corners(rays.directions, weights, factors, priors)
    present = find_present(corners[0], priors, coarse)

    is_fitted = present[:, None] & (not settings.vectors)
    samples = np.where(is_fitted, corners, typical)
    if len(priors) == 2 and is_fitted.all():
        least = settings.min_separation_deg
        if least and priors[1].nuclear:
            least = max(least, float(angle_deg(*unit(typical))) - _OVERLAID_SLACK_DEG)
        samples = widen(samples, typical, least)
    samples = unit(np.maximum(samples, _MIN_COMPONENT))
    vectors = np.where(is_fitted, samples[0] if settings.tighten_cone else factors, typical)
    fields = {
        "vectors": as_vectors(vectors),
        "present": tuple((present | settings.assume_present).tolist()),
        "anchors": as_vectors(find_anchors(density, vectors, present, [p.nuclear for p in priors])),
        "tinges": find_tinges(density, vectors) if settings.chromogens else (),
        "hue_histogram": _rounded(clusters.histogram / clusters.histogram.sum()),
        "mixture": Mixture(
            weights=_rounded(clusters.mixture.weights),
            means_deg=_rounded(np.degrees(clusters.mixture.means)),
            kappas=_rounded(clusters.mixture.kappas),
        ),
        "confidence": measure_confidence(vectors, samples, rays.directions, rays.total(usual)),
    }
    return fields, corners[0]


def _factorise(
    rays: Rays, weights: Floats, clusters: HueClusters, typical: Floats, settings: StainSettings
) -> Floats:
    """NMF from both starts. The better result, each vector matched to one typical colour."""
    density = rays.directions * np.sqrt(rays.total(weights))
    results = [
        factorise(density, start, iterations=settings.iterations, tolerance=settings.tolerance)
        for start in clusters.starts
    ]
    # Rounding leaves a tie to the order here, not to a processor's last bits.
    factors, _ = min(results, key=lambda result: round(result[1], 10))
    return np.array(max(permutations(factors), key=lambda order: (typical * order).sum().round(10)))


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(values.round(5).tolist())
