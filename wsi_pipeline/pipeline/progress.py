"""How a run goes, as its caller hears it."""

from collections.abc import Sequence
from typing import NamedTuple

from wsi_pipeline.store.summary import Summary


class Outcome(NamedTuple):
    """What became of one slide."""

    summary: Summary
    skipped: bool = False
    """Whether the slide's result was already there."""
    error: str | None = None
    """Why it failed. Unlike the summary's reason, this names the slide's file."""
    redone: str | None = None
    """Which stages of an earlier result were done again, and why."""


class Progress:
    """Hears how a run goes. It is called from several threads; this one ignores it all."""

    def begin(self, slide_ids: Sequence[str]) -> None:
        """These slides are about to be analysed.

        Args:
            slide_ids: The slides of the run.
        """

    def advance(self, slide_id: str, share: float) -> None:
        """This share of the slide's work is done.

        Args:
            slide_id: The slide's id.
            share: How much of its work is done, from 0 to 1.
        """

    def finish(self, outcome: Outcome) -> None:
        """A slide is done, was skipped, or failed.

        Args:
            outcome: What became of the slide.
        """
