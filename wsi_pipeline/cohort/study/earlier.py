"""The decisions that results of formats 1 and 2 hold, in the terms of the record."""

import json
from contextlib import suppress
from typing import Any

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.cohort.study.choices import Choices, CorePlaces, settings_of
from wsi_pipeline.cohort.study.files import Files, copy_name
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS
from wsi_pipeline.pipeline.task import AS_READ
from wsi_pipeline.regions.tma.array_map import ArrayMap
from wsi_pipeline.store import layout
from wsi_pipeline.store.cores import read_array_map, read_cores
from wsi_pipeline.store.stages import FIT, is_scoring
from wsi_pipeline.store.summary import Summary, read_finished

MANIFESTS, _CHOICES, _WEIGHTS = ".manifests", ".choices.json", ".detectors"

FORMER_DEFAULTS: dict[str, Any] = {
    "stain.positive_threshold_od": 0.2,
    "measure.max_radius_um": 20.0,
    "network.min_probability": 0.48,
}
"""The defaults of formats 1 and 2 that have changed since. No user chose these values."""
_LAST_FORMER_FIT = 3


def folder_choices(files: Files) -> tuple[str, dict[str, Any], list[Classifier]]:
    """A folder's detector, scoring and classifiers. Format 1 is judged by a slide."""
    for name in files.names(_WEIGHTS):
        files.keep(name, files.read(f"{_WEIGHTS}/{name}") or b"")
    if kept := _read_choices(files):
        classifiers = [Classifier.model_validate(kept["classifier"])] if kept["classifier"] else []
        return kept["detector"] or NETWORK, kept["scoring"], classifiers
    results = (read_finished(files.results / name) for name in files.results.names())
    if (stored := next(filter(None, results), None)) is None:
        return NETWORK, {}, []
    scoring = {key: value for key, value in _named(stored, {}).items() if is_scoring(key)}
    return SGMS if stored.detector_name == SGMS else NETWORK, scoring, []


def choices_of(files: Files, folder: Folder, stored: Summary) -> Choices:
    """The choices that give a stored result."""
    origin, remembered = stored.origin, _read_choices(files).get("scoring", {})
    assert origin is not None
    named = _named(stored, remembered)
    was_named = stored.format_version == 2 and remembered.get("score.compartment") == "nucleus"
    was_warned = any(one.outside_warning in stored.warnings for one in stored.scorings)
    if origin.is_compartment_named or (was_named and not was_warned):
        named.setdefault("score.compartment", "nucleus")
    fields: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        if origin.regions_digest is not None:
            content = (folder / layout.REGIONS).read_bytes()
            files.keep(name := origin.regions_digest + AS_READ, content)
            fields["regions"] = name
    if origin.tma_digest is not None and (array := read_array_map(folder)):
        content = ArrayMap(positions=array.positions).model_dump_json().encode()
        files.keep(name := copy_name(content, ".json"), content)
        is_drawn = array.has_outlines and origin.regions_digest is not None
        fields |= {"drawn_cores" if is_drawn else "tma": name, "cores": places_of(folder, stored)}
        fields |= {"orientation": array.orientation, "anchors": array.anchors}
    return Choices(
        metadata=stored.metadata,
        detector=stored.detector_name,
        settings=named,
        mpp=origin.mpp,
        from_manifest=("mpp",) * origin.mpp_forced,
        **fields,
    )


def places_of(folder: Folder, stored: Summary) -> CorePlaces | None:
    """Where a result's cores lie; None if it has none, or they cannot be read."""
    with suppress(FileNotFoundError, ValueError):
        if stored.origin and stored.origin.tma_digest:
            places = {one.core: (one.x_px, one.y_px) for one, _, _ in read_cores(folder, stored)}
            return CorePlaces(tma_digest=stored.origin.tma_digest, places=places)
    return None


def _named(stored: Summary, remembered: dict[str, Any]) -> dict[str, Any]:
    """The settings of a result that a user must have chosen, or that its folder remembers."""
    stamp = stored.stages.get(FIT.name)
    former = FORMER_DEFAULTS if stamp and stamp.version <= _LAST_FORMER_FIT else {}
    own = settings_of(stored).items()
    return {key: one for key, one in own if one != former.get(key) or one == remembered.get(key)}


def _read_choices(files: Files) -> dict[str, Any]:
    try:
        return json.loads(files.read(_CHOICES) or b"{}")
    except ValueError as error:
        raise UsageError(
            f"{files.results / _CHOICES} is damaged. Delete it, and run again."
        ) from error
