"""How a run goes: what its caller hears, and how long its stages take."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from wsi_pipeline.store.stages import Stage
from wsi_pipeline.store.summary import Summary


class Outcome(NamedTuple):
    """What became of one slide."""

    summary: Summary
    skipped: bool = False
    """Its result was already there."""
    error: str | None = None
    """Why it failed. Unlike the summary's reason, this names the slide's file."""
    redone: str | None = None
    """Which stages of an earlier result were done again, and why."""


class Progress:
    """Hears how a run goes. It is called from several threads; this one ignores it all."""

    def begin(self, slide_ids: Sequence[str]) -> None:
        """These slides are about to be analysed."""

    def advance(self, slide_id: str, share: float) -> None:
        """This share of the slide's work is done."""

    def finish(self, outcome: Outcome) -> None:
        """A slide is done, was skipped, or failed."""


class Clock:
    """The wall time of each stage."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = time.monotonic()

    def note(self, ended: Stage) -> None:
        before, self._last = self._last, time.monotonic()
        self.seconds[ended.value] = round(self._last - before, 2)
