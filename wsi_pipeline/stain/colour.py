"""Between a file's RGB values, optical density and the paper's linear-light HSV."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.stain.presets import Vector

Floats = NDArray[Any]
"""An array of float64. NumPy's own annotations lose track of that too often to insist on it."""

GAMMA = 2.2
"""Linear light is taken as a file's value to this power.

Under a power law both have the same stain vectors, and their depths differ by this factor.
"""


def optical_density(rgb: ArrayLike, background: ArrayLike) -> Floats:
    """Base-10 density (eq. 3) of colours (..., 3) on the file's scale. A value of 0 counts as 1."""
    return np.log10(np.asarray(background, float) / np.maximum(np.asarray(rgb, float), 1.0))


def unit(vectors: ArrayLike) -> Floats:
    """Vectors (..., 3) scaled to length 1. Zero stays zero."""
    vectors = np.asarray(vectors, float)
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(-1, keepdims=True)), 1e-12)


def as_vectors(rows: ArrayLike) -> tuple[Vector, ...]:
    """Rows (n, 3) as tuples, rounded so that a processor's last bits cannot reach a result."""
    return tuple((red, green, blue) for red, green, blue in np.asarray(rows).round(5).tolist())


def angle_deg(first: ArrayLike, second: ArrayLike) -> Floats:
    """Angle between vectors (..., 3)."""
    return np.degrees(np.arccos(np.clip((unit(first) * unit(second)).sum(-1), -1.0, 1.0)))


def is_too_brown(density: Floats, vectors: ArrayLike) -> NDArray[np.bool_]:
    """Which densities (3, colours) are brown, and far browner than any of some stains."""
    red, green, blue = density
    _, own_green, own_blue = np.transpose(vectors)
    brownest = (own_blue / np.maximum(own_green, 0.01)).max()
    return (blue > (brownest + 0.25) * green) & (blue > np.maximum(red, green))


def density_to_hsv(density: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Hue (radians), saturation and value of the linear light that passes, white being glass."""
    red, green, blue = np.moveaxis(10.0 ** (-GAMMA * np.asarray(density, float)), -1, 0)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    divisor = np.maximum(chroma, 1e-12)
    sector = np.select(
        [red == value, green == value],
        [(green - blue) / divisor, 2 + (blue - red) / divisor],
        4 + (red - green) / divisor,
    )
    return sector % 6 * (np.pi / 3), chroma / value, value


def hsv_to_density(hue: ArrayLike, saturation: ArrayLike, value: ArrayLike) -> Floats:
    """The inverse of `density_to_hsv`."""
    hue, saturation, value = (np.asarray(x, float)[..., None] for x in (hue, saturation, value))
    sector = (np.array([5.0, 3.0, 1.0]) + hue * (3 / np.pi)) % 6
    light = value * (1 - saturation * np.clip(np.minimum(sector, 4 - sector), 0, 1))
    return -np.log10(np.maximum(light, 1e-6)) / GAMMA
