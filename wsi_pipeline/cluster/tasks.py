"""Running a slide's steps: on a Dask cluster, or one after another with no cluster at all."""

from __future__ import annotations

import queue
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, cast
from weakref import WeakSet

if TYPE_CHECKING:
    from distributed import Client, Future

Item = TypeVar("Item")
Value = TypeVar("Value")
Result = TypeVar("Result", covariant=True)


class Held(Protocol[Result]):
    """A value that stays on the workers. Passed to a task, it arrives as the value itself."""

    def result(self) -> Result: ...


class Tasks(Protocol):
    """Where one slide's work is done."""

    @property
    def threads(self) -> float:
        """How many tasks the slide can expect to have at work at once."""

    def start(
        self, function: Callable[..., Value], *arguments: object, can_wait: bool = False
    ) -> Held[Value]:
        """Start a task, whose value stays where it is computed.

        One that ``can_wait`` runs only while the slide's other tasks leave a thread idle.
        """

    def get(self, held: Held[Value]) -> Value:
        """Wait for a task, and fetch its value. That should be small."""

    def as_they_end(self, tasks: Mapping[Item, Held[Value]]) -> Iterator[Item]:
        """The keys of some tasks, each once its task has ended."""

    def cancel(self) -> None:
        """Give up every task that was started. One that is running still runs to its end."""


@dataclass(frozen=True)
class _Done(Generic[Value]):
    value: Value

    def result(self) -> Value:
        return self.value


class InlineTasks:
    """Runs each task at once, in the calling thread."""

    threads = 1

    def start(
        self, function: Callable[..., Value], *arguments: object, can_wait: bool = False
    ) -> Held[Value]:
        return _Done(function(*(one.value if isinstance(one, _Done) else one for one in arguments)))

    def get(self, held: Held[Value]) -> Value:
        return held.result()

    def as_they_end(self, tasks: Mapping[Item, Held[Value]]) -> Iterator[Item]:
        return iter(list(tasks))

    def cancel(self) -> None:
        pass


def hold(value: Value) -> Value:
    """Return a value. Run as a task, this sends it to the workers once, for many to share."""
    return value


def gather(*values: object) -> None:
    """Do nothing. Run as a task, this ends once all the tasks that it is given have ended."""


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
        self._started: WeakSet[Future] = WeakSet()

    @property
    def threads(self) -> float:
        return count_threads(self._client) / self._slides_left

    def start(
        self, function: Callable[..., Value], *arguments: object, can_wait: bool = False
    ) -> Future[Value]:
        future = self._client.submit(
            function,
            *arguments,
            # Keys show in logs and dashboards, so they say nothing about the slide.
            key=f"{function.__name__.strip('_')}-{uuid.uuid4().hex}",
            priority=2 * self._priority - can_wait,
            # Such a task goes to the first idle worker. Any other would queue up on those that
            # hold its small arguments, and be spread only a second later.
            _data_producer=True,
        )
        self._started.add(future)
        return future

    def get(self, held: Held[Value]) -> Value:
        next(self.as_they_end({0: held}))
        return held.result()

    def as_they_end(self, tasks: Mapping[Item, Held[Value]]) -> Iterator[Item]:
        ended: queue.SimpleQueue[Item] = queue.SimpleQueue()
        for item, future in tasks.items():
            cast("Future", future).add_done_callback(partial(_put, ended, item))
        return (self._next(ended) for _ in range(len(tasks)))

    def cancel(self) -> None:
        for future in list(self._started):
            future.release()

    def map(
        self, function: Callable[..., Value], items: Iterable[Item], *shared: object
    ) -> Iterator[tuple[Item, Value]]:
        """Yield ``(item, function(item, *shared))`` for each item, in any order.

        Few tasks are in flight at a time, so the values may be large.
        """
        ended: queue.SimpleQueue[Item] = queue.SimpleQueue()
        running: dict[Item, Future] = {}

        def collect() -> tuple[Item, Value]:
            item = self._next(ended)
            return item, running.pop(item).result()

        for item in items:
            while len(running) >= self._window():
                yield collect()
            running[item] = self.start(function, item, *shared)
            running[item].add_done_callback(partial(_put, ended, item))
        while running:
            yield collect()

    def _window(self) -> int:
        """Twice the cluster's threads, which change as jobs start and end."""
        if time.monotonic() > self._threads[1]:
            self._threads = count_threads(self._client), time.monotonic() + 2
        return 2 * max(self._threads[0], 2)

    def _next(self, ended: queue.SimpleQueue[Item]) -> Item:
        while not self._stop.is_set():
            try:
                return ended.get(timeout=0.2)
            except queue.Empty:
                continue
        raise CancelledError


def _put(ended: queue.SimpleQueue[Item], item: Item, future: Future) -> None:
    ended.put(item)
