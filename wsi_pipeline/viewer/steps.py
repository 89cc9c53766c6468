"""The steps of a review: each is saved at once, is done only once, and can be taken back."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import dropwhile
from typing import Literal, NamedTuple

from pydantic import Field

from wsi_pipeline.cohort.review import NO_VERDICT, save_verdict
from wsi_pipeline.cohort.verdicts import REJECTED, Verdict, read_verdicts, subject
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.records import Record
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.viewer.background import Background
from wsi_pipeline.viewer.marked_slide import Change, MarkedSlide

_ALL_EXCLUDED = "The whole slide was excluded."


class Step(Record):
    """One step as the page sends it. Places are x and y in level-0 pixels."""

    key: str = Field(max_length=100)
    """The page's name for the step."""
    tab: str = Field(default="", max_length=100)
    """The page's name for itself. A step without one counts as the only step of its tab."""
    do: Literal["judge", "exclude", "teach", "erase", "tumour", "learn", "undo"]
    core: str = Field(default="", max_length=200)
    """The core that is judged, if not the whole slide."""
    qc_status: Literal["", "accepted", "rejected"] = ""
    qc_reason: str = Field(default="", max_length=2000)
    name: str = Field(default="", max_length=200)
    """The type that is taught."""
    points: tuple[tuple[float, float], ...] = Field(
        default=((0, 0),), min_length=1, max_length=20_000
    )
    """A click, or the corners of an area."""
    reach: float = 0
    """How far from its click an eraser reaches."""
    how: Literal["add", "cut", "replace", "forget"] = "add"
    """What is done to the tumour."""
    step: str = Field(default="", max_length=100)
    """The key of the step to take back."""


class Outcome(NamedTuple):
    """What a step did."""

    reversal: Callable[[], None] | None = None
    """None if it changed nothing, or cannot be taken back."""
    said: str = ""
    subject: tuple[str, ...] = ()
    """What it decided as a whole, such as one verdict, even if that was so already."""


class Steps:
    """The steps that every tab has made. Safe to use from several threads."""

    def __init__(self, background: Background) -> None:
        self._background, self._lock = background, threading.Lock()
        self._outcomes: dict[str, Outcome] = {}
        self._deciders: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        """For each subject, the tab of each step that stands, by its key and in their order."""

    def __len__(self) -> int:
        return len(self._outcomes)

    def take(self, result: StoredSlide, step: Step) -> Outcome:
        """Do a step on a slide, unless it is done: a page repeats one that got no answer."""
        with self._lock:
            if step.key not in self._outcomes:
                self._outcomes[step.key] = outcome = self._do(result, step)
                if outcome.subject:
                    self._deciders[outcome.subject][step.key] = step.tab or step.key
            return self._outcomes[step.key]

    def _undo(self, key: str) -> None:
        """Take a step back, unless another tab has decided the same thing since, in any way."""
        if not (outcome := self._outcomes.get(key, Outcome())).reversal:
            return
        tabs = self._deciders[outcome.subject]
        since = list(dropwhile(key.__ne__, tabs))
        if len({tabs[one] for one in since}) > 1:
            raise UsageError("Another tab has decided on this since, so it stays as it is.")
        outcome.reversal()
        for one in {key, *since}:
            tabs.pop(one, None)
            self._outcomes[one] = Outcome()

    def _do(self, result: StoredSlide, step: Step) -> Outcome:
        match step.do:
            case "undo":
                self._undo(step.step)
                return Outcome()
            case "judge":
                return self._judge(result, Verdict(step.qc_status, step.qc_reason), step.core)
            case "learn":
                types = "types", *sorted(stain.name for stain in result.summary.stains)
                return Outcome(self._background.learn(result.folder.name), subject=types)
        slide = MarkedSlide(result)
        match step.do:
            case "exclude" if slide.would_leave_nothing(step.points):
                outcome = self._judge(result, Verdict(REJECTED, _ALL_EXCLUDED))
                return outcome._replace(said="No tissue would be left, so the slide is rejected.")
            case "exclude":
                return self._marked(slide, slide.exclude(step.points))
            case "teach":
                change = slide.teach(step.name, step.points)
                return self._marked(
                    slide, change, "No nucleus was found there, so nothing is marked."
                )
            case "erase":
                change = slide.erase(step.points[0], step.reach)
                return self._marked(slide, change, "There is no mark there.")
        outcome = self._marked(slide, slide.outline_tumour(step.how, step.points))
        return outcome._replace(subject=("tumour", result.folder.name))

    def _judge(self, result: StoredSlide, verdict: Verdict, core: str = "") -> Outcome:
        def stored() -> Verdict:
            verdicts = read_verdicts(result.folder.parent)
            return verdicts.get(subject(result.folder.name, core), NO_VERDICT)

        def save(new: Verdict, expected: Verdict) -> None:
            save_verdict(result, new, core, expected)
            self._background.refresh()

        outcome = Outcome(subject=("verdict", result.folder.name, core))
        if verdict == (before := stored()):
            return outcome
        save(verdict, before)
        # The sheet may reword a reason.
        return outcome._replace(reversal=partial(save, before, stored()))

    def _marked(self, slide: MarkedSlide, change: Change | None, if_none: str = "") -> Outcome:
        if change is None:
            return Outcome(said=if_none)

        def refresh() -> None:
            if change.kind != "example":  # Examples have no effect until Learn.
                self._background.refresh([slide.result.folder.name])

        def reverse() -> None:
            slide.take_back(change)
            refresh()

        refresh()
        return Outcome(reverse)
