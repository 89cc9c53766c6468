"""Things that are not nuclei, drawn between the nuclei: pigment, dust and red cells."""

import numpy as np
from skimage.draw import ellipse

from wsi_pipeline.training.chance import between, blurred, log_uniform, near, texture
from wsi_pipeline.training.fields import Crop, Singles

_BLACK = (0.58, 0.58, 0.58)
_MELANIN, _HAEMOSIDERIN = (0.48, 0.58, 0.66), (0.25, 0.52, 0.82)
_ORANGE_BLOOD, _CRIMSON_BLOOD = (0.08, 0.72, 0.69), (0.22, 0.87, 0.44)


def add_pigment(
    density: Singles, crop: Crop, rng: np.random.Generator, *, may_be_brown: bool
) -> Singles:
    """Granules and ragged clumps. Beside DAB, a brown clump could as well be a nucleus."""
    shape = crop.labels.shape
    places = blurred(_spots(crop, int(rng.integers(1, 14)), 2, log_uniform(4, 16, rng), rng), 1.0)
    granules = texture(shape, rng.uniform(0.5, 1.8), rng) + rng.uniform(-0.6, 1.2)
    depth = blurred((granules + 4 * (places - 1) > 0) & (places > 0.1), rng.uniform(0.4, 0.8))
    depth *= log_uniform(0.6, 3.5, rng) * (1 - crop.coverage)
    brown = may_be_brown and rng.random() < 0.55
    colour = between(_MELANIN, _HAEMOSIDERIN, rng) if brown else near(_BLACK, 0.02, rng)
    return density + depth[..., None] * colour


def add_dust(density: Singles, crop: Crop, rng: np.random.Generator) -> Singles:
    """Fragments of dead nuclei, under 3 µm wide, in the colour of the whole ones."""
    if not crop.labels.any():
        return density
    colour = density[crop.labels > 0].mean(0) * np.float32(rng.uniform(0.6, 3))
    spots = _spots(crop, round(log_uniform(30, 500, rng)), 0.7, rng.uniform(1.8, 3), rng)
    return density + (blurred(spots, 0.6) * (1 - crop.coverage))[..., None] * colour


def add_red_cells(density: Singles, crop: Crop, rng: np.random.Generator) -> Singles:
    cells = blurred(_spots(crop, round(log_uniform(4, 60, rng)), 3, 6.5, rng), 0.7)
    cells = (cells * (1 - crop.coverage))[..., None]
    shading = 1 + 0.15 * texture(crop.labels.shape, 1.5, rng)[..., None]
    colour = between(_ORANGE_BLOOD, _CRIMSON_BLOOD, rng) * np.float32(rng.uniform(0.5, 1.5))
    return density * (1 - 0.7 * cells) + cells * shading * colour


def _spots(
    crop: Crop, count: int, least_px: float, most_px: float, rng: np.random.Generator
) -> np.ndarray:
    """Ellipses with radii in the given range, centred away from nuclei."""
    spots = np.zeros(crop.labels.shape, bool)
    free = np.argwhere(blurred(crop.coverage, 2) < 0.08)
    for row, column in rng.choice(free, count) if len(free) else ():
        radius = rng.uniform(least_px, most_px)
        radii = radius, radius * rng.uniform(0.6, 1)
        spots[ellipse(row, column, *radii, spots.shape, rng.uniform(-3, 3))] = True
    return spots
