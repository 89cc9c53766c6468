"""A microarray as the user describes it, and its cores as they are found on one slide."""

import re
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import WrongChoice
from wsi_pipeline.core.records import Record

MAX_POSITIONS = 5000
TURNS_DEG = (0, 90, 180, 270)

Status = Literal["ok", "small", "doubled", "displaced", "missing", "empty", "unexpected"]
UNCERTAIN = ("doubled", "displaced")
"""Such a core may hold another patient's tissue."""


class MapMismatch(WrongChoice):
    """The cores cannot be told apart with certainty."""

    def __init__(self, message: str, picture: bytes | None = None) -> None:
        super().__init__(message)
        self.picture = picture
        """A PNG file that shows the doubt."""


class Position(Record):
    core: str
    row: int = 0
    column: int = 0
    """Both count from 0, and go on through any blank lines between the map's sectors."""
    patient_id: str = ""
    is_empty: bool = False
    """No core was ever put here."""
    is_missing: bool = False
    """The user has marked its core as unusable."""
    metadata: dict[str, str] = {}
    outline: tuple[tuple[float, float], ...] = ()
    """The outline of a core from QuPath, in that file's coordinates."""


class Anchor(Record):
    """The user's word that the core at a place is this one."""

    core: str
    x_px: float
    y_px: float


class Orientation(Record):
    """What to do to the map so that it looks like the scan: first flip it, then turn it."""

    flip: bool = False
    """Whether left and right are swapped."""
    turn_deg: int = 0
    """The turn, clockwise."""

    def apply(self, table: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.rot90(table[:, ::-1] if self.flip else table, -self.turn_deg // 90)

    def __str__(self) -> str:
        return f"--tma-turn {self.turn_deg}" + " --tma-flip" * self.flip


class ArrayMap(Record):
    """The map of one slide's microarray."""

    positions: tuple[Position, ...]
    orientation: Orientation | None = None
    """The map's orientation, if the user has stated one."""
    anchors: tuple[Anchor, ...] = ()

    @property
    def has_outlines(self) -> bool:
        """Whether the map holds the cores' outlines, so that they need not be found."""
        return bool(self.positions[0].outline)

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json"))

    def anchor_problem(self) -> str | None:
        """What is wrong if an anchor names none of the cores."""
        filled = {core_key(one.core) for one in self.positions if not one.is_empty}
        for anchor in self.anchors:
            if core_key(anchor.core) not in filled:
                return f"it has no core {anchor.core!r} to anchor. Name one with a patient."
        return None

    def table(self) -> NDArray[np.intp]:
        """The index of the position in each row and column; -1 where there is none."""
        places = np.array([(one.row, one.column) for one in self.positions])
        table = np.full(places.max(axis=0) + 1, -1)
        table[*places.T] = np.arange(len(places))
        return table


class Core(Record):
    """One position of the map, on one slide. Coordinates are level-0 pixels."""

    core: str
    patient_id: str
    metadata: dict[str, str]
    status: Status
    x_px: float
    y_px: float
    """The core's middle, or where it would be."""
    outline: tuple[tuple[float, float], ...] = ()
    """The outline of its tissue, if it has any. No two overlap, unless the user drew them so."""


def core_key(name: str) -> tuple[str, ...]:
    """Equal for the ways to write one core's name: A1, a-1 and A 01."""
    return tuple(part.lstrip("0") for part in re.findall(r"[^\W\d_]+|\d+", name.casefold()))
