"""The finish: from the parts of the tile pass to a whole result, short of its summary."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import imagecodecs
import numpy as np
import pyarrow.dataset as ds
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import Held, Tasks
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.stages.identity import table_schema
from wsi_pipeline.slide.view import View
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store import layout
from wsi_pipeline.store.images import OWNED_LEVELS, ImageWriter
from wsi_pipeline.store.parts import Part
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.statistics import describe_nuclei
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.table import write_table
from wsi_pipeline.tissue.mask import Square, close_tissue, square_areas_mm2
from wsi_pipeline.tissue.survey import Survey

NOTABLE_ARTEFACT_SHARE = 0.1

Renderer = Callable[[StoredSlide, View | None], str]
"""Makes a slide's report."""


def image_writer(job: Job, result: Folder) -> ImageWriter:
    return ImageWriter(result / layout.IMAGES, job.view.grid, job.settings.execution.shard_px)


def finish(
    job: Job,
    held_job: Held,
    survey: Held,
    stains: StainModel,
    parts: Sequence[Part],
    staged: Folder,
    summary: Summary,
    *,
    render: Renderer,
    tasks: Tasks,
) -> Summary:
    """Write all but the summary to ``staged``, and return the summary with its areas."""
    table = tasks.start(_write_table, held_job, stains, parts, staged)
    squares = tasks.start(_map_tissue, held_job, survey, parts, staged)
    statistics = tasks.start(_write_statistics, held_job, stains, parts, staged)
    areas, shards = tasks.get(tasks.start(_measure_areas, held_job, squares))
    summary = _with_areas(summary, areas, job)
    report = tasks.start(_write_report, held_job, summary, staged, render, table, statistics)
    if job.settings.output.images:
        writer = image_writer(job, staged)
        list(tasks.map(_write_masks, shards, squares, writer))
        written = {*shards, *(part.shard for part in parts)}
        for level in range(OWNED_LEVELS, writer.levels):
            list(tasks.map(writer.write_upper_shard, writer.upper_shards(level, written)))
    tasks.get(report)
    return summary


def _write_table(job: Job, stains: StainModel, parts: Sequence[Part], staged: Folder) -> None:
    write_table(staged / layout.TABLE, [part.table for part in parts], table_schema(job, stains))


def _write_statistics(job: Job, stains: StainModel, parts: Sequence[Part], staged: Folder) -> None:
    dataset = ds.dataset(
        [part.table.path for part in parts],
        schema=table_schema(job, stains),
        format="ipc",
        filesystem=None if staged.is_local else staged.fs,
    )
    assert job.view.slide.pixel_um is not None
    statistics = describe_nuclei(
        dataset, stain_names=stains.names, pixel_um=job.view.slide.pixel_um, regions=job.regions
    )
    (staged / layout.STATISTICS).write_bytes(json.dumps(statistics, separators=(",", ":")).encode())


def _map_tissue(
    job: Job, survey: Survey, parts: Sequence[Part], staged: Folder
) -> NDArray[np.uint8]:
    """Join and close the shards' squares, and store them with the other maps of the slide."""
    grid = job.view.grid
    squares = np.zeros(grid.squares.shape, np.uint8)
    for part in parts:
        squares[part.shard.coarser(SQUARE_PX).slices] = part.read_squares()
    squares = close_tissue(squares, grid, job.settings.tissue)
    (staged / layout.MASK).write_bytes(imagecodecs.png_encode(squares, level=1, filter=0))
    (staged / layout.THUMBNAIL).write_bytes(imagecodecs.jpeg8_encode(survey.thumbnail, level=85))
    if job.regions is not None:
        (staged / layout.REGIONS).write_bytes(job.regions.to_json().encode())
    return squares


def _measure_areas(job: Job, squares: NDArray[np.uint8]) -> tuple[dict[str, Any], list[Box]]:
    """The summary's areas, and the shards that hold anything but glass."""
    grid = job.view.grid
    by_class = square_areas_mm2(squares, grid)
    areas: dict[str, Any] = {"areas_mm2": by_class, "analysed_mm2": by_class["tissue"]}
    if job.regions is not None:
        inside = job.regions.areas_mm2(squares == Square.TISSUE, grid)
        areas["analysed_mm2"] = inside.pop("total")
        areas["region_areas_mm2"] = inside
    shards = grid.box.tiles(job.settings.execution.shard_px)
    return areas, [shard for shard in shards if squares[shard.coarser(SQUARE_PX).slices].any()]


def _with_areas(summary: Summary, areas: dict[str, Any], job: Job) -> Summary:
    by_class, warnings = areas["areas_mm2"], summary.warnings
    filled = sum(area for name, area in by_class.items() if name != "glass")
    damaged = by_class["damaged"]
    spoilt = sum(by_class[name] for name in ("ink", "fold", "blur", "edge"))
    if damaged:
        found = f"{damaged:.3g} mm² ({damaged / filled:.1%} of the tissue) cannot be decoded"
        if damaged > job.settings.output.max_damaged_share * filled:
            raise SlideError(
                f"{job.source}: {found}. Copy or scan the slide again, "
                "or raise output.max_damaged_share to analyse the rest."
            )
        warnings += (f"{found}, and is left out of counts and densities.",)
    if spoilt > NOTABLE_ARTEFACT_SHARE * filled:
        warnings += (
            f"{spoilt:.3g} mm² ({spoilt / filled:.0%} of all but glass) is left out as ink, folds "
            "or blur. See the report's mask; if it hides a stain, name the stains with --stains.",
        )
    update = {**areas, "warnings": warnings}
    if not areas["analysed_mm2"]:
        what = "tissue free of artefacts" if spoilt else "tissue"
        where = "on the slide" if job.regions is None else "in the regions"
        update |= {"run_status": "no_tissue", "reason": f"There is no {what} {where}."}
    return summary.model_copy(update=update)


def _write_report(
    job: Job, summary: Summary, staged: Folder, render: Renderer, *_after: None
) -> None:
    (staged / layout.REPORT).write_bytes(render(StoredSlide(staged, summary), job.view).encode())


def _write_masks(shard: Box, squares: NDArray[np.uint8], writer: ImageWriter) -> None:
    own = squares[shard.coarser(SQUARE_PX).slices]
    masks = {
        "tissue": (own == Square.TISSUE).view(np.uint8),
        "artefacts": own * (own > Square.TISSUE),
    }
    for layer, mask in masks.items():
        if mask.any():
            pixels = mask.repeat(SQUARE_PX, axis=1)[:, : shard.shape[1]].repeat(SQUARE_PX, axis=0)
            writer.write_shard(layer, shard, pixels[: shard.shape[0]])
