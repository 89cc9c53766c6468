"""A run's edit of the record: tried on a draft, refused if anything is in the way, else saved."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from wsi_pipeline.cohort.inputs import SlideEntry
from wsi_pipeline.cohort.study.choices import kind_key
from wsi_pipeline.cohort.study.enrol import enrol, identify
from wsi_pipeline.cohort.study.files import RECORD
from wsi_pipeline.cohort.study.manifests import relist
from wsi_pipeline.cohort.study.named import Named, Naming
from wsi_pipeline.cohort.study.record import Study, editing
from wsi_pipeline.cohort.study.tasks import RecordedTasks, recorded_classifier
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.nuclei.built_in import Network, Sgms
from wsi_pipeline.pipeline.classifiers import (
    Kind,
    check_classifier,
    kind_of,
)
from wsi_pipeline.pipeline.plan import plan_slide
from wsi_pipeline.pipeline.runner import Renewal
from wsi_pipeline.store.stages import is_scoring
from wsi_pipeline.store.summary import read_finished
from wsi_pipeline.store.workspace import check_not_foreign

logger = logging.getLogger(__name__)


def admit(
    results: Folder,
    naming: Naming,
    every: Sequence[SlideEntry],
    slides: Sequence[Named],
    *,
    overwrite: bool,
) -> RecordedTasks:
    """Enter a run in a folder's record, and give the tasks of its slides.

    Args:
        results: The folder.
        naming: What the run names.
        every: All the slides that its inputs list.
        slides: Those among them that it runs.
        overwrite: Whether their results are to be replaced.

    Raises:
        UsageError: with nothing changed, if the run cannot be done as it stands.
    """
    draft = Study(results)
    slides = read_each(results, partial(identify, draft, is_first_run=not draft.names()), slides)
    at_hand = {one.entry.slide_id: one for one in slides}
    execution = {k: v for k, v in naming.settings.items() if k.startswith("execution.") and v}
    record = RecordedTasks(results, at_hand, naming.detector, execution, naming.copies)

    _enter(draft, naming, every)
    enrol(draft, slides)
    _check_for_map(draft, naming, every)
    check = partial(_check_slide, record, draft, overwrite=overwrite)
    kinds = list(filter(None, read_each(results, check, at_hand)))
    _check_classifiers(draft, naming, kinds)

    with editing(results) as study:
        _enter(study, naming, every)
        notes = enrol(study, slides)
        if (taught := naming.classifier) is not None:
            study.set_classifier((taught.detector, taught.stains), taught)
        elif naming.named_classifier is not None:
            for kind in set(kinds):
                study.set_classifier(kind, None)
    for note in notes:
        logger.warning("%s", note)
    return record


def _enter(study: Study, naming: Naming, every: Sequence[SlideEntry]) -> None:
    """Record the run's files and manifests, and what slides that are added later will inherit."""
    for name, copy in naming.copies.items():
        study.files.keep(name, copy)
    for name, listed in relist(study.results, study.manifests, every).items():
        study.set_manifest(name, listed)
    scoring = study.common.scoring | naming.settings
    study.set_common(scoring={k: v for k, v in scoring.items() if is_scoring(k) and v is not None})
    if isinstance(naming.detector, Network | Sgms):  # No other can be made from its name.
        study.set_common(detector=naming.detector.name)


def _check_for_map(draft: Study, naming: Naming, every: Sequence[SlideEntry]) -> None:
    reading = naming.options["tma_turn"], naming.options["tma_anchor"]
    if naming.options["tma"] is None and any(one not in (None, "", "none") for one in reading):
        recorded = filter(None, (draft.choices(one.slide_id) for one in every))
        if not any(one.tma for one in every) and not any(one.tma for one in recorded):
            raise UsageError(
                "--tma-turn, --tma-flip and --tma-anchor need a map. Give it with --tma."
            )


def _check_slide(
    record: RecordedTasks, draft: Study, slide_id: str, *, overwrite: bool
) -> Kind | None:
    """Refuse a slide that something is in the way of, and give its kind."""
    folder, plan = record.results / slide_id, None
    stored = None if overwrite else read_finished(folder)
    if (task := record.read(slide_id, stored, draft)) is None or task.detector is None:
        return None
    if task.tma is not None and (problem := task.tma.anchor_problem()):
        raise UsageError(f"The map of {slide_id}: {problem} Or give --tma-anchor none.")
    with suppress(SlideError):  # It fails again in its turn, and is reported then.
        plan = None if task.problem else plan_slide(task, folder, stored, mend=False)
    if plan is not None and plan.obstacle is not None:
        raise UsageError(plan.obstacle)
    if plan is None or plan.first is not None:
        check_not_foreign(folder)
    return kind_of(task.detector, task.settings)


def _check_classifiers(draft: Study, naming: Naming, kinds: list[Kind]) -> None:
    """Refuse a classifier that fits no slide, and mention a remembered one that is outdated."""
    if naming.classifier is not None:
        check_classifier(naming.named_classifier, naming.classifier, kinds)
    elif naming.named_classifier is None:
        untaught = [kind for kind in kinds if kind_key(kind) not in draft.common.classifiers]
        for key in draft.common.classifiers:
            if taught := recorded_classifier(draft, key):
                check_classifier(None, taught, [one for one in untaught if one[1] == taught.stains])


@contextmanager
def renewing(record: RecordedTasks, *, overwrite: bool) -> Iterator[Renewal | None]:
    """The progress of an --overwrite, which is forgotten once a run of these slides has ended."""
    study, slides = Study(record.results), record.at_hand
    keys = {"fingerprint", "detector", "settings", "mpp", "regions"}
    wanted = {name: one.model_dump(include=keys) for name in slides if (one := study.choices(name))}
    done = record.results / RECORD / f"overwritten-{digest_of(wanted)}"
    yield Renewal(set(slides).difference(done.names()), done) if overwrite else None
    done.remove()
