"""What a user's classifier knows of a nucleus: its measurements, its look, and its neighbours."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.measure.neighbours import Neighbours

RADII_UM = (12, 30)

_SIZES = ("area_um2", "major_axis_um", "minor_axis_um", "nearest_neighbour_um")
_RATIOS = ("eccentricity", "circularity", "irregularity", "chromatin_texture")
_STAIN_PARTS = ("mean", "std", "ring_mean")


class Crowd(NamedTuple):
    """All detected nuclei in and around a shard, whatever region they are in."""

    positions_um: NDArray[np.float64]
    """The centres' x and y, of shape (2, nuclei)."""
    traits: Mapping[str, NDArray[np.uint8]]
    """A level for each nucleus, by name."""


def measured_columns(stains: Sequence[str]) -> list[str]:
    return [*_SIZES, *_RATIOS, *(f"{stain}_{part}" for stain in stains for part in _STAIN_PARTS)]


def emphasis(feature: str) -> float:
    """How readily a feature is relied on.

    Examples from one slide share their surroundings, so those say less than their number suggests.
    The network's own types were learnt from thousands of nuclei, and say more.
    """
    return 0.5 if "_within_" in feature else 3.0 if feature.startswith("types_") else 1.0


def describe_cells(
    measured: Mapping[str, NDArray[np.floating]], crowd: Crowd, own: NDArray[np.intp]
) -> dict[str, NDArray[np.floating]]:
    """The features of the measured nuclei, which are those at ``own`` in the crowd.

    Square roots even out sizes and counts; a logarithm would differ between processors.
    """
    features = {
        name: np.sqrt(values) if name in _SIZES else values for name, values in measured.items()
    }
    levels = np.stack([*crowd.traits.values(), np.ones(crowd.positions_um.shape[1], np.uint8)], 1)
    own_levels = levels[own].T.astype(np.float32, order="C")
    features |= dict(zip(crowd.traits, own_levels, strict=False))
    neighbours = Neighbours.of(crowd.positions_um)
    for radius in RADII_UM:
        *sums, count = (
            neighbours.sums(levels, radius)[own].T.astype(np.float32, order="C") + own_levels
        )
        features[f"nuclei_within_{radius}_um"] = np.sqrt(count)
        for name, total in zip(crowd.traits, sums, strict=True):
            features[f"{name}_within_{radius}_um"] = total / count
    return features
