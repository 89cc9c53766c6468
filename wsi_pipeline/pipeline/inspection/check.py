"""Checking one slide before a run: what it is, what is wrong with it, and what it will cost."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from wsi_pipeline.core.errors import PipelineError, SlideError
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.in_memory import fit_here
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.report.inspection import Inspection, Preview
from wsi_pipeline.slide.view import analysis_grid
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.ink import guess_ink
from wsi_pipeline.tissue.mask import classify_squares
from wsi_pipeline.tissue.norms import Norms
from wsi_pipeline.tissue.sample import sample_order
from wsi_pipeline.tissue.square_features import density
from wsi_pipeline.tissue.survey import Survey, survey_slide

logger = logging.getLogger(__name__)

_SAMPLED_PATCHES, _NOTABLE_SHARE = 32, 0.05


def inspect_slide(
    slide_id: str, task: Task, *, regions: Place | None, workers: int | None, problem: str | None
) -> tuple[Inspection, Preview | None]:
    """Look at a slide as far as it allows. With ``workers`` None, nothing is forecast.

    ``problem`` is one that is already known.
    """
    facts: dict[str, Any] = {"problems": [problem] if problem else [], "warnings": []}
    try:
        _look(replace(task, need_mpp=False), regions, workers, facts)
    except PipelineError as error:
        facts["problems"].append(str(error))
    except Exception as error:  # One slide must not stop the rest, whatever is wrong with it.
        logger.debug("Inspecting %s failed", slide_id, exc_info=True)
        facts["problems"].append(
            f"{task.source}: {type(error).__name__}: {error}. --verbose shows where this happened."
        )
    preview, empty = facts.pop("preview", None), facts.pop("empty", False)
    status = "failed" if facts["problems"] else "no_tissue" if empty else "ok"
    found = {"slide_id": slide_id, "path": str(task.source), "status": status, **facts}
    return Inspection.model_validate(found), preview


def _look(task: Task, regions: Place | None, workers: int | None, facts: dict[str, Any]) -> None:
    """Add to ``facts`` step by step, so that an error keeps what was learnt before it."""
    with task.view.slide as slide:
        facts |= slide.info.model_dump(include={"format", "width_px", "height_px", "levels"})
        facts["warnings"] += slide.info.warnings
        if slide.pixel_um:
            facts["mpp_y"], facts["mpp_x"] = slide.pixel_um
            facts["mpp_source"] = slide.info.pixel_um_source
        try:
            analysis_grid(slide, task.settings.slide)
        except SlideError as error:
            facts["problems"].append(str(error))

        start = time.perf_counter()
        survey = survey_slide(task.view, task.settings.tissue)
        survey_seconds = time.perf_counter() - start
        facts["preview"] = preview = _preview(task, survey)
        inked = np.count_nonzero(survey.tissue_map & (preview.squares == Square.INK))
        clean = 1 - inked / max(int(survey.tissue_map.sum()), 1)
        facts["empty"] = not survey.tissue_mm2
        if slide.pixel_um:
            facts["tissue_mm2"] = round(survey.tissue_mm2 * clean, 4)
        if clean < 0.98:
            facts["warnings"].append(
                f"About {1 - clean:.0%} of what is coloured looks like pen ink, and will be left "
                "out. If it is a stain, name the method with --stains."
            )
        if survey.damaged:
            facts["warnings"].append("Parts of the file cannot be decoded. Copy it again.")
        drawn = None
        if regions is not None:
            from wsi_pipeline.regions.files import read_regions

            drawn = read_regions(regions, slide.info, slide.settings)
            facts["warnings"] += drawn.warnings
        if workers is not None and not facts["problems"]:
            from wsi_pipeline.pipeline.inspection.forecast import forecast_run

            forecast = forecast_run(
                task, survey, drawn, survey_seconds=survey_seconds, workers=workers
            )
            facts["warnings"] += forecast.warnings
            facts["artefact_share"] = share = _artefact_share(task, survey)
            if share is not None and share > _NOTABLE_SHARE:
                facts["warnings"].append(
                    f"A run will leave out about {share:.0%} of the tissue as ink, folds or blur."
                )
            facts["empty"] = forecast.nuclei is None
            facts["nuclei"], facts["disk_bytes"] = forecast.nuclei or 0, forecast.disk_bytes
            facts["seconds"], facts["cpu_seconds"] = (round(value, 1) for value in forecast[:2])


def _artefact_share(task: Task, survey: Survey) -> float | None:
    """By the run's own tissue model, in patches that are spread evenly over the tissue."""
    model, grid = fit_here(replace(task, detector=None)).model.tissue, task.view.grid
    clean = spoilt = 0
    for box in sample_order(survey, grid)[:_SAMPLED_PATCHES]:
        window = box.grown(model.reach_px).aligned(SQUARE_PX).clipped(grid.box)
        squares = classify_squares(task.view.read(window, fill=model.glass), model)
        own = squares[box.relative_to(window).coarser(SQUARE_PX).slices]
        clean, spoilt = clean + (own == Square.TISSUE).sum(), spoilt + (own > Square.TISSUE).sum()
    return round(float(spoilt / (clean + spoilt)), 3) if clean + spoilt else None


def _preview(task: Task, survey: Survey) -> Preview:
    size = survey.tissue_map.shape[::-1]
    colours = np.asarray(Image.fromarray(survey.thumbnail).resize(size, Image.Resampling.BOX))
    squares = survey.tissue_map.astype(np.uint8)
    if task.settings.tissue.find_ink:
        norms = Norms.of_stains(task.settings.stain.priors, mpp=task.view.grid.mpp)
        squares[guess_ink(density(np.moveaxis(colours, -1, 0), survey.glass.colour), norms)] = (
            Square.INK
        )
    return Preview(survey.thumbnail, squares)
