"""The progress bar, the line for each slide, and the closing line."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from wsi_pipeline.pipeline.progress import Outcome, Progress

if TYPE_CHECKING:
    import rich.progress

LOG_EVERY_SECONDS = 30
"""How often progress is noted where there is no terminal to draw a bar on."""


class ConsoleProgress(Progress):
    """Prints a run's progress on standard error."""

    def __init__(self, *, quiet: bool = False) -> None:
        """Start the clock. If ``quiet``, nothing but errors is printed about single slides."""
        self._quiet = quiet
        self._outcomes: list[Outcome] = []
        self._shares: dict[str, float] = {}
        self._bar: rich.progress.Progress | None = None
        self._started = self._began = self._noted = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    @property
    def failed(self) -> int:
        return sum(outcome.error is not None for outcome in self._outcomes)

    def begin(self, slide_ids: Sequence[str]) -> None:
        self._shares = dict.fromkeys(slide_ids, 0.0)
        self._began = self._noted = time.monotonic()
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.SpinnerColumn(),
                progress.BarColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
            )
            self._bar.add_task("starting", total=1)
            self._bar.start()

    def advance(self, slide_id: str, share: float) -> None:
        self._shares[slide_id] = share
        shares, now = list(self._shares.values()), time.monotonic()
        done = sum(shares) / len(shares)
        left = duration((now - self._began) * (1 - done) / done)
        slides = f"{shares.count(1)} of {len(shares)} slides, " * (len(shares) > 1)
        text = f"{done:.0%}, {slides}about {left} left"
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done, description=text)
        elif done < 1 and now - self._noted > LOG_EVERY_SECONDS:
            self._noted = now
            print(text, file=sys.stderr)

    def finish(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        summary = outcome.summary
        if summary.slide_id in self._shares:
            self.advance(summary.slide_id, 1)
        if outcome.error is not None:
            print(f"error: {outcome.error}", file=sys.stderr)
        elif not outcome.skipped and not self._quiet:
            if outcome.redone is not None:
                print(f"{summary.slide_id}: {outcome.redone}", file=sys.stderr)
            if summary.run_status == "no_tissue":
                print(f"{summary.slide_id}: no_tissue. {summary.reason}", file=sys.stderr)
            elif len(self._shares) > 1:
                print(f"{summary.slide_id}: {summary.nuclei:,} nuclei", file=sys.stderr)
            for warning in summary.warnings:
                print(f"warning: {summary.slide_id}: {warning}", file=sys.stderr)

    def closing_line(self, results: str, *, summarized: bool) -> str | None:
        """Count, area, time and where to look; None if all there is to say was one error."""
        outcomes = self._outcomes
        if len(outcomes) == self.failed == 1:
            return None
        nuclei = sum(outcome.summary.nuclei or 0 for outcome in outcomes)
        area = sum(outcome.summary.analysed_mm2 or 0 for outcome in outcomes)
        skipped = sum(outcome.skipped for outcome in outcomes)
        notes = [f"{skipped} already done"] * bool(skipped)
        notes += [f"{self.failed} failed"] * bool(self.failed)
        slides = f"{len(outcomes)} slide{'s' * (len(outcomes) != 1)}"
        slides += f" ({', '.join(notes)})" if notes else ""
        place = (results or ".").rstrip("/")
        if len(outcomes) == 1:
            place += f"/{outcomes[0].summary.slide_id}/report.html"
        elif summarized:
            place += "/report.html"
        elapsed = duration(time.monotonic() - self._started)
        detectors = sorted({one.summary.detector.get("name") or "" for one in outcomes} - {""})
        found = f" Detector: {', '.join(detectors)}." * bool(detectors)
        return f"{nuclei:,} nuclei in {area:,.2f} mm² of {slides}, in {elapsed}.{found} See {place}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
