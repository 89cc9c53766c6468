"""The chromogens that are scored on a slide, and the names of their columns.

Each chromogen's grade is ``NAME_grade``. Every other column of the first has a plain name, such as
``positive`` or ``h_score``, and the same column of a second has ``NAME_`` in front.
"""

from collections.abc import Iterable
from typing import NamedTuple

GRADES = (1, 2, 3)


class Marker(NamedTuple):
    """A chromogen that is scored."""

    stain: str
    prefix: str = ""

    def column(self, name: str) -> str:
        """This marker's name for a column or key, such as ``positive_fraction`` or ``hotspot``."""
        return self.prefix + name

    @property
    def grade(self) -> str:
        """The column of the nuclei's table that holds the grade, from 0 to 3."""
        return f"{self.stain}_grade"

    @property
    def grade_flags(self) -> list[str]:
        """The flags in statistics.json that count the cells of grades 1, 2 and 3."""
        return [f"{self.grade}_{grade}" for grade in GRADES]


def list_markers(chromogens: Iterable[str]) -> list[Marker]:
    """The markers of a slide with these chromogens, the first one first."""
    return [Marker(name, f"{name}_" if at else "") for at, name in enumerate(chromogens)]


def markers_in(names: Iterable[str]) -> list[Marker]:
    """The graded markers of a result, from its table's columns or its statistics' flags."""
    ends = (name.removesuffix("_1") for name in names)
    return list_markers(name.removesuffix("_grade") for name in ends if name.endswith("_grade"))
