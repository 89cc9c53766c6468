"""What the pipeline asks of a nucleus detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.stain.model import StainModel


@dataclass(frozen=True)
class Tile:
    """A rectangle of analysed pixels. Both arrays are C-contiguous."""

    rgb: NDArray[np.uint8]
    """The pixels, of shape (rows, columns, 3)."""
    depths: NDArray[np.uint16]
    """The depths (stains, rows, columns) in thousandths of OD, the nuclear stain first."""
    origin: tuple[int, int] = (0, 0)
    """Row and column of the first pixel on the slide's analysis grid."""
    needed: tuple[int, int, int, int] | None = None
    """Top, left, bottom and right in the tile. Only nuclei with a pixel in there will be used."""


class FittedDetector(Protocol):
    """A detector fitted to one slide. It is immutable, can be pickled and serves many threads."""

    @property
    def reach_px(self) -> int:
        """How far beyond a pixel the detector must see to get that pixel's whole nucleus right."""

    def label(self, tile: Tile) -> NDArray[np.int32]:
        """Label image of the tile's shape: 0 for background, small positive numbers for nuclei.

        Each nucleus is one 4-connected piece without holes. Numbers may be skipped.
        """

    def describe(self) -> dict[str, Any]:
        """The fitted values, as JSON types, for the slide's summary.

        Sentences listed under ``"warnings"`` join the slide's warnings.
        """


class Traits(NamedTuple):
    """What a detector says of each nucleus besides its outline, by label."""

    probability: NDArray[np.float32]
    types: NDArray[np.uint8]
    """Each nucleus's log odds of the cell types (labels, types), in the network's steps."""
    features: NDArray[np.uint8]
    """The network's features of each nucleus, of shape (labels, features)."""


class Findings(NamedTuple):
    """The nuclei of one tile."""

    box: Box
    """Where the labels lie on the slide's analysis grid."""
    labels: NDArray[np.int32]
    traits: Traits | None = None
    edges: NDArray[np.uint8] | None = None
    """Soft edges in the shape of the labels, by which outlines are drawn between pixels: levels
    that fall through 128 where a nucleus ends."""


@runtime_checkable
class Scanner(FittedDetector, Protocol):
    """A fitted detector that takes a window of many tiles, and does no more work than it must."""

    @property
    def alignment_px(self) -> int:
        """A window's corner must be a multiple of this, and so of the squares' side."""

    def scan(
        self,
        rgb: NDArray[np.uint8],
        window: Box,
        wanted: NDArray[np.bool_],
        boxes: Sequence[Box],
        stains: StainModel,
    ) -> Iterator[Findings]:
        """Find the nuclei of some boxes in turn, from the pixels of a window.

        ``wanted`` is a map of the window's squares. The nuclei that have their centroid both on a
        wanted square and in the box are right; the rest may be anything. The window reaches
        ``reach_px`` beyond the boxes, or to the slide's edge.
        """


class Detector(Protocol):
    """Something that learns a slide from a sample of its tissue."""

    @property
    def name(self) -> str:
        """Identifies the method and its parameters: results under another name are not reused."""

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        """Fit to tissue patches whose pixels are ``mpp`` µm wide."""


class Abilities(Record):
    """What a detector can give besides outlines. It states them as its attribute ``abilities``."""

    probability: bool = False
    """Whether it says how likely each object is to be one nucleus."""
    types: tuple[str, ...] = ()
    """The cell types that it tells apart, in the order of its `Traits`."""
    features: str | None = None
    """Names the features of its `Traits`. Those under another name mean something else."""
    mpp: float | None = None
    """The pixel size that it works at, in µm, if it has one of its own."""


def abilities_of(detector: Detector | None) -> Abilities:
    """What a detector can give. One that states nothing gives outlines alone."""
    return getattr(detector, "abilities", None) or Abilities()


def features_of(detector: Detector) -> str:
    """The name that a classifier knows a detector by. It differs between a network's weights."""
    return abilities_of(detector).features or detector.name
