"""The slow work that a review calls for, done in order on one thread."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from wsi_pipeline.core.errors import PipelineError

logger = logging.getLogger(__name__)


class Lesson(NamedTuple):
    """Types that have been learnt and recorded."""

    said: str
    """What they were learnt from, and how well."""
    take_back: Callable[[], None]


class Updates(Protocol):
    """The commands that a review needs."""

    def refresh(self, slide_ids: Iterable[str] | None) -> None: ...
    def learn(self, slide_id: str) -> Lesson: ...


class Background:
    """The queue of updates. Safe to use from several threads."""

    def __init__(self, updates: Updates) -> None:
        self._updates, self._worker = updates, ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._last: Future[None] | None = None
        self._due: list[Iterable[str] | None] = []
        self.done = 0
        """The number of updates that have ended."""
        self.said = ""
        """What became of the last Learn."""
        self.failure = ""
        """Why the tables lack a step that was saved, if they do."""

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def close(self) -> None:
        """Wait until the tables have all that was reviewed."""
        self._worker.shutdown()

    def refresh(self, slide_ids: Iterable[str] | None = ()) -> None:
        """Bring these slides up to date, or with None all of them, and then the tables."""
        with self._lock:
            self._due.append(slide_ids)
        self._submit(self._refresh)

    def learn(self, slide_id: str) -> Callable[[], None]:
        """Learn the types of the slides that are like this one. Gives the way to take that back."""
        lessons: list[Lesson] = []

        def learn() -> str:
            self.said = "Learning…"
            lessons.append(self._updates.learn(slide_id))
            return lessons[0].said

        def take_back() -> str:
            for lesson in lessons:  # There is none if learning failed.
                lesson.take_back()
            return "The types are as they were before Learn."

        self._change_types(learn)
        return lambda: self._change_types(take_back)

    def _change_types(self, change: Callable[[], str]) -> None:
        def work() -> None:
            try:
                said = change()
            except Exception as error:  # The reviewer must hear of it, and the server must go on.
                said = _explained(error)
            else:
                with self._lock:
                    self._due.append(None)
                self._refresh()
            self.said = said

        self._submit(work)

    def _submit(self, work: Callable[[], None]) -> None:
        with self._lock:
            self._last = self._worker.submit(work)

    def _refresh(self) -> None:
        """One update serves all the steps that wait. If it fails, they wait for the next."""
        with self._lock:
            due = list(self._due)
        if not due:
            return
        try:
            self._updates.refresh(
                None if None in due else sorted({n for d in due for n in d or ()})
            )
        except Exception as error:
            self.failure = f"The tables could not be updated. {_explained(error)}"
        else:
            self.failure = ""
            with self._lock:
                del self._due[: len(due)]
        self.done += 1


def _explained(error: Exception) -> str:
    logger.debug("An update failed.", exc_info=error)
    return str(error) if isinstance(error, PipelineError | OSError) else repr(error)
