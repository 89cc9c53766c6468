"""Bands of distance from the tumour's border, and the zones that they make up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

PER_MARGIN = 10
"""The bands in one margin. The profile covers two margins to each side of the border."""
BANDS = 4 * PER_MARGIN + 2
"""The first and the last hold all that is farther off."""

ZONE_OF_BAND = np.repeat(
    np.arange(4, dtype=np.uint8), [PER_MARGIN + 1, PER_MARGIN, PER_MARGIN, PER_MARGIN + 1]
)
"""For each band, where its zone stands in `ZONES`."""


class Bands(NamedTuple):
    """The bands for one width of margin. Distances are signed, and infinite without a border."""

    margin_um: float

    @property
    def edges_um(self) -> NDArray[np.float64]:
        return np.arange(-2 * PER_MARGIN, 2 * PER_MARGIN + 1) / PER_MARGIN * self.margin_um

    def of(self, distances_um: NDArray[np.floating]) -> NDArray[np.intp]:
        """The band of each distance. A band holds its inner edge."""
        return np.searchsorted(self.edges_um, distances_um, side="right")

    def areas(
        self, distances_um: NDArray[np.floating], areas: NDArray[np.float64], side_um: float
    ) -> NDArray[np.float64]:
        """The area in each band, given the distances of squares' centres and the squares' areas.

        A square that an edge crosses is shared between the bands on its two sides.
        """
        reach = int(self.edges_um[-1] + side_um)
        whole_um = np.rint(distances_um.clip(-reach, reach)).astype(np.intp)
        by_um = np.bincount(whole_um + reach, areas, 2 * reach + 1)
        shares = share_within(self.edges_um[:, None] - np.arange(-reach, reach + 1), side_um)
        return np.diff((shares * by_um).sum(axis=1), prepend=0, append=by_um.sum()).clip(0)


def share_within(depth_um: NDArray[np.floating], side_um: float) -> NDArray[np.floating]:
    """The share of a square that is inside a line, when its centre lies this deep inside."""
    return (0.5 + depth_um / side_um).clip(0, 1)


def by_zone(by_band: ArrayLike) -> NDArray[np.float64]:
    """The sum in each of `ZONES` of some amounts by band."""
    return np.bincount(ZONE_OF_BAND, np.asarray(by_band)).astype(np.float64)
