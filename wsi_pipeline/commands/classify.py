"""``classify``: learn the user's own cell types from examples, and apply them to a cohort."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_pipeline.classification.classifier import MAX_CLASSES, Classifier
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.listing import list_slides, require_slides
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.commands.summarize import summarize
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.core.remote import Place
from wsi_pipeline.nuclei.detector import features_of
from wsi_pipeline.pipeline.classifiers import (
    check_classifier,
    classifier_for,
    read_classifier,
)
from wsi_pipeline.pipeline.detectors import read_choices, remember
from wsi_pipeline.pipeline.planning.request import StoredRequest
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.pipeline.runner import complete_run, prepare_run
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

logger = logging.getLogger(__name__)

LEAST_EXAMPLES, ENOUGH_EXAMPLES = 3, 20


class Classification(NamedTuple):
    """What ``classify`` did."""

    results: Results
    examples: dict[str, int]
    """The nuclei that each class was learnt from."""
    confusion: Confusion
    """Of each slide's examples, as classed from those of other slides. Empty with only one."""


def classify(
    results: PathLike,
    output: PathLike | None = None,
    *,
    examples: PathLike | None = None,
    classifier: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
    progress: Progress | None = None,
) -> Classification:
    """Give the nuclei of a results folder cell types of your own. No slide is read.

    Args:
        output: Where to save the classifier that is learnt, as JSON.
        examples: A file of points or painted areas with classes, or a folder of them by slide id.
        classifier: In place of those two, a saved classifier, or "none" for the built-in types.
        overwrite: Replace ``output`` if it exists.
        workers, scheduler, cluster, progress: As for ``run``.
    """
    folder, where = Folder(results), Where(workers, scheduler, cluster)
    if (examples is None) == (classifier is None) or (examples is None) != (output is None):
        raise UsageError(
            "Give --examples with -o FILE.json to learn, or --classifier to apply one."
        )
    require_slides(folder)
    requests = _stored_requests(folder)
    for result in requests:
        if (
            StoredSlide(result.folder).summary.nuclei
            and not (result.folder / layout.DETECTIONS).names()
        ):
            raise UsageError(
                f"{result.folder} lacks the stored detections that cell types are learnt from, as "
                "results of format 1 do. Run its slide again with --overwrite."
            )
    confusion = Confusion()
    if examples is not None and output is not None:
        _check_output(Path(output), overwrite=overwrite)
        chosen, confusion = _learn(requests, Path(examples))
        with new_file(output, overwrite=overwrite) as file:
            file.write_text(chosen.model_dump_json(), encoding="utf-8")
        own: Classifier | None = chosen
    else:
        own = read_classifier(classifier)
    if own is not None:
        check_classifier(
            classifier or output, own, [(one.detector, one.settings) for one in requests]
        )

    remember(folder, read_choices(folder), None, Settings(), own)
    cohort = bring_up_to_date(folder, where, progress or Progress())
    counts = {one.name: one.examples for one in own.classes} if own else {}
    return Classification(cohort, counts, confusion)


def bring_up_to_date(folder: Folder, where: Where, progress: Progress) -> Results:
    """Give every finished slide the folder's classifier and its review's exclusions."""
    own = read_choices(folder).classifier
    requests = [
        replace(one, classifier=classifier_for(own, one.detector, one.settings))
        for one in _stored_requests(folder)
    ]
    prepared = prepare_run(requests, folder, overwrite=False)
    outcomes = complete_run(prepared, where, mode="auto", progress=progress)
    cohort = summarize(folder)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise SlideError(f"{len(errors)} of {len(outcomes)} slides failed. {errors[0]}")
    return cohort


def _stored_requests(folder: Folder) -> list[StoredRequest]:
    finished = list_slides(folder).finished.values()
    return [StoredRequest.of(one) for one in finished if one.summary.run_status != "failed"]


def _check_output(path: Path, *, overwrite: bool) -> None:
    """Only a classifier is ever replaced: examples and results are JSON too."""
    if path.suffix.lower() != ".json":
        raise UsageError(f"{path} would hold JSON. Name it *.json.")
    if path.is_file():
        try:
            read_classifier(path)
        except UsageError as error:
            raise UsageError(
                f"{path} exists, and is no classifier. Choose another name."
            ) from error
    check_free(path, overwrite=overwrite)


def _learn(requests: Sequence[StoredRequest], source: Path) -> tuple[Classifier, Confusion]:
    from wsi_pipeline.classification.learn import Examples, cross_validate, learn
    from wsi_pipeline.pipeline.examples import collect_examples
    from wsi_pipeline.regions.annotations import read_annotations

    files = _example_files(requests, source)
    files = [one for one in files if read_annotations(one[1]).shapes] or files
    analyses = {
        (features_of(one.detector), tuple(s.name for s in one.settings.stain.priors))
        for one, _ in files
    }
    if len(analyses) > 1:
        raise UsageError(
            f"{source} has examples on slides with different stains or detectors, whose features "
            "differ. Give the examples of one kind of slide."
        )
    found = Examples.join(
        [part for request, file in files for part in collect_examples(request, file)]
    )
    found = found._replace(classes=_one_spelling(found.classes))
    counts = Counter(found.classes.tolist())
    for name, count in sorted(counts.items()):
        if count < ENOUGH_EXAMPLES:
            fate = "it is left out" if count < LEAST_EXAMPLES else "it will be unreliable"
            logger.warning(
                "The class %r has too few examples (%d), so %s. Mark %d or more.",
                name,
                count,
                fate,
                ENOUGH_EXAMPLES,
            )
    usable = [name for name, count in counts.items() if count >= LEAST_EXAMPLES]
    if not 2 <= len(usable) <= MAX_CLASSES:
        listed = ", ".join(f"{name} ({count})" for name, count in counts.most_common(5))
        raise UsageError(
            f"{source} has {len(usable)} classes with {LEAST_EXAMPLES} or more examples: {listed}. "
            f"Mark nuclei of 2 to {MAX_CLASSES} classes."
        )
    found, ((detector, stains),) = found.where(np.isin(found.classes, usable)), analyses
    return learn(found, detector=detector, stains=stains), cross_validate(found)


def _one_spelling(classes: np.ndarray) -> np.ndarray:
    """Names that differ only in case are one class, spelt as most of its examples are."""
    commonest = Counter(classes.tolist()).most_common()
    spellings = {name.casefold(): name for name, _ in reversed(commonest)}
    return np.array([spellings[name.casefold()] for name in classes.tolist()])


def _example_files(
    requests: Sequence[StoredRequest], source: Path
) -> list[tuple[StoredRequest, Place]]:
    """A file goes by its name too, unless there is only one slide."""
    from wsi_pipeline.regions.files import SUFFIXES, find_slide_file

    if not source.exists():
        raise UsageError(f"{source}: no such file or folder of examples. Check --examples.")
    if source.is_file() and len(requests) == 1:
        return [(requests[0], source)]
    folder = source if source.is_dir() else source.parent
    named = ((one, find_slide_file(folder, one.slide_id)) for one in requests)
    files = [(one, file) for one, file in named if file and (source.is_dir() or file == source)]
    if not files:
        raise UsageError(
            f"{source}: no examples are named after a finished slide. "
            "Name each file after its slide's id, as ID.geojson or ID.xml."
        )
    unused = {one for one in source.glob("[!.]*") if one.name.lower().endswith(SUFFIXES)} - {
        file for _, file in files
    }
    if unused := {one for one in unused if one.suffix.lower() != ".json"}:
        logger.warning(
            "%s names no finished slide, and is not used (%d such files).", min(unused), len(unused)
        )
    return files
