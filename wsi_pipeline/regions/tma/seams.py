"""Parts of an array that may have slipped by a whole row or column against the rest."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.regions.tma.matching import GAP_STEPS

_SEAM_STEPS = 0.2
"""Neighbouring columns that are further from level than this may have slipped past each other."""


def slipped_parts(
    cores: NDArray[np.float64], places: NDArray[np.float64], filled: NDArray[np.bool_]
) -> Iterator[NDArray[np.bool_]]:
    """Masks of the parts, between seams or gaps, that would fit the map as well one step along.

    Args:
        cores: For each found row and column, 1 if it has a whole core, and less for a scrap.
        places: Shape (rows, columns, 2): where each whole core lies, in steps, or NaN.
        filled: Whether the map has a core there.
    """
    yield from _slipped_columns(cores, places, filled)
    for part in _slipped_columns(cores.T, places.swapaxes(0, 1)[..., ::-1], filled.T):
        yield part.T


def _slipped_columns(
    cores: NDArray[np.float64], places: NDArray[np.float64], filled: NDArray[np.bool_]
) -> Iterator[NDArray[np.bool_]]:
    rises, runs = np.ma.median(np.ma.masked_invalid(np.diff(places, axis=1)), axis=0).filled(0).T
    is_seam = np.abs(rises) > _SEAM_STEPS * np.sqrt(runs.clip(1))
    parts = np.cumsum([False, *((np.abs(rises) > _SEAM_STEPS / 2) | (runs > GAP_STEPS))])
    padded = np.pad(filled, ((1, 1), (0, 0)))
    for part in range(parts[-1] + 1) if parts[-1] else ():
        own = cores * (parts == part)
        # Beside a gap or a slight seam, only a better fit is a reason to doubt.
        least = 0 if is_seam[(parts[1:] == part) | (parts[:-1] == part)].any() else 1
        now, *moved = ((own * one).sum() for one in (filled, padded[2:], padded[:-2]))
        if now and max(moved) >= now + least:
            yield own * filled > 0
