"""What a run names for each of its slides, by its options and by the slide's row in a manifest."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from wsi_pipeline.cohort.inputs import SlideEntry
from wsi_pipeline.cohort.study.choices import Change
from wsi_pipeline.cohort.study.files import Copy, copy_name
from wsi_pipeline.core.config import is_none
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.nuclei.built_in import SGMS, Network
from wsi_pipeline.pipeline.classifiers import ClassifierChoice, read_classifier
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Overrides, load_settings, named_settings
from wsi_pipeline.regions.tma.array_map import ArrayMap, Position

KEYS = {
    "mpp": ("mpp",),
    "stains": ("stain.preset", "stain.names", "stain.hues_deg", "stain.vectors"),
    "compartment": ("score.compartment",),
    "regions": ("regions", "drawn_cores"),
    "tumour": ("tumour",),
    "tma": ("tma",),
    "tma_turn": ("orientation",),
    "tma_anchor": ("anchors",),
}
"""The choices that each option stands for, if it is also a manifest's column."""


class Named(NamedTuple):
    """One slide of a run."""

    entry: SlideEntry
    change: Change
    problem: str | None = None
    """Why it must fail, if that is known before it is opened."""
    fingerprint: str | None = None


class Naming:
    """Turns the slides of a run into changes to the record, and gathers the files to keep.

    Args:
        options: The options that `KEYS` lists, as they were given; None or empty if they were not.
        config: The settings that a file and the shorthand options name, by dotted key.
        overrides: The settings of ``--set``.
        detector, classifier: Those that are named, if any.

    Raises:
        UsageError: if any of the last four is wrong.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        config: Mapping[str, Any],
        overrides: Overrides | None,
        detector: DetectorChoice,
        classifier: ClassifierChoice,
    ) -> None:
        self.options, self.copies = options, dict[str, Copy]()
        self.named_classifier, self.classifier = classifier, read_classifier(classifier)
        kept = load_settings(overrides={k: v for k, v in config.items() if v is not None})
        if not isinstance(overrides, Mapping | str):
            overrides = list(overrides or ())  # They are read once for each set of stains.
        self._settings = cache(lambda stains: {**config, **named_settings(kept, overrides, stains)})
        self._keep_file, self._keep_cores = cache(self._copy_file), cache(self._copy_cores)
        stains = None if is_none(options["stains"]) else options["stains"]
        self.settings = self._settings(stains)
        """What is named for all slides, by dotted key."""
        named = None if is_none(detector) else detector
        chosen = choose_detector(named, load_settings(kept, overrides))
        self.detector = chosen if detector is not None or chosen.name == SGMS else None
        if isinstance(chosen, Network) and chosen.weights_file is not None:
            self.copies[f"{chosen.name}.npz"] = chosen.weights_file

    def name(self, entry: SlideEntry) -> Named:
        """What the run names for one slide. One that must fail keeps its files as they were."""
        values: dict[str, Any] = {"metadata": entry.metadata} if entry.manifest else {}
        values |= {"detector": self.detector.name} if self.detector else {}
        given = {"mpp": entry.mpp, "orientation": entry.orientation, "anchors": entry.anchors}
        problem, from_manifest, blank = entry.problem, list[str](), list[str]()
        try:
            given |= {} if problem else self._files(entry)
        except SlideError as error:
            problem = str(error)
        for column, keys in KEYS.items():
            cell, option = entry.cells.get(column), self.options.get(column)
            if problem and column in ("regions", "tumour", "tma"):
                continue
            if cell and not is_none(cell):
                from_manifest += keys
            elif option in (None, "") and not is_none(cell):
                blank += keys * (cell == "" or (column == "tma_turn" and "tma_flip" in entry.cells))
                continue
            values |= {key: given.get(key) for key in keys}
        settings = self._settings(entry.stains).items()
        values |= {key: value for key, value in settings if not key.startswith("execution.")}
        values |= {"score.compartment": entry.compartment} if entry.compartment else {}
        return Named(entry, Change(values, from_manifest, blank), problem)

    def _files(self, entry: SlideEntry) -> dict[str, Any]:
        return {
            "regions": entry.regions and self._keep_file(entry.regions),
            "drawn_cores": entry.regions and self._keep_cores(entry.regions),
            "tumour": entry.tumour and self._keep_file(entry.tumour),
            "tma": entry.tma and self._keep_map(entry.tma.positions),
        }

    def _copy_file(self, file: Place) -> str:
        from wsi_pipeline.regions.annotations import MAX_BYTES

        try:
            if file.stat().st_size > MAX_BYTES:
                raise SlideError(
                    f"{file}: it is over the limit of {MAX_BYTES:,} bytes. Simplify it."
                )
            name = copy_name(file.read_bytes(), file.suffix.lower())
        except OSError as error:
            raise SlideError(f"{file}: {error.strerror}. Check the path.") from error
        self.copies[name] = file
        return name

    def _copy_cores(self, regions: Place) -> str | None:
        from wsi_pipeline.regions.annotations import may_hold_cores
        from wsi_pipeline.regions.tma.qupath import read_qupath_cores

        cores = read_qupath_cores(regions) if may_hold_cores(regions) else []
        return self._keep_map(cores) if cores else None

    def _keep_map(self, positions: Sequence[Position]) -> str:
        content = ArrayMap(positions=tuple(positions)).model_dump_json().encode()
        self.copies[name := copy_name(content, ".json")] = content
        return name
