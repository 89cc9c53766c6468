"""Draw when the tasks of a run were at work, and project the run to more cores.

    python scripts/benchmarks/timeline.py SLIDE [run's options]

The scheduler loads this file too, and there it writes down every task.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

LOG = "WSI_PIPELINE_TIMELINE"
TICK_SECONDS, COLUMNS = 0.005, 90


class Span(NamedTuple):
    """One task, in seconds since the command began."""

    key: str
    needs: tuple[str, ...]
    can_wait: bool
    sent: float
    ready: float
    """When nothing but a lack of free threads kept it from starting."""
    start: float
    stop: float

    @property
    def name(self) -> str:
        return self.key.rpartition("-")[0]


class Timeline(NamedTuple):
    """The tasks of one command."""

    spans: list[Span]
    seconds: float

    def count(self, spans: list[Span], *, waiting: bool = False) -> np.ndarray:
        """How many tasks are at work in each tick, with or without those that could be."""
        ticks = np.arange(0, self.seconds, TICK_SECONDS)
        begun = np.sort([one.ready if waiting else one.start for one in spans])
        return begun.searchsorted(ticks) - np.sort([one.stop for one in spans]).searchsorted(ticks)

    @property
    def serial_seconds(self) -> float:
        """The time in which at most one task could run, with the command's start and end."""
        return TICK_SECONDS * np.count_nonzero(self.count(self.spans, waiting=True) <= 1)

    def projected_seconds(self, cores: int) -> float:
        """The same tasks, played again on more cores that are each as fast.

        A task needs its arguments. It is sent once all tasks of other names have ended that had
        ended when it was sent in the run, and as long after them. Tasks that can wait, and that
        are others' arguments, hold up only those.
        """
        waiting, ends, free = {}, dict[str, float](), np.zeros(cores)
        needed = {key for one in self.spans for key in one.needs}
        watched = [one for one in self.spans if not (one.can_wait and one.key in needed)]
        for span in self.spans:
            before = [one for one in watched if one.stop <= span.sent]
            lag = span.sent - max((one.stop for one in before), default=0)
            waiting[span] = [one.key for one in before if one.name != span.name], lag

        def ready(span: Span) -> float:
            awaited, lag = waiting[span]
            sent = lag + max((ends.get(key, np.inf) for key in awaited), default=0)
            return max(sent, free.min(), *(ends.get(key, np.inf) for key in span.needs))

        while waiting:
            span = min(waiting, key=lambda one: (ready(one), one.can_wait, one.sent))
            ends[span.key] = free[free.argmin()] = ready(span) + span.stop - span.start
            del waiting[span]
        return max(ends.values()) + self.seconds - max(one.stop for one in self.spans)

    def draw(self) -> None:
        by_name = defaultdict(list)
        for span in sorted(self.spans, key=lambda one: one.start):
            by_name[span.name].append(span)
        for name, spans in [*by_name.items(), ("all", self.spans)]:
            busy = [part.mean() for part in np.array_split(self.count(spans), COLUMNS)]
            bar = "".join(" .123456789#"[min(round(one) + (one > 0), 11)] for one in busy)
            spent = sum(one.stop - one.start for one in spans)
            print(f"{name[:22]:22} {len(spans):5} {spent:6.2f} s |{bar}|")


def record(*words: object) -> Timeline:
    """Run the command line with these words."""
    with tempfile.NamedTemporaryFile("r") as log:
        preload = {"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": repr([__file__]), LOG: log.name}
        command = [sys.executable, "-m", "wsi_pipeline", *map(str, words)]
        began = time.time()
        subprocess.run(command, env=os.environ | preload, check=True, capture_output=True)
        seconds, rows = time.time() - began, map(json.loads, log)
        return Timeline(
            [
                Span(key, tuple(needs), waits, *np.subtract(at, began))
                for key, needs, waits, *at in rows
            ],
            seconds,
        )


def dask_setup(scheduler: object) -> None:
    """Dask calls this in a scheduler that has this file as a preload."""
    from distributed import SchedulerPlugin

    log, sent, ready = Path(os.environ[LOG]).open("a", buffering=1), {}, {}  # noqa: SIM115

    class Recorder(SchedulerPlugin):
        def transition(self, key, start, finish, *_, startstops=(), **__):
            sent.setdefault(key, time.time())
            if finish in ("queued", "processing"):
                ready.setdefault(key, time.time())
            for one in startstops if finish == "memory" else ():
                if one["action"] == "compute":
                    task = scheduler.tasks[key]
                    needs, can_wait = [need.key for need in task.dependencies], task.priority[0] % 2
                    times = [min(when[key], one["start"]) for when in (sent, ready)]
                    row = key, needs, can_wait, *times, one["start"], one["stop"]
                    print(json.dumps(row), file=log)

    scheduler.add_plugin(Recorder())


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as results:
        timeline = record("run", *sys.argv[1:], "-o", results)
    timeline.draw()
    print(f"{timeline.seconds:.1f} s; at most one task could run for {timeline.serial_seconds:.1f}")
