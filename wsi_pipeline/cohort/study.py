"""Which slides a study has: what each manifest lists now, and what it has ceased to list.

A manifest is known by hashes of its place, since a path can identify a patient.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from wsi_pipeline.cohort.inputs import SlideEntry, folded
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.remote import Place

MANIFESTS = ".manifests"


class Listed(Record):
    """One manifest, as it was last run."""

    places: frozenset[str]
    """Its absolute path, and that from the results: either finds it after the other has moved."""
    patients: dict[str, str] = {}
    """By the id of each slide that it lists."""
    dropped: frozenset[str] = frozenset()


class Study:
    """The manifests that have been run into a results folder."""

    def __init__(self, results: Folder) -> None:
        self._results, self._folder = results, results / MANIFESTS
        self._records = dict(self._read())

    @property
    def listed(self) -> set[str]:
        return {name for record in self._records.values() for name in record.patients}

    @property
    def dropped(self) -> set[str]:
        """The slides that a manifest once listed, and that none does now."""
        return {name for record in self._records.values() for name in record.dropped} - self.listed

    def updated(self, entries: Sequence[SlideEntry]) -> dict[str, Listed]:
        """The records that a run of all these slides changes. Refuses a patient spelt two ways."""
        records = dict(self._records)
        for manifest in {entry.manifest for entry in entries if entry.manifest}:
            places = self._places(manifest)
            name = next(
                (n for n, one in records.items() if one.places & places), f"{min(places)}.json"
            )
            before = records.get(name, Listed(places=places))
            patients = {
                entry.slide_id: entry.metadata.get("patient_id", "")
                for entry in entries
                if entry.manifest == manifest
            }
            dropped = before.dropped.union(before.patients)
            records[name] = Listed(places=places, patients=patients, dropped=dropped)
        named = {entry.slide_id for entry in entries}
        _check_spellings(self._results, entries, records, named)
        records = {
            name: one.model_copy(update={"dropped": one.dropped - named})
            for name, one in records.items()
        }
        return {name: one for name, one in records.items() if one != self._records.get(name)}

    def save(self, records: dict[str, Listed]) -> None:
        for name, record in records.items():
            (self._folder / name).write_bytes(record.model_dump_json().encode())

    def _places(self, manifest: Place) -> frozenset[str]:
        path = manifest.resolve()
        places = [str(path)]
        if (
            self._results.is_local
            and isinstance(path, Path)
            and (own := Path(self._results.url).resolve()).drive == path.drive
        ):
            places.append(os.path.relpath(path, own))
        return frozenset(map(digest_of, places))

    def _read(self) -> Iterator[tuple[str, Listed]]:
        for file in (self._folder / name for name in self._folder.names() if name[0] != "."):
            try:
                yield file.name, Listed.model_validate_json(file.read_bytes())
            except ValidationError as error:
                raise UsageError(f"{file} is damaged. Delete it, and run again.") from error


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
