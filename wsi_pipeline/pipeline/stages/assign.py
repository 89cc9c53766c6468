"""Assign: each nucleus to its region and its core, and out of the table if a review excludes it.

It needs only the rows and the mask, so a result of any age takes exclusions, with or without its
images, and keeps the numbers of all its other nuclei.
"""

import pyarrow as pa
import pyarrow.compute as pc

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.pipeline.stages.describe import columns_of, start_table
from wsi_pipeline.pipeline.stages.images import start_labels
from wsi_pipeline.pipeline.stages.tissue_map import ARTEFACTS, Areas, measure_areas
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.regions.tma.array_map import Core
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches, write_batch
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import DETECT, MEASURE

LABELS_KEPT = "Its label image still shows the excluded nuclei, since it has no detections."


def run(work: Work) -> None:
    """Place the regions, the exclusions and the cores on the slide's nuclei and tissue."""
    task, folder, work.cores = work.task, work.workspace.folder, []
    if task.tma is not None:
        from wsi_pipeline.pipeline.stages.cores import place_cores

        work.cores = work.compute(place_cores, work.held_task, work.result)
    if task.regions is not None:
        (work.staged / layout.REGIONS).write_bytes(task.regions.to_json().encode())
    if task.regions or task.tma or not work.rows.has("nearest_neighbour_um"):
        work.add_columns(_assign_nuclei, work.hold(work.cores), work.result.grid)

    before = None if work.does(MEASURE) else work.plan.stored
    was_excluded = before and before.inputs["exclusions_digest"]
    if task.exclusions:
        if not was_excluded or (folder / layout.UNREVIEWED).exists():  # Else some rows are gone.
            work.meanwhile.append(start_table(work, work.staged / layout.UNREVIEWED))
        rows = work.hold(work.rows)
        files = work.map(_store_kept, range(len(work.rows)), rows, work.workspace.parts)
        work.rows = Batches([file for _, file in sorted(files.items()) if file])
    _note_areas(work, *work.compute(_count, work.held_task, work.hold(work.rows), work.result))

    has_images = (
        task.settings.output.images if work.does(DETECT) else (folder / layout.IMAGES).exists()
    )
    if has_images and (before is None or was_excluded != work.summary.inputs["exclusions_digest"]):
        warnings = [one for one in work.summary.warnings if one != LABELS_KEPT]
        if before is None or {layout.DETECTIONS, layout.MODEL} <= set(folder.names()):
            work.meanwhile.append(start_labels(work))
        elif task.exclusions:
            warnings.append(LABELS_KEPT)
        work.note(warnings=tuple(warnings))


def _assign_nuclei(
    rows: Batches, index: int, task: Task, cores: list[Core], grid: Grid
) -> dict[str, object]:
    """The new columns of one batch. A nucleus that is excluded has no region."""
    positions, columns = rows.positions_px(index), dict[str, object]()
    if task.regions is not None:
        numbers = task.regions.assign(*positions)
        names, classes, _ = zip(*task.regions.regions, strict=True)
        for column, values in {"region": names, "region_class": classes}.items():
            columns[column] = pa.array(values).take(pa.array(numbers, mask=numbers < 0))
    if task.tma is not None:
        from wsi_pipeline.pipeline.stages.cores import name_cores

        columns["core"] = name_cores(cores, positions)
    if not rows.has("nearest_neighbour_um"):
        from wsi_pipeline.store.earlier.migrate_table import find_neighbours

        columns["nearest_neighbour_um"] = find_neighbours(rows, index, grid)
    return columns


def _store_kept(index: int, task: Task, rows: Batches, parts: Folder) -> Folder | None:
    """The file of the rows of a batch that are not excluded, unless none is left."""
    table = rows.read(index, [column.name for column in columns_of(task, rows)])
    if task.regions is not None and not len(table := table.filter(pc.field("region").is_valid())):
        return None
    write_batch(file := parts / f"kept-{index}.arrow", table)
    return file


def _count(task: Task, rows: Batches, result: StoredSlide) -> tuple[int, Areas]:
    nuclei = sum(len(rows.read(index, ["x_px"])) for index in range(len(rows)))
    return nuclei, measure_areas(task, result.grid, result.mask())


def _note_areas(work: Work, nuclei: int, areas: Areas) -> None:
    is_spoilt = any(work.summary.areas_mm2[name] for name in ARTEFACTS)
    what = "tissue free of artefacts" if is_spoilt else "tissue"
    where = "on the slide" if work.task.regions is None else "in the regions"
    work.note(
        nuclei=nuclei,
        analysed_mm2=areas.analysed,
        excluded_mm2=areas.excluded,
        region_areas_mm2=areas.by_region,
        run_status="ok" if areas.analysed else "no_tissue",
        reason=None if areas.analysed else f"There is no {what} {where}.",
    )
