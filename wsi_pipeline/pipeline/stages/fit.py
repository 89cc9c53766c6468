"""Fit: one model for the whole slide, from a survey and a fixed sample of its tissue."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import Held, Tasks
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.built_in import Network, Sgms
from wsi_pipeline.nuclei.detector import FittedDetector, Scanner, Tile, abilities_of
from wsi_pipeline.nuclei.sgms.detector import SgmsModel
from wsi_pipeline.pipeline.slide_model import SlideModel, read_model, write_model
from wsi_pipeline.pipeline.stages.found import max_radius_px
from wsi_pipeline.pipeline.stages.identity import ID_PX
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.unmix import unmix_fixed
from wsi_pipeline.store import layout
from wsi_pipeline.tissue.sample import Patch, clean_patches, fit_tissue, read_patches, sample_order
from wsi_pipeline.tissue.survey import Survey, survey_slide

READS_PER_ROUND = 8


class Fit(NamedTuple):
    model: SlideModel
    detector: FittedDetector | None
    """The fitted detector; None if the slide has no tissue, or the task no need of nuclei."""
    thumbnail: NDArray[np.uint8] | None = None


def run(work: Work) -> None:
    """Fit the slide, unless an earlier run, finished or not, has saved its model."""
    model, detector = read_model(work.staged), work.task.detector
    if model is not None and isinstance(detector, Network | Sgms):  # Others need the sample again.
        is_sgms = isinstance(detector, Sgms)
        fitted = model.sgms if is_sgms else detector.fit([], model.stains, mpp=model.grid.mpp)
        work.model, work.fit = model, work.hold(Fit(model, fitted))
    else:
        patches = work.task.settings.tissue.sample_patches
        work.fit = start_fit(work.held_task, work.workers, patches=patches)
        work.model = work.compute(_store_fit, work.held_task, work.fit, work.staged)


def start_fit(task: Held[Task], workers: Tasks, *, patches: int) -> Held[Fit]:
    """Survey the slide, read its sample, and start on the fit.

    The sample is the first ``patches`` candidates that hold tissue, however the reads are batched.
    """
    survey = workers.start(_survey, task)
    candidates = workers.get(workers.start(_candidates, task, survey))
    batches: list[Held[list[Patch]]] = []
    tried = found = 0
    while found < patches and tried < len(candidates):
        expected = math.ceil(1.2 * (patches - found) * (tried + 1) / (found + 1))
        boxes = candidates[tried : tried + expected]
        size = math.ceil(len(boxes) / READS_PER_ROUND)
        reads = [
            workers.start(_read_sample, task, survey, boxes[first : first + size])
            for first in range(0, len(boxes), size)
        ]
        found += workers.get(workers.start(_count, *reads))
        tried += len(boxes)
        batches += reads
    if not found:
        workers.get(workers.start(_refuse_hidden_tissue, task, survey, candidates[:patches]))
    return workers.start(_fit, task, survey, *batches)


def halo_px(task: Task, fit: Fit) -> int:
    """How far beyond a tile its pixels matter: to the whole of a nucleus centred on its edge."""
    radius = (
        0 if isinstance(fit.detector, Scanner) else max_radius_px(task.settings, fit.model.grid)
    )
    return radius + ID_PX + (0 if fit.detector is None else fit.detector.reach_px)


def _store_fit(task: Task, fit: Fit, staged: Folder) -> SlideModel:
    """The model is written last, so that it vouches for the thumbnail."""
    assert fit.thumbnail is not None
    (staged / layout.THUMBNAIL).write_bytes(imagecodecs.jpeg8_encode(fit.thumbnail, level=85))
    facts = {"halo_px": halo_px(task, fit), **fit.model.detector}
    model = fit.model.model_copy(update={"detector": facts})
    write_model(staged, model)
    return model


def _survey(task: Task) -> Survey:
    return survey_slide(task.view, task.settings.tissue)


def _candidates(task: Task, survey: Survey) -> list[Box]:
    return sample_order(survey, task.view.grid)


def _read_sample(task: Task, survey: Survey, boxes: Sequence[Box]) -> list[Patch]:
    return read_patches(task.view, boxes, survey, task.settings.tissue, task.settings.stain.priors)


def _refuse_hidden_tissue(task: Task, survey: Survey, boxes: Sequence[Box]) -> None:
    """A slide is not blank merely because its tissue cannot be decoded."""
    if survey.damaged or any(task.view.read(box).damaged.any() for box in boxes):
        raise SlideError(
            f"{task.view.slide.name}: parts of it cannot be decoded, and the rest has no tissue. "
            "Copy or scan the slide again."
        )


def _count(*batches: list[Patch]) -> int:
    return sum(map(len, batches))


def _fit(task: Task, survey: Survey, *batches: list[Patch]) -> Fit:
    settings, grid = task.settings, task.view.grid
    patches = list(chain(*batches))[: settings.tissue.sample_patches]
    tissue = fit_tissue(patches, survey, grid, settings.tissue, settings.stain.priors)
    patches = clean_patches(patches, tissue)
    background = tissue.glass if tissue.glass_seen else None
    stains = fit_stains([patch.rgb for patch in patches], settings.stain, background=background)

    detector, facts = None, {}
    if patches and task.detector is not None:
        tiles = [Tile(rgb, unmix_fixed(rgb, stains), (box.top, box.left)) for box, rgb in patches]
        detector = task.detector.fit(tiles, stains, mpp=grid.mpp)
        facts = dict(detector.describe())
    if abilities := abilities_of(task.detector).model_dump(mode="json", exclude_defaults=True):
        facts["abilities"] = abilities
    doubts = (*tissue.warnings, *stains.warnings, *facts.pop("warnings", ())) if patches else ()
    model = SlideModel(
        slide=task.view.slide.info,
        grid=grid,
        has_tissue=bool(patches),
        shortlist=survey.shortlist,
        tissue=tissue,
        stains=stains.model_copy(update={"positive_threshold_od": None}),
        sgms=detector if isinstance(detector, SgmsModel) else None,
        detector=facts,
        warnings=doubts,
    )
    return Fit(model, detector, survey.thumbnail)
