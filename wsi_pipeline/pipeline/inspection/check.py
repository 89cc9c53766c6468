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
from wsi_pipeline.core.words import listed
from wsi_pipeline.pipeline.in_memory import fit_here
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.report.inspection import NOTABLE_SHARE, Inspection, Preview
from wsi_pipeline.slide.view import analysis_grid
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.ink import guess_ink
from wsi_pipeline.tissue.mask import classify_squares
from wsi_pipeline.tissue.norms import Norms
from wsi_pipeline.tissue.sample import sample_order
from wsi_pipeline.tissue.square_features import density
from wsi_pipeline.tissue.survey import Survey, survey_slide

logger = logging.getLogger(__name__)

_SAMPLED_PATCHES = 32
_ARTEFACTS = {
    Square.INK: "under ink",
    Square.FOLD: "folded",
    Square.BLUR: "out of focus",
    Square.EDGE: "under a cover slip's edge",
    Square.DAMAGED: "unreadable",
}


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
        if workers is None:
            facts["focus_unchecked"] = "it is checked with the forecast, which was skipped"
        elif not facts["problems"]:
            from wsi_pipeline.pipeline.inspection.forecast import forecast_run

            forecast = forecast_run(
                task, survey, drawn, survey_seconds=survey_seconds, workers=workers
            )
            facts["warnings"] += forecast.warnings
            _sample_artefacts(task, survey, facts)
            facts["empty"] = forecast.nuclei is None
            facts["nuclei"], facts["disk_bytes"] = forecast.nuclei or 0, forecast.disk_bytes
            facts["seconds"], facts["cpu_seconds"] = (round(value, 1) for value in forecast[:2])


def _sample_artefacts(task: Task, survey: Survey, facts: dict[str, Any]) -> None:
    """Add to ``facts`` what the run's own tissue model finds in patches all over the tissue."""
    model, grid = fit_here(replace(task, detector=None)).model.tissue, task.view.grid
    patches, counts = [], np.zeros(len(Square), int)
    for box in sample_order(survey, grid)[:_SAMPLED_PATCHES]:
        window = box.grown(model.reach_px).aligned(SQUARE_PX).clipped(grid.box)
        squares = classify_squares(task.view.read(window, fill=model.glass), model)
        own = squares[box.relative_to(window).coarser(SQUARE_PX).slices]
        counts += np.bincount(own.ravel(), minlength=len(Square))
        if model.norms.out_of_focus:  # A run keeps such tissue, since it has none better.
            own[own == Square.TISSUE] = Square.BLUR
        patches.append((np.divide(box, grid.shape * 2), own))
    facts["preview"] = facts["preview"]._replace(patches=patches)
    if not (filled := counts[Square.TISSUE :].sum()):
        facts["focus_unchecked"] = "the sampled patches hold no tissue"
        return
    shares = (counts / filled).round(3).tolist()
    facts["artefact_share"] = spoilt = round(1 - shares[Square.TISSUE], 3)
    if not model.settings.find_blur:
        facts["focus_unchecked"] = "tissue.find_blur is false"
    elif not model.norms.shows_gaps:
        facts["focus_unchecked"] = f"pixels of {grid.mpp:.2g} µm are too coarse to show it"
    else:
        blurred = sum(np.count_nonzero(own == Square.BLUR) for _, own in patches)
        facts["blur_share"] = round(float(blurred / filled), 3)
    if spoilt > NOTABLE_SHARE:
        kinds = sorted(_ARTEFACTS, key=lambda kind: -shares[kind])
        named = [f"{shares[one]:.0%} is {_ARTEFACTS[one]}" for one in kinds if shares[one] >= 0.005]
        facts["warnings"].append(
            f"Of the tissue, about {listed(named)}. A run will leave that out."
        )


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
