"""The global pass: one model for the whole slide, from a fixed sample of its tissue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from wsi_pipeline.cluster.tasks import Held, Tasks
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.detector import FittedDetector, Tile
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import unmix_fixed
from wsi_pipeline.tissue.mask import TissueModel
from wsi_pipeline.tissue.sample import Patch, clean_patches, fit_tissue, read_patches, sample_order
from wsi_pipeline.tissue.survey import Survey, survey_slide

READS_PER_ROUND = 8


@dataclass(frozen=True)
class Sample:
    """Patches of tissue, with artefacts painted out, and what was learnt from them."""

    patches: list[Patch]
    tissue: TissueModel
    stains: StainModel


@dataclass(frozen=True)
class SlideModel:
    """All that the tile pass knows beyond a tile's own pixels."""

    survey: Survey
    tissue: TissueModel
    stains: StainModel
    detector: FittedDetector


def start_survey(job: Held, tasks: Tasks) -> Held:
    return tasks.start(_survey, job)


def start_sample(job: Held, survey: Held, tasks: Tasks, *, patches: int) -> Held | None:
    """Start on the slide's ``Sample``; None if it has no tissue.

    The sample is the first ``patches`` candidates that hold tissue, however the reads are batched.
    """
    candidates = tasks.get(tasks.start(_candidates, job, survey))
    batches: list[Held] = []
    tried = found = 0
    while found < patches and tried < len(candidates):
        expected = math.ceil(1.2 * (patches - found) * (tried + 1) / (found + 1))
        boxes = candidates[tried : tried + expected]
        size = math.ceil(len(boxes) / READS_PER_ROUND)
        reads = [
            tasks.start(_read_sample, job, survey, boxes[first : first + size])
            for first in range(0, len(boxes), size)
        ]
        found += tasks.get(tasks.start(_count, *reads))
        tried += len(boxes)
        batches += reads
    if not found:
        return tasks.get(tasks.start(_refuse_hidden_tissue, job, survey, candidates[:patches]))
    return tasks.start(_fit_stains, job, survey, *batches)


def start_model(job: Held, survey: Held, sample: Held, tasks: Tasks) -> Held:
    """Start on the ``SlideModel``."""
    return tasks.start(_fit_detector, job, survey, sample)


def expected_stains(job: Job) -> StainModel:
    """Stands in for the fit on a slide without tissue, whose empty table still needs columns."""
    return fit_stains([], job.settings.stain)


def _survey(job: Job) -> Survey:
    return survey_slide(job.view, job.settings.tissue)


def _candidates(job: Job, survey: Survey) -> list[Box]:
    return sample_order(survey, job.view.grid)


def _read_sample(job: Job, survey: Survey, boxes: Sequence[Box]) -> list[Patch]:
    return read_patches(job.view, boxes, survey, job.settings.tissue, job.settings.stain.priors)


def _refuse_hidden_tissue(job: Job, survey: Survey, boxes: Sequence[Box]) -> None:
    """A slide is not blank merely because its tissue cannot be decoded."""
    if survey.damaged or any(job.view.read(box).damaged.any() for box in boxes):
        raise SlideError(
            f"{job.view.slide.name}: parts of it cannot be decoded, and the rest has no tissue. "
            "Copy or scan the slide again."
        )


def _count(*batches: list[Patch]) -> int:
    return sum(map(len, batches))


def _fit_stains(job: Job, survey: Survey, *batches: list[Patch]) -> Sample:
    settings = job.settings
    patches = list(chain(*batches))[: settings.tissue.sample_patches]
    tissue = fit_tissue(patches, survey, job.view.grid, settings.tissue, settings.stain.priors)
    patches = clean_patches(patches, tissue)
    pixels = [patch.rgb for patch in patches]
    background = tissue.glass if tissue.glass_seen else None
    return Sample(patches, tissue, fit_stains(pixels, settings.stain, background=background))


def _fit_detector(job: Job, survey: Survey, sample: Sample) -> SlideModel:
    from wsi_pipeline.nuclei.sgms.detector import SgmsDetector  # `stains` does without it.

    detector = job.detector or SgmsDetector(job.settings.detection)
    tiles = [
        Tile(rgb, unmix_fixed(rgb, sample.stains), (box.top, box.left))
        for box, rgb in sample.patches
    ]
    fitted = detector.fit(tiles, sample.stains, mpp=job.view.grid.mpp)
    return SlideModel(survey, sample.tissue, sample.stains, fitted)
