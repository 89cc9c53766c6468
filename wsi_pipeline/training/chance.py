"""Random numbers, colours and textures for the augmentations."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from wsi_pipeline.stain.colour import unit
from wsi_pipeline.training.fields import Singles


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def near(vectors: ArrayLike, spread: float, rng: np.random.Generator) -> Singles:
    """Unit stain vectors (..., 3) close to the given ones."""
    moved = unit(vectors) + rng.normal(0, spread, np.shape(vectors))
    return unit(np.maximum(moved, 0.02)).astype(np.float32)


def between(first: ArrayLike, second: ArrayLike, rng: np.random.Generator) -> Singles:
    """A unit stain vector near the way from one to another."""
    share = rng.random()
    return near(share * np.asarray(first) + (1 - share) * np.asarray(second), 0.03, rng)


def blurred(plane: ArrayLike, sigma_px: float) -> Singles:
    return ndimage.gaussian_filter(np.asarray(plane, np.float32), sigma_px, truncate=2.5)


def texture(shape: tuple[int, ...], grain_px: float, rng: np.random.Generator) -> Singles:
    """Smooth noise with a mean of about 0 and a spread of 1."""
    noise = blurred(rng.random(shape, np.float32) - 0.5, grain_px)
    return noise / noise.std()
