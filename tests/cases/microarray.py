"""Synthetic tissue microarrays: discs of any images, laid out on glass."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

GLASS = (244, 243, 245)


def lay_out_cores(
    fields: Sequence[Sequence[NDArray[np.uint8] | None]],
    diameter_px: int,
    *,
    tilt_deg: float = 3,
    snap_px: int = 1,
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """An RGB image of rows of cores, and their centres' x and y: shape (rows, columns, 2).

    Each core is cut from the top-left corner of its field. None leaves a position empty.
    """
    tilt = np.radians(tilt_deg)
    places = np.indices((len(fields), len(fields[0]))).transpose(1, 2, 0) * 1.4 * diameter_px
    places = places @ [[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]]
    corners = (places - places.min(axis=(0, 1)) + diameter_px / 2).astype(np.intp)
    corners -= corners % snap_px
    rgb = np.full((*(corners.max(axis=(0, 1)) + 3 * diameter_px // 2), 3), GLASS, np.uint8)
    disc = np.hypot(*(np.indices((diameter_px,) * 2) - diameter_px / 2)) < diameter_px / 2
    for (top, left), field in zip(
        corners.reshape(-1, 2), (one for row in fields for one in row), strict=True
    ):
        if field is not None:
            rgb[top:, left:][:diameter_px, :diameter_px][disc] = field[:diameter_px, :diameter_px][
                disc
            ]
    return rgb, corners[..., ::-1] + diameter_px // 2
