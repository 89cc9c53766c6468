"""``classify``: learn the user's own cell types from examples, and apply them to a cohort."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_pipeline.classification.classifier import (
    ENOUGH_EXAMPLES,
    LEAST_EXAMPLES,
    MAX_CLASSES,
    Classifier,
)
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.listing import list_slides, require_slides
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.study.choices import kind_key
from wsi_pipeline.cohort.study.record import Study, editing
from wsi_pipeline.cohort.study.tasks import RecordedTasks
from wsi_pipeline.cohort.update import bring_up_to_date
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.classifiers import Kind, check_classifier, kind_of, read_classifier
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

logger = logging.getLogger(__name__)


class Classification(NamedTuple):
    """What ``classify`` did."""

    results: Results
    examples: dict[str, int]
    """The nuclei that each class was learnt from."""
    confusion: Confusion
    """How each slide's examples are classed from the other slides'. Empty with one slide."""


class Teachable(NamedTuple):
    """A finished slide that can be given taught types."""

    task: Task
    result: StoredSlide
    kind: Kind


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

    A classifier fits one detector and one set of stains. Other slides keep the types they have.

    Args:
        results: The results folder.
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
    slides, confusion = teachable_slides(folder), Confusion()
    if examples is not None and output is not None:
        _check_output(Path(output), overwrite=overwrite)
        chosen, confusion = learn_types(example_files(slides, Path(examples)), Path(examples))
        with new_file(output, overwrite=overwrite) as file:
            file.write_text(chosen.model_dump_json(), encoding="utf-8")
        own: Classifier | None = chosen
    elif (own := read_classifier(classifier)) is not None:
        check_classifier(classifier, own, [one.kind for one in slides])

    with editing(folder) as study:
        if own is not None:
            study.set_classifier((own.detector, own.stains), own)
        else:
            kinds = [*study.common.classifiers, *(kind_key(one.kind) for one in slides)]
            study.set_common(classifiers=dict.fromkeys(kinds))
    cohort, errors = bring_up_to_date(folder, where=where, progress=progress)
    if errors:
        raise SlideError(f"{len(errors)} of {len(cohort)} slides failed. {min(errors.values())}")
    counts = {one.name: one.examples for one in own.classes} if own else {}
    return Classification(cohort, counts, confusion)


def teachable_slides(folder: Folder) -> list[Teachable]:
    """The finished slides that have the detections which types are learnt from."""
    record, study, slides, lacking = RecordedTasks(folder), Study(folder), [], []
    for slide_id, result in list_slides(folder).finished.items():
        summary = result.summary
        if summary.run_status == "failed" or not (task := record.read(slide_id, summary, study)):
            continue
        if summary.nuclei and not (result.folder / layout.DETECTIONS).exists():
            lacking.append(result.folder)
        elif task.detector is not None:
            slides.append(Teachable(task, result, kind_of(task.detector, task.settings)))
    if lacking:
        problem = (
            f"{lacking[0]} lacks the stored detections that cell types are learnt from, as results "
            f"of format 1 do ({len(lacking)} such slides). Run them again with --overwrite."
        )
        if not slides:
            raise UsageError(problem)
        logger.warning("%s", problem)
    return slides


def _check_output(path: Path, *, overwrite: bool) -> None:
    """Refuse to replace any file but a classifier, since examples and results are JSON too."""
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


def learn_types(
    files: Sequence[tuple[Teachable, Place]], source: Path
) -> tuple[Classifier, Confusion]:
    """Learn from the files of examples that were found in ``source``, and test what is learnt."""
    from wsi_pipeline.classification.learn import Examples, cross_validate, learn
    from wsi_pipeline.pipeline.examples import collect_examples

    if len(kinds := {slide.kind for slide, _ in files}) > 1:
        raise UsageError(
            f"{source} has examples on slides with different stains or detectors, whose features "
            "differ. Give the examples of one kind of slide at a time."
        )
    found = Examples.join(
        [part for (task, result, _), file in files for part in collect_examples(task, result, file)]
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
    found, ((detector, stains),) = found.where(np.isin(found.classes, usable)), kinds
    return learn(found, detector=detector, stains=stains), cross_validate(found)


def _one_spelling(classes: np.ndarray) -> np.ndarray:
    """Names that differ only in case are one class, spelt as most of its examples are."""
    commonest = Counter(classes.tolist()).most_common()
    spellings = {name.casefold(): name for name, _ in reversed(commonest)}
    return np.array([spellings[name.casefold()] for name in classes.tolist()])


def example_files(slides: Sequence[Teachable], source: Path) -> list[tuple[Teachable, Place]]:
    """The slides that have examples, with their files. A lone slide's file may have any name."""
    from wsi_pipeline.regions.annotations import read_annotations
    from wsi_pipeline.regions.files import SUFFIXES, find_slide_file

    if not source.exists():
        raise UsageError(f"{source}: no such file or folder of examples. Check --examples.")
    if source.is_file() and len(slides) == 1:
        return [(slides[0], source)]
    folder = source if source.is_dir() else source.parent
    named = ((one, find_slide_file(folder, one.task.slide_id)) for one in slides)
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
    return [one for one in files if read_annotations(one[1]).shapes] or files
