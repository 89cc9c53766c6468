"""Epithelium and stroma, from the types of the nuclei in and around each square."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import (
    EPITHELIAL,
    INFLAMMATORY,
    family_of,
    is_granulocyte,
)
from wsi_pipeline.core.windows import Mask, over_window
from wsi_pipeline.regions.class_names import is_tumour
from wsi_pipeline.spatial.lattice import Lattice, Points, blur

EPITHELIUM, STROMA = 1, 2
"""The values of a map of tissue types."""
SQUARE_UM = 16
NEST_NUCLEI = 8
"""Fewer epithelial cells together may be mistakes of type, and are no nest of a tumour."""

_IMMUNE_VOTES = 4
"""Immune cells go into both tissues, so it takes this many to outvote one epithelial cell."""


class Cells(NamedTuple):
    """A batch of nuclei, with what the map needs to know of each."""

    positions_px: Points
    kinds: NDArray[np.integer]
    """Where its type stands among the slide's. All are 0 on a slide without types."""
    area_um2: NDArray[np.floating]
    grades: Mapping[str, NDArray[np.uint8]] = {}
    """The grade of each chromogen, by the prefix of its columns."""

    def take(self, rows: NDArray[np.intp], corner_px: NDArray[np.float64]) -> "Cells":
        """Some of these nuclei, with their positions counted from a corner."""
        grades = {prefix: own[rows] for prefix, own in self.grades.items()}
        positions = self.positions_px[:, rows] - corner_px[:, None]
        return Cells(positions, self.kinds[rows], self.area_um2[rows], grades)


class Roles(NamedTuple):
    """The parts that a slide's cell types play in the map: an entry for each type."""

    epithelial: Mask
    tumour: Mask
    """The classes that are named as tumour or, if there are none, all epithelial ones."""
    inflammatory: Mask
    mononuclear: Mask
    """The immune cells that count as TILs and form aggregates: all but granulocytes."""
    is_tumour_taught: bool

    @property
    def scored(self) -> Mask:
        """The types that count as tumour cells inside the outline: all, if none is epithelial."""
        return self.tumour | ~self.tumour.any()

    @classmethod
    def of(cls, types: Sequence[str]) -> Self:
        """The roles of these types. A slide without any has one type that plays none."""
        names = types or [""]
        epithelial, inflammatory = (
            np.array([family_of(name) == one for name in names])
            for one in (EPITHELIAL, INFLAMMATORY)
        )
        tumour, granular = (np.array(list(map(is_, names))) for is_ in (is_tumour, is_granulocyte))
        taught = bool(tumour.any())
        return cls(
            epithelial,
            tumour if taught else epithelial,
            inflammatory,
            inflammatory & ~granular,
            taught,
        )


class Census(NamedTuple):
    """The number of nuclei of each role in each square of a lattice."""

    every: NDArray[np.int16]
    epithelial: NDArray[np.int16]
    tumour: NDArray[np.int16]
    immune: NDArray[np.int16]

    @classmethod
    def of(cls, batches: Iterable[Cells], roles: Roles, lattice: Lattice) -> Self:
        census = cls(*np.zeros((4, *lattice.shape), np.int16))
        chosen = np.ones_like(roles.tumour), roles.epithelial, roles.tumour, roles.mononuclear
        for cells in batches:
            squares = lattice.squares_of(cells.positions_px)
            for counts, role in zip(census, chosen, strict=True):
                np.add.at(counts.ravel(), squares[role[cells.kinds]], np.int16(1))
        return census


def map_tissues(census: Census, is_tissue: Mask) -> NDArray[np.uint8]:
    """0 off the tissue, `EPITHELIUM` where epithelial nuclei prevail nearby, and else `STROMA`."""
    others = census.every - census.epithelial - census.immune
    votes = blur(_IMMUNE_VOTES * (census.epithelial - others) - census.immune)
    near = blur(census.epithelial)
    # Where stromal cells are scarce, a nest ends where its density falls to a quarter.
    is_epithelium = (votes > 0) & (near >= 2) & (4 * near >= over_window(np.maximum, near, 3))
    return np.where(is_epithelium, np.uint8(EPITHELIUM), np.uint8(STROMA)) * is_tissue
