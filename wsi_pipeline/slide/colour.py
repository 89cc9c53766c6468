"""The ICC policy: colour spaces are converted to sRGB; scanners' own profiles are not applied.

A colour space such as Adobe RGB is only another way to write the same colours. A scanner's
profile is made for display: it pushes eosin past white in the red channel, where haematoxylin
is measured, and tends to take the stains further from those of other scanners
(docs/methods/reading.md).

Little CMS is asked only for a coarse table. Pixels go through that table in integer arithmetic,
which is several times as fast and the same on every processor.
"""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.slide.info import IccChoice
from wsi_pipeline.slide.settings import IccPolicy

Table = NDArray[np.uint64]
"""sRGB at every fifth value of R, G and B, flat, with 16 bits a channel."""

_STEP = 5
_NODES = 255 // _STEP + 2  # One beyond 255, which gets no weight.


@lru_cache(maxsize=4)
def choose_colours(
    profile: bytes | None, policy: IccPolicy, *, is_dicom: bool = False
) -> tuple[IccChoice, Table | None]:
    """What becomes of a slide with this profile, and the table for it if one is needed."""
    if profile is None:
        return "none", None
    try:
        parsed = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # DICOM requires every profile to be marked as a scanner's, so there the mark says nothing.
        is_scanners = parsed.profile.device_class == "scnr" and not is_dicom
        is_colour_space = parsed.profile.is_matrix_shaper and not is_scanners
        if policy == "none" or not (is_colour_space or policy == "all"):
            return "not applied", None
        transform = ImageCms.buildTransform(
            parsed,
            ImageCms.createProfile("sRGB"),
            "RGB",
            "RGB",
            # Keeps white white and colours as they were measured, where sRGB can show them.
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
        )
    except (ImageCms.PyCMSError, OSError, ValueError):
        return "unusable", None
    values = (np.arange(_NODES) * _STEP).clip(0, 255).astype(np.uint8)
    nodes = np.stack(np.meshgrid(values, values, values, indexing="ij"), axis=-1).reshape(1, -1, 3)
    srgb = np.asarray(transform.apply(Image.fromarray(nodes)))[0]
    if np.abs(srgb.astype(np.int16) - nodes[0]).max() <= 2:
        return "already sRGB", None
    return "converted to sRGB", srgb.astype(np.uint64) @ np.array([1, 1 << 16, 1 << 32], np.uint64)


def convert(rgb: NDArray[np.uint8], table: Table) -> None:
    """Convert C-contiguous (..., 3) pixels in place."""
    _interpolate(rgb.reshape(-1), table)


@kernel
def _interpolate(rgb: NDArray[np.uint8], table: Table) -> None:
    """Tetrahedral interpolation, with the three channels side by side in one word."""
    for i in range(len(rgb) // 3):
        r, g, b = np.int64(rgb[3 * i]), np.int64(rgb[3 * i + 1]), np.int64(rgb[3 * i + 2])
        node = (r // _STEP * _NODES + g // _STEP) * _NODES + b // _STEP
        # Each axis as its fraction above its stride, so that min and max sort both at once.
        x, y, z = r % _STEP << 16 | _NODES * _NODES, g % _STEP << 16 | _NODES, b % _STEP << 16 | 1
        high, low = max(x, y, z), min(x, y, z)
        middle = x + y + z - high - low
        second = node + (high & 0xFFFF)
        third = second + (middle & 0xFFFF)
        mixed = (
            table[np.uint64(node)] * np.uint64(_STEP - (high >> 16))
            + table[np.uint64(second)] * np.uint64((high >> 16) - (middle >> 16))
            + table[np.uint64(third)] * np.uint64((middle >> 16) - (low >> 16))
            + table[np.uint64(third + (low & 0xFFFF))] * np.uint64(low >> 16)
        )
        for channel in range(3):
            total = mixed >> np.uint64(16 * channel) & np.uint64(0xFFFF)
            rgb[3 * i + channel] = (total + np.uint64(_STEP // 2)) // np.uint64(_STEP)
