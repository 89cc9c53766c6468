"""What ``inspect`` says of a slide."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.records import Record

NOTABLE_SHARE = 0.05
"""Artefacts that take more of the tissue than this get a warning."""


class Inspection(Record):
    """What ``inspect`` found out about a slide. What could not be found out is None."""

    slide_id: str
    path: str
    status: Literal["ok", "no_tissue", "failed"]
    """The ``run_status`` to expect."""
    problems: tuple[str, ...] = ()
    """Why a run would fail."""
    warnings: tuple[str, ...] = ()
    format: str | None = None
    width_px: int | None = None
    height_px: int | None = None
    levels: int | None = None
    mpp_x: float | None = None
    mpp_y: float | None = None
    mpp_source: str | None = None
    tissue_mm2: float | None = None
    """Stained area in the overview: fat and holes are not in it."""
    artefact_share: float | None = None
    """The share of a sample of the tissue that a run would leave out as ink, folds or blur."""
    blur_share: float | None = None
    """The share of that sample that is out of focus."""
    focus_unchecked: str | None = None
    """Why the focus of a usable slide was not checked."""
    nuclei: int | None = None
    """A rough forecast of the number of nuclei."""
    seconds: float | None = None
    """Forecast of a run on this slide alone, start-up included."""
    cpu_seconds: float | None = None
    disk_bytes: int | None = None


class Preview(NamedTuple):
    """A slide's thumbnail, and a rough map of Square values over the same area."""

    rgb: NDArray[np.uint8]
    squares: NDArray[np.uint8]
    patches: Sequence[tuple[NDArray[np.float64], NDArray[np.uint8]]] = ()
    """What was sampled at full size: (top, left, bottom, right) from 0 to 1, and its squares."""
