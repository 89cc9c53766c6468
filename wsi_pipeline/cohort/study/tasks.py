"""Making a slide's task from the record. Every command gets its tasks here."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.cohort.study.choices import Choices, kind_key, settings_of
from wsi_pipeline.cohort.study.files import Copy
from wsi_pipeline.cohort.study.named import Named
from wsi_pipeline.cohort.study.record import Study, editing, marks_file
from wsi_pipeline.cohort.verdicts import follow_cores
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import locate
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS, Earlier, Network
from wsi_pipeline.nuclei.detector import Abilities, Detector, features_of
from wsi_pipeline.pipeline.classifiers import AnyClassifier, LostClassifier, kind_of
from wsi_pipeline.pipeline.detectors import choose_detector
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.pipeline.task import Drawing, Task
from wsi_pipeline.regions.tma.array_map import ArrayMap
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import Summary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordedTasks:
    """The tasks of a folder's slides, with what one command brings that the record cannot hold."""

    results: Folder
    at_hand: Mapping[str, Named] = field(default_factory=dict)
    """The slides whose files the command was given. A path can identify a patient."""
    detector: Detector | None = None
    """The detector that the command was given, which may be a Python object."""
    execution: Mapping[str, Any] = field(default_factory=dict)
    originals: Mapping[str, Copy] = field(default_factory=dict)
    """The user's files that the command has made copies of."""
    _detectors: dict[tuple[str, str], Detector] = field(default_factory=dict)

    def read(
        self, slide_id: str, stored: Summary | None, study: Study | None = None
    ) -> Task | None:
        """A slide's task as the record has it now; None if the study has no such slide.

        Args:
            slide_id: The slide.
            stored: The result that is built on, if any.
            study: A record that has been read already, or a draft.
        """
        study = study or Study(self.results)
        if (choices := study.choices(slide_id)) is None or choices.has_left:
            return None
        slide = self.at_hand.get(slide_id)
        if slide and slide.fingerprint not in (None, choices.fingerprint):
            slide = None  # Another run has given the id to another scan.
        forced = {"slide.force_mpp": True} if "mpp" in choices.from_manifest else {}
        values = {
            **(settings_of(stored) if stored else {}),
            **choices.settings,
            **forced,
            **self.execution,
        }
        settings = _load_settings(json.dumps({k: v for k, v in values.items() if v is not None}))
        detector: Detector | None = Earlier.of(stored.detector) if stored else None
        if detector is None or detector.name != choices.detector:
            detector = self._detector(study, choices.detector, settings)
        elif slide is not None:  # Nuclei that are kept go by the weights that found them.
            chosen = self._detector(study, choices.detector, settings)
            detector = chosen if features_of(chosen) == features_of(detector) else detector
        kind = kind_key(kind_of(detector, settings))
        task = Task(
            slide and slide.entry.path.absolute(),
            settings,
            choices.mpp,
            detector,
            _classifier(study, self.results / slide_id, kind, stored),
            _array_map(study, choices),
            drawn_regions=self._drawing(study, choices.regions),
            drawn_tumour=self._drawing(study, choices.tumour),
            is_compartment_named=choices.settings.get("score.compartment") == "nucleus",
            slide_id=slide_id,
            metadata=choices.metadata,
            fingerprint=choices.fingerprint,
            problem=slide and slide.problem,
        )
        try:
            return _with_marks(task, study)
        except SlideError as error:
            return replace(task, problem=task.problem or str(error))

    def settle(self, slide_id: str) -> None:
        """Make the verdicts on a microarray follow its cores. Call it before and after its work."""
        with editing(self.results) as study:
            notes = follow_cores(study, slide_id)
        for note in notes:
            logger.warning("%s", note)

    def _detector(self, study: Study, name: str, settings: Settings) -> Detector:
        key = name, settings.model_dump_json(include={"network", "detection"})
        if key not in self._detectors:
            self._detectors[key] = self._choose(study, name, settings)
        return self._detectors[key]

    def _choose(self, study: Study, name: str, settings: Settings) -> Detector:
        if name in (NETWORK, SGMS):
            return choose_detector(name, settings)
        if name.startswith(NETWORK) and (weights := study.files.read_copy(f"{name}.npz")):
            return Network(settings.network, weights)
        is_given = self.detector is not None and self.detector.name == name
        return self.detector if self.detector and is_given else Earlier(name, Abilities())

    def _drawing(self, study: Study, copy: str | None) -> Drawing | None:
        if copy is None:
            return None
        file = study.files.place_of(copy)
        return Drawing(copy.partition(".")[0], file, str(self.originals.get(copy, file)))


@lru_cache(maxsize=64)
def _load_settings(values: str) -> Settings:
    return load_settings(overrides=json.loads(values))


@lru_cache(maxsize=8)
def _parse_classifier(content: bytes) -> Classifier:
    return Classifier.model_validate_json(content)


def _read_copy(study: Study, name: str) -> bytes:
    if (content := study.files.read_copy(name)) is None:
        raise UsageError(
            f"{study.files.place_of(name)} is missing. Put it back, or give the map or the "
            "classifier again."
        )
    return content


def recorded_classifier(study: Study, kind: str) -> Classifier | None:
    """The taught types of one kind of slide, by its `kind_key`."""
    name = study.common.classifiers.get(kind)
    return _parse_classifier(_read_copy(study, name)) if name else None


def _classifier(
    study: Study, folder: Folder, kind: str, stored: Summary | None
) -> AnyClassifier | None:
    """The folder's classifier for a kind of slide. Where it has none, a result keeps its types."""
    if stored is not None:
        if stored.classifier and kind not in study.common.classifiers:
            return LostClassifier(stored.classifier, stored.cell_types)
        if not stored.classifier and not (folder / layout.DETECTIONS).exists():
            return None  # Types are taught by the detections, which format 1 did not keep.
    return recorded_classifier(study, kind)


def _array_map(study: Study, choices: Choices) -> ArrayMap | None:
    if (name := choices.tma or choices.drawn_cores) is None:
        return None
    array = ArrayMap.model_validate_json(_read_copy(study, name))
    reading = {"orientation": choices.orientation, "anchors": choices.anchors}
    return array.model_copy(update=reading) if choices.tma else array


def _with_marks(task: Task, study: Study) -> Task:
    """The task with the review's exclusions, and its tumour in place of any from a file."""
    if exclusions := _outlines(study, marks_file(task.slide_id, "exclusion")):
        task = replace(task, exclusions=exclusions)
    if tumour := _outlines(study, name := marks_file(task.slide_id, "tumour")):
        file = locate((study.results / name).url)
        task = replace(task, drawn_tumour=Drawing(digest_of(tumour), file, str(file)))
    return task


def _outlines(study: Study, name: str) -> tuple[dict[str, Any], ...]:
    if (content := study.files.read(name)) is None:
        return ()
    from wsi_pipeline.regions.review import parse_features

    return tuple(one["geometry"] for one in parse_features(content, study.results / name))
