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
    ClassifierChoice,
    Kind,
    check_classifier,
    kind_of,
    read_classifier,
)
from wsi_pipeline.pipeline.plan import plan_slide
from wsi_pipeline.pipeline.runner import Renewal
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.stages import is_scoring
from wsi_pipeline.store.summary import read_finished
from wsi_pipeline.store.workspace import check_not_foreign

logger = logging.getLogger(__name__)


class Admission:
    """What one run wants of a results folder.

    Args:
        results: The folder.
        naming: What the run names for each slide.
        classifier: The classifier that it names, if any.
        overwrite: Whether the slides' results are to be replaced.
    """

    def __init__(
        self, results: Folder, naming: Naming, classifier: ClassifierChoice, overwrite: bool
    ) -> None:
        self.naming, self._results, self._overwrite = naming, results, overwrite
        self._named_classifier, self._classifier = classifier, read_classifier(classifier)

    def admit(self, every: Sequence[SlideEntry], slides: Sequence[Named]) -> RecordedTasks:
        """Enter the slides of this run, which are some of ``every`` that its inputs list.

        Raises:
            UsageError: with nothing changed, if the run cannot be done as it stands.
        """
        results, naming, draft = self._results, self.naming, Study(self._results)
        look = partial(identify, draft, is_first_run=not draft.names())
        slides = read_each(results, look, slides)
        execution = {k: v for k, v in naming.settings.items() if k.startswith("execution.") and v}
        at_hand = {one.entry.slide_id: one for one in slides}
        record = RecordedTasks(results, at_hand, naming.detector, execution, naming.copies)

        self._enter(draft, every, slides)
        found = read_each(results, partial(self._check, record, draft), at_hand)
        self._check_orientation(draft, at_hand)
        kinds = list(filter(None, found))
        self._check_classifiers(draft, kinds)
        with editing(results) as study:
            notes = self._enter(study, every, slides)
            if (own := self._classifier) is not None:
                study.set_classifier((own.detector, own.stains), own)
            elif self._named_classifier is not None:
                for kind in set(kinds):
                    study.set_classifier(kind, None)
        for note in notes:
            logger.warning("%s", note)
        return record

    def _enter(
        self, study: Study, every: Sequence[SlideEntry], slides: Sequence[Named]
    ) -> list[str]:
        for name, copy in self.naming.copies.items():
            study.files.keep(name, copy)
        for name, listed in relist(study.results, study.manifests, every).items():
            study.set_manifest(name, listed)
        scoring = study.common.scoring | {
            k: v for k, v in self.naming.settings.items() if is_scoring(k)
        }
        study.set_common(scoring={key: one for key, one in scoring.items() if one is not None})
        if isinstance(self.naming.detector, Network | Sgms):  # No other can be made from its name.
            study.set_common(detector=self.naming.detector.name)
        return enrol(study, slides, overwrite=self._overwrite)

    def _check(self, record: RecordedTasks, draft: Study, slide_id: str) -> Kind | None:
        """Refuse a slide that something is in the way of, and give its kind."""
        folder = self._results / slide_id
        stored = None if self._overwrite else read_finished(folder)
        if (task := record.read(slide_id, stored, draft)) is None or task.detector is None:
            return None
        _check_anchors(task)
        plan = None
        with suppress(SlideError):  # It fails again in its turn, and is reported then.
            plan = None if task.problem else plan_slide(task, folder, stored, mend=False)
        if plan is not None and plan.obstacle is not None:
            raise UsageError(plan.obstacle)
        if plan is None or plan.first is not None:
            check_not_foreign(folder)
        return kind_of(task.detector, task.settings)

    def _check_orientation(self, draft: Study, at_hand: dict[str, Named]) -> None:
        options = self.naming.options
        is_stated = any(one.entry.orientation or one.entry.anchors for one in at_hand.values())
        if (
            is_stated
            and options["tma"] is None
            and (options["tma_turn"] is not None or options["tma_anchor"])
        ):
            has_map = (one and (one.tma or one.drawn_cores) for one in map(draft.choices, at_hand))
            if not any(has_map) and not any("tma" in one.entry.cells for one in at_hand.values()):
                raise UsageError(
                    "--tma-turn, --tma-flip and --tma-anchor need a map. Give it with --tma."
                )

    def _check_classifiers(self, draft: Study, kinds: list[Kind]) -> None:
        if self._classifier is not None and kinds:
            check_classifier(self._named_classifier, self._classifier, kinds)
        elif self._named_classifier is None:
            untaught = [kind for kind in kinds if kind_key(kind) not in draft.common.classifiers]
            for key in draft.common.classifiers if untaught else ():
                if remembered := recorded_classifier(draft, key):
                    check_classifier(
                        None, remembered, [one for one in untaught if one[1] == remembered.stains]
                    )


def _check_anchors(task: Task) -> None:
    if task.tma is not None and task.tma.anchors:
        from wsi_pipeline.cohort.tma.map_files import anchor_problem

        if problem := anchor_problem(task.tma):
            raise UsageError(
                f"The map of {task.slide_id}: {problem} --tma-anchor none drops them all."
            )


@contextmanager
def renewing(record: RecordedTasks, *, overwrite: bool) -> Iterator[Renewal | None]:
    """The progress of an --overwrite, which is forgotten once a run of these slides has ended."""
    study, slides = Study(record.results), record.at_hand
    keys = {"fingerprint", "detector", "settings", "mpp", "regions"}
    wanted = {name: one.model_dump(include=keys) for name in slides if (one := study.choices(name))}
    done = record.results / RECORD / f"overwritten-{digest_of(wanted)}"
    yield Renewal(set(slides).difference(done.names()), done) if overwrite else None
    done.remove()
