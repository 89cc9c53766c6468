"""One slide's pass through its stages: what they hand on to each other, and how they do work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any, TypeVar

from wsi_pipeline.cluster.tasks import Held, Tasks, hold
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.pipeline.plan import Plan
from wsi_pipeline.pipeline.search import Search, read_search
from wsi_pipeline.pipeline.slide_model import SlideModel, read_model
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.tma.array_map import Core
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches, as_table, write_batch
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.ome_zarr.images import ImageWriter
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import ASSIGN, DETECT, MEASURE, Stage
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.workspace import Workspace

if TYPE_CHECKING:
    from wsi_pipeline.pipeline.stages.fit import Fit

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(eq=False)
class Work:
    """What a stage's ``run`` is given. Pixels and nuclei stay on the workers and in the store.

    A stage sets ``model``, ``rows`` or ``cores`` for the later ones. If the plan skips that stage,
    they are read from the stored result. Whatever is stored must have one writer, which writes the
    same bytes each time, since Dask may run a function more than once.
    """

    task: Task
    plan: Plan
    workspace: Workspace
    workers: Tasks
    summary: Summary
    advance: Callable[[float], None] = lambda share: None
    """Is told the share of the present stage that is done."""
    meanwhile: list[Held[None]] = field(default_factory=list)
    """Tasks that no stage waits for. They must end before the result is published."""
    measuring: dict[Box, Held[Folder | None]] = field(default_factory=dict)
    """The tasks that measure each shard. They fill the threads that detection's end leaves idle."""
    fit: Held[Fit] | None = None

    def does(self, stage: Stage) -> bool:
        """Whether a stage is part of this pass."""
        return self.plan.first is not None and not stage.is_before(self.plan.first)

    def note(self, **facts: object) -> None:
        """Set some fields of the summary."""
        self.summary = self.summary.model_copy(update=facts)

    def hold(self, value: Value) -> Held[Value]:
        """Send a value to the workers once. As an argument of theirs, it arrives as itself."""
        return self.workers.start(hold, value)

    def start(
        self, function: Callable[..., Value], *arguments: object, can_wait: bool = False
    ) -> Held[Value]:
        """`Tasks.start`, for a function that must find the workspace open."""
        checked = update_wrapper(partial(_in_workspace, self.workspace, function), function)
        return self.workers.start(checked, *arguments, can_wait=can_wait)

    def compute(self, function: Callable[..., Value], *arguments: object) -> Value:
        """Call a function on a worker, and fetch its value, which should be small."""
        return self.workers.get(self.start(function, *arguments))

    def start_each(
        self,
        function: Callable[..., Value],
        items: Iterable[Item],
        *shared: object,
        own: Callable[[Item], Iterable[object]] = lambda item: (),
        can_wait: bool = False,
    ) -> dict[Item, Held[Value]]:
        """For each item, start ``function(item, task, *shared, *own(item))``."""
        return {
            item: self.start(function, item, self.held_task, *shared, *own(item), can_wait=can_wait)
            for item in items
        }

    def collect(self, tasks: dict[Item, Held[Value]]) -> dict[Item, Value]:
        """Take tasks out of ``tasks`` as they end, and give their values, which should be small."""
        count, values = len(tasks), {}
        for item in self.workers.as_they_end(tasks):
            # While it is held, a task runs again whenever its worker dies.
            values[item] = tasks.pop(item).result()
            self.advance(len(values) / count)
        return values

    def map(
        self, function: Callable[..., Value], items: Iterable[Item], *shared: object
    ) -> dict[Item, Value]:
        """For each item, the small value of ``function(item, task, *shared)`` on a worker."""
        return self.collect(self.start_each(function, items, *shared))

    def add_columns(self, function: Callable[..., Mapping[str, object]], *shared: object) -> None:
        """Give each batch of the rows the columns ``function(rows, index, task, *shared)``."""
        store = partial(_store_columns, function, self.workspace.parts / function.__name__)
        update_wrapper(store, function)  # Tasks are named after their functions.
        files = self.map(store, range(len(self.rows)), self.hold(self.rows), *shared)
        self.rows = self.rows.with_additions([files[index] for index in sorted(files)])

    @property
    def staged(self) -> Folder:
        """Where the stages write. It also holds the small files of the stages that are skipped."""
        return self.workspace.staged

    @property
    def result(self) -> StoredSlide:
        """The new result, as far as it has come."""
        return StoredSlide(self.staged, self.summary)

    @cached_property
    def held_task(self) -> Held[Task]:
        return self.hold(self.task)

    @cached_property
    def model(self) -> SlideModel:
        model = read_model(self.staged)
        assert model is not None
        return model

    @cached_property
    def search(self) -> Search:
        """What the task searches. The shards stay as they were cut when they were detected."""
        task, done = self.task, read_search(self._detected)
        assert done is not None
        search = Search.of(self.model, task.regions, task.settings, task.tma)
        return search.model_copy(update={"shard_px": done.shard_px})

    @property
    def detections(self) -> DetectionStore:
        return DetectionStore(self._detected / layout.DETECTIONS)

    @cached_property
    def found(self) -> Found:
        """The detections of the shards that the task searches."""
        if self.does(MEASURE):
            return Found(
                self.detections, self.search.shards(self.model), self.task.settings, self.model.grid
            )
        return Found(
            self.detections, self.detections.shards(), self.task.settings, self.result.grid
        )

    @cached_property
    def depths(self) -> ImageWriter:
        """The stain depths. If the user wants no images, they last only as long as this pass."""
        is_kept = self.task.settings.output.images or not self.does(DETECT)
        place = self._detected if is_kept else self.workspace.parts
        return ImageWriter(place / layout.IMAGES, self.model.grid, self.search.shard_px, is_kept)

    @cached_property
    def rows(self) -> Batches:
        """The nuclei. Those that the review excludes are among them until they are assigned."""
        whole, table = (self.workspace.folder / name for name in (layout.UNREVIEWED, layout.TABLE))
        return Batches(table=whole if self.does(ASSIGN) and whole.exists() else table)

    @cached_property
    def cores(self) -> list[Core]:
        """The cores of a microarray; none for any other slide."""
        return [one.core for one in StoredSlide(self.workspace.folder, self.plan.stored).cores]

    @property
    def _detected(self) -> Folder:
        return self.staged if self.does(DETECT) else self.workspace.folder


def _in_workspace(
    workspace: Workspace, function: Callable[..., Value], *arguments: object
) -> Value:
    if not workspace.is_open():
        raise SlideError(
            f"{workspace.folder}: a worker cannot see this folder. "
            "Put the results where every node can reach them."
        )
    return function(*arguments)


def _store_columns(
    function: Callable[..., Any],
    folder: Folder,
    index: int,
    task: Task,
    rows: Batches,
    *shared: object,
) -> Folder:
    columns = as_table(function(rows, index, task, *shared), task.columns)
    write_batch(file := folder / f"{index}.arrow", columns)
    return file
