"""Which slides a study has: what each manifest lists now, and what it has ceased to list.

A manifest is known by hashes of its place, since a path can identify a patient.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from wsi_pipeline.cohort.inputs import SlideEntry, folded
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.remote import Place


class Listed(Record):
    """One manifest, as it was last run."""

    places: frozenset[str]
    """The manifest's absolute path, and its path from the results. One survives a move."""
    patients: dict[str, str] = {}
    """The patient of each slide that it lists, by the slide's id."""
    dropped: frozenset[str] = frozenset()


def relist(
    results: Folder, manifests: Mapping[str, Listed], entries: Sequence[SlideEntry]
) -> dict[str, Listed]:
    """The manifests of a folder after a run of these slides. Refuses a patient spelt two ways."""
    records = dict(manifests)
    for manifest in {entry.manifest for entry in entries if entry.manifest}:
        places = _places(results, manifest)
        name = next((n for n, one in records.items() if one.places & places), f"{min(places)}.json")
        before = records.get(name, Listed(places=places))
        patients = {
            entry.slide_id: entry.metadata.get("patient_id", "")
            for entry in entries
            if entry.manifest == manifest
        }
        dropped = before.dropped.union(before.patients)
        records[name] = Listed(places=places, patients=patients, dropped=dropped)
    named = {entry.slide_id for entry in entries}
    _check_spellings(results, entries, records, named)
    return {
        name: one.model_copy(update={"dropped": one.dropped - named})
        for name, one in records.items()
    }


def _places(results: Folder, manifest: Place) -> frozenset[str]:
    path = manifest.resolve()
    places = [str(path)]
    if (
        results.is_local
        and isinstance(path, Path)
        and (own := Path(results.url).resolve()).drive == path.drive
    ):
        places.append(os.path.relpath(path, own))
    return frozenset(map(digest_of, places))


def _check_spellings(
    results: Folder, entries: Sequence[SlideEntry], records: dict[str, Listed], named: set[str]
) -> None:
    earlier = {
        folded(patient): (slide_id, patient)
        for record in records.values()
        for slide_id, patient in record.patients.items()
        if slide_id not in named
    }
    for entry in entries:
        patient = entry.metadata.get("patient_id", "")
        slide_id, other = earlier.get(folded(patient), ("", patient))
        if other != patient:
            raise UsageError(
                f"{entry.manifest}: patient id {patient!r} differs only in case from {other!r} of "
                f"{results / slide_id}. Spell one patient one way."
            )
