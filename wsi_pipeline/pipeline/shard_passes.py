"""The stages that work on pixels, as Dask work: fit, then detect and measure shard by shard."""

from collections.abc import Callable
from dataclasses import dataclass

import imagecodecs

from wsi_pipeline.cluster.tasks import Held, Tasks, hold
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline import shard_tasks
from wsi_pipeline.pipeline.planning.plan import Plan
from wsi_pipeline.pipeline.planning.request import Request
from wsi_pipeline.pipeline.progress import Clock
from wsi_pipeline.pipeline.search import Search, read_search, write_search
from wsi_pipeline.pipeline.shard_tasks import ShardWork
from wsi_pipeline.pipeline.slide_model import SlideModel, read_model, write_model
from wsi_pipeline.pipeline.stages.detect import halo_px
from wsi_pipeline.pipeline.stages.fit import Fit, restore_fit, start_fit
from wsi_pipeline.pipeline.stages.identity import check_ids_fit
from wsi_pipeline.pipeline.stages.tissue_map import measure_areas, with_areas
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.ome_zarr.images import LABEL_TYPES, OWNED_LEVELS, ImageWriter
from wsi_pipeline.store.stages import Stage
from wsi_pipeline.store.summary import Stain, Summary
from wsi_pipeline.store.workspace import Workspace
from wsi_pipeline.tissue.classes import Square

# Typical shares of a slide's time that have passed at the end of each stage.
_FITTED, _DETECTED, _MEASURED = 0.06, 0.8, 0.93


@dataclass
class ShardPasses:
    """One slide's."""

    request: Request
    plan: Plan
    task: Task
    held_task: Held[Task]
    workspace: Workspace
    tasks: Tasks
    advance: Callable[[float], None]
    clock: Clock

    def run(self) -> tuple[Summary, Batches]:
        """What was found, and the measured rows. The images still lack `finish_images`."""
        tasks = self.tasks
        self._detects = self.plan.first is not Stage.MEASURE
        self._work = work = self._fit_and_detect() if self._detects else self._stored_work()
        if work.labels is not None:
            artefacts = {int(kind): kind.name.lower() for kind in Square if kind > Square.TISSUE}
            work.labels.create_labels(artefacts)
        self._held_work = tasks.start(hold, work)
        self._mask = tasks.start(shard_tasks.store_mask, self.held_task, self._held_work)
        areas = tasks.start(measure_areas, self.held_task, work.model.grid, self._mask)
        counts = {}
        measuring = tasks.map(
            shard_tasks.store_measurements, work.shards, self.held_task, self._held_work
        )
        for shard, count in measuring:
            counts[shard] = count
            self.advance(_DETECTED + (_MEASURED - _DETECTED) * len(counts) / len(work.shards))
        summary = with_areas(
            self._describe(work.model, sum(counts.values())), tasks.get(areas), self.task
        )
        self.clock.note(Stage.MEASURE)
        return summary, Batches(
            [work.rows_file(shard) for shard in sorted(counts) if counts[shard]]
        )

    def finish_images(self) -> None:
        """The mask as label images, and the levels that no single shard's task could write."""
        tasks, writer = self.tasks, self._work.labels
        if writer is None:
            return
        filled = tasks.get(tasks.start(shard_tasks.filled_shards, self._mask, self._held_work))
        list(tasks.map(shard_tasks.store_mask_images, filled, self._mask, writer))
        layers = [*["depths"] * self._detects, *LABEL_TYPES]
        for level in range(OWNED_LEVELS, writer.levels):
            shards = writer.upper_shards(layers, level, {*filled, *self._work.shards})
            list(tasks.map(writer.write_upper_shard, shards))

    def _fit_and_detect(self) -> ShardWork:
        task, tasks, staged = self.task, self.tasks, self.workspace.staged
        fit, model = self._fit()
        check_ids_fit(model.grid, task.source)
        search, has_images = (
            Search.of(model, task.regions, task.settings, task.tma),
            task.settings.output.images,
        )
        write_search(staged, search)
        place = staged if has_images else self.workspace.parts
        images = ImageWriter(place / layout.IMAGES, model.grid, search.shard_px, has_images)
        images.create_depths(list(zip(model.stains.names, model.stains.vectors, strict=True)))
        work = self._shard_work(model, search, staged, images, images if has_images else None)
        self.clock.note(Stage.FIT)

        self.advance(_FITTED)
        shared = self.held_task, fit, tasks.start(hold, work)
        for done, _ in enumerate(tasks.map(shard_tasks.store_detections, work.shards, *shared), 1):
            self.advance(_FITTED + (_DETECTED - _FITTED) * done / len(work.shards))
        self.clock.note(Stage.DETECT)
        return work

    def _fit(self) -> tuple[Held[Fit], SlideModel]:
        """A model that was saved, by a finished run or an interrupted one, is not fitted again."""
        task, tasks, staged = self.task, self.tasks, self.workspace.staged
        if self.plan.first is Stage.DETECT:
            self.workspace.carry_over(layout.THUMBNAIL, layout.MODEL)
        if (model := read_model(staged)) and (restored := restore_fit(task, model)):
            return tasks.start(hold, restored), model
        fit = start_fit(self.held_task, tasks, patches=task.settings.tissue.sample_patches)
        return fit, tasks.get(tasks.start(_store_fit, self.held_task, fit, staged))

    def _stored_work(self) -> ShardWork:
        """The shards stay as they were cut, and the labels are written anew beside the depths."""
        folder = self.request.folder
        model, done = read_model(folder), read_search(folder)
        assert model is not None and done is not None
        self.workspace.carry_over(layout.THUMBNAIL)
        search = Search.of(model, self.task.regions, self.task.settings, self.task.tma)
        search = search.model_copy(update={"shard_px": done.shard_px})
        depths, labels = (
            ImageWriter(place / layout.IMAGES, model.grid, done.shard_px)
            for place in (folder, self.workspace.staged)
        )
        return self._shard_work(model, search, folder, depths, labels)

    def _shard_work(
        self,
        model: SlideModel,
        search: Search,
        result: Folder,
        depths: ImageWriter,
        labels: ImageWriter | None,
    ) -> ShardWork:
        store = DetectionStore(result / layout.DETECTIONS)
        return ShardWork(model, search, search.shards(model), self.workspace, store, depths, labels)

    def _describe(self, model: SlideModel, nuclei: int) -> Summary:
        regions = self.task.regions
        found = Summary(
            slide_id=self.request.slide_id,
            run_status="ok",
            warnings=(
                *model.slide.warnings,
                *(regions.warnings if regions else ()),
                *model.warnings,
            ),
            nuclei=nuclei,
            analysed_within="slide" if regions is None or regions.only_exclusions else "regions",
            slide=model.slide.model_dump(mode="json"),
            grid=model.grid,
            detector={"name": self.request.detector.name, **model.detector},
        )
        fitted = {
            "stains": tuple(map(Stain.model_validate, model.stains.named_vectors())),
            "stain_model": model.stains,
            "tissue_model": model.tissue.model_dump(mode="json", exclude={"settings"}),
        }
        return found.model_copy(update=fitted) if model.has_tissue else found


def _store_fit(task: Task, fit: Fit, staged: Folder) -> SlideModel:
    """The model is written last, so that it vouches for the thumbnail."""
    assert fit.thumbnail is not None
    (staged / layout.THUMBNAIL).write_bytes(imagecodecs.jpeg8_encode(fit.thumbnail, level=85))
    facts = {"halo_px": halo_px(task, fit), **fit.model.detector}
    model = fit.model.model_copy(update={"detector": facts})
    write_model(staged, model)
    return model
