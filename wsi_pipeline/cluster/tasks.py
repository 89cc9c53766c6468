"""Running a slide's steps: on a Dask cluster, or one after another with no cluster at all."""

from __future__ import annotations

import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, cast

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result", covariant=True)


class Held(Protocol[Result]):
    """A value that stays on the workers. Passed to a task, it arrives as the value itself."""

    def result(self) -> Result: ...


def _nothing(item: object) -> tuple[()]:
    return ()


class Tasks(Protocol):
    """Where one slide's work is done."""

    @property
    def threads(self) -> float:
        """How many tasks the slide can expect to have at work at once."""

    def start(self, function: Callable[..., Value], *arguments: object) -> Held[Value]:
        """Start a task, whose value stays where it is computed."""

    def get(self, held: Held[Value]) -> Value:
        """Wait for a task, and fetch its value. That should be small."""

    def map(
        self,
        function: Callable[..., Value],
        items: Iterable[Item],
        *shared: object,
        own: Callable[[Item], Iterable[object]] = _nothing,
    ) -> Iterator[tuple[Item, Value]]:
        """Yield ``(item, function(item, *shared, *own(item)))`` for each item, in any order."""


@dataclass(frozen=True)
class _Done(Generic[Value]):
    value: Value

    def result(self) -> Value:
        return self.value


class InlineTasks:
    """Runs each task at once, in the calling thread."""

    threads = 1

    def start(self, function: Callable[..., Value], *arguments: object) -> Held[Value]:
        return _Done(function(*(one.value if isinstance(one, _Done) else one for one in arguments)))

    def get(self, held: Held[Value]) -> Value:
        return held.result()

    def map(
        self,
        function: Callable[..., Value],
        items: Iterable[Item],
        *shared: object,
        own: Callable[[Item], Iterable[object]] = _nothing,
    ) -> Iterator[tuple[Item, Value]]:
        return ((item, self.start(function, item, *shared, *own(item)).result()) for item in items)


def hold(value: Value) -> Value:
    """Return a value. Run as a task, this sends it to the workers once, for many to share."""
    return value


def count_threads(client: Client) -> int:
    return sum(client.nthreads().values())


class ClusterTasks:
    """One slide's tasks on a cluster. Those of a higher ``priority`` run first.

    ``slides_left`` share the cluster, this one among them. Setting ``stop`` makes every wait raise
    ``CancelledError``.
    """

    def __init__(
        self, client: Client, *, priority: int, stop: threading.Event, slides_left: int = 1
    ) -> None:
        self._client = client
        self._priority = priority
        self._stop = stop
        self._slides_left = slides_left
        self._threads = (0, 0.0)

    @property
    def threads(self) -> float:
        return count_threads(self._client) / self._slides_left

    def start(self, function: Callable[..., Value], *arguments: object) -> Future[Value]:
        # Keys show in logs and dashboards, so they say nothing about the slide.
        key = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, priority=self._priority)

    def get(self, held: Held[Value]) -> Value:
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        cast("Future", held).add_done_callback(finished.put)
        return self._next(finished).result()

    def map(
        self,
        function: Callable[..., Value],
        items: Iterable[Item],
        *shared: object,
        own: Callable[[Item], Iterable[object]] = _nothing,
    ) -> Iterator[tuple[Item, Value]]:
        """Keeps few tasks in flight, so that the scheduler does not grow with the slide."""
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running: dict[Future, Item] = {}

        def collect() -> tuple[Item, Value]:
            future = self._next(finished)
            outcome = running.pop(future), future.result()
            future.release()  # While it is held, a task runs again whenever its worker dies.
            return outcome

        try:
            for item in items:
                while len(running) >= self._window():
                    yield collect()
                future = self.start(function, item, *shared, *own(item))
                running[future] = item
                future.add_done_callback(finished.put)
            while running:
                yield collect()
        finally:
            for future in running:
                future.release()

    def _window(self) -> int:
        """Twice the cluster's threads, which change as jobs start and end."""
        if time.monotonic() > self._threads[1]:
            self._threads = count_threads(self._client), time.monotonic() + 2
        return 2 * max(self._threads[0], 2)

    def _next(self, finished: queue.SimpleQueue[Future]) -> Future:
        while not self._stop.is_set():
            try:
                return finished.get(timeout=0.2)
            except queue.Empty:
                continue
        raise CancelledError
