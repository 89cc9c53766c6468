"""Artefacts with known extent, laid over any RGB image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Picture = NDArray[np.uint8]
Coverage = NDArray[np.float32]

PENS = {
    "green": (40, 165, 135),
    "blue": (60, 125, 200),
    "navy": (30, 45, 150),
    "black": (35, 35, 38),
    "red": (205, 25, 25),
}
"""How marker pens look on bare glass."""


def stroke(
    shape: tuple[int, ...],
    *,
    through: tuple[float, float],
    angle_deg: float,
    width_px: float,
    soft_px: float = 1,
) -> Coverage:
    """How much of each pixel a straight band through (row, column) covers, from 0 to 1."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    angle = np.radians(angle_deg)
    off = np.abs((rows - through[0]) * np.cos(angle) - (columns - through[1]) * np.sin(angle))
    return np.clip((width_px / 2 - off) / soft_px + 0.5, 0, 1).astype(np.float32)


def with_dye(rgb: Picture, coverage: Coverage, colour: tuple[int, int, int]) -> Picture:
    """Under transparent ink, whose density adds to the tissue's."""
    passed = (np.array(colour, np.float32) / 245) ** coverage[..., None]
    return np.rint(rgb * passed).astype(np.uint8)


def with_paint(rgb: Picture, coverage: Coverage, colour: tuple[int, int, int]) -> Picture:
    """Under opaque ink, which hides the tissue."""
    return _blend(rgb, np.array(colour, np.float32), coverage)


def with_fold(rgb: Picture, coverage: Coverage) -> Picture:
    """Folded over and back, so that two more layers of nearby tissue lie on top."""
    layers = [np.roll(rgb, shift, (0, 1)) / np.float32(245) for shift in (37, -59)]
    return _blend(rgb, np.minimum(rgb * layers[0] * layers[1], 255), coverage)


def with_blur(rgb: Picture, coverage: Coverage, *, sigma_px: float) -> Picture:
    """Out of focus."""
    blurred = Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(sigma_px))
    return _blend(rgb, np.asarray(blurred, np.float32), coverage)


def _blend(under: Picture, over: NDArray[np.float32], coverage: Coverage) -> Picture:
    return np.rint(under + (over - under) * coverage[..., None]).astype(np.uint8)
