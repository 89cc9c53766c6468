"""The record of a study. Each slide has a file in it, so an edit costs what it changes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.cohort.study import earlier
from wsi_pipeline.cohort.study.choices import Choices, FolderChoices, kind_key
from wsi_pipeline.cohort.study.files import RECORD, Files, copy_name
from wsi_pipeline.cohort.study.manifests import Listed
from wsi_pipeline.cohort.study.review_sheet import ReviewSheet
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked
from wsi_pipeline.core.records import Record
from wsi_pipeline.pipeline.classifiers import Kind
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import read_finished

Entry = TypeVar("Entry", bound=Record)

_CHOICES, _SLIDES, _MANIFESTS = (f"{RECORD}/{one}" for one in ("study.json", "slides", "manifests"))
_SET_ASIDE = re.compile(r".* \(replaced [0-9a-f]{8}\)")


def set_aside_name(slide_id: str, fingerprint: str) -> str:
    """The name under which the decisions about a replaced scan are kept."""
    return f"{slide_id} (replaced {fingerprint[:8]})"


def is_set_aside(name: str) -> bool:
    return bool(_SET_ASIDE.fullmatch(name))


def marks_file(slide_id: str, kind: str) -> str:
    """The path from the results folder to a slide's marks of one of the `layout.MARKS`."""
    return f"{layout.MARKS[kind]}/{slide_id}.geojson"


class Study:
    """The record as it is now. Changes to it are a draft, unless it came from `editing`."""

    def __init__(self, results: Folder) -> None:
        self.results, self.files = results, Files(results)
        common = self._read(FolderChoices, _CHOICES)
        self.common = common or FolderChoices()
        if common is None:
            self._take_in_earlier_format()

    def set_common(self, **fields: object) -> None:
        self.common = self.common.model_copy(update=fields)
        self._write(_CHOICES, self.common)

    def set_classifier(self, kind: Kind, classifier: Classifier | None) -> None:
        """Give one kind of slide taught types, or with None the built-in ones."""
        name = None
        if classifier is not None:
            name = copy_name(content := classifier.model_dump_json().encode(), ".json")
            self.files.keep(name, content)
        self.set_common(classifiers=self.common.classifiers | {kind_key(kind): name})

    def recorded(self, slide_id: str) -> Choices | None:
        """A slide's entry, if the record has one."""
        return self._read(Choices, f"{_SLIDES}/{slide_id}.json")

    def choices(self, slide_id: str) -> Choices | None:
        """A slide's entry. A result that the record lacks is taken in, as it was analysed."""
        choices = self.recorded(slide_id)
        if choices is not None and (choices.fingerprint or choices.has_left):
            return choices
        if (stored := read_finished(self.results / slide_id)) is None or stored.origin is None:
            return choices
        choices = choices or earlier.choices_of(self.files, self.results / slide_id, stored)
        self.set_choices(
            slide_id, choices.model_copy(update={"fingerprint": stored.origin.fingerprint})
        )
        return self.recorded(slide_id)

    def set_choices(self, slide_id: str, choices: Choices | None) -> None:
        self._write(f"{_SLIDES}/{slide_id}.json", choices)

    def names(self) -> list[str]:
        """The names that may have an entry: slides, earlier ids, and scans that are set aside."""
        entries = {name.removesuffix(".json") for name in self.files.names(_SLIDES)}
        return sorted(entries.union(name for name in self.results.names() if name[0] != "."))

    @cached_property
    def manifests(self) -> dict[str, Listed]:
        """Each manifest as it was last run, by the name of its file in the record."""
        found = {
            one: self._read(Listed, f"{_MANIFESTS}/{one}") for one in self.files.names(_MANIFESTS)
        }
        return {name: listed for name, listed in found.items() if listed}

    def set_manifest(self, name: str, listed: Listed) -> None:
        if listed != self.manifests.get(name):
            self.manifests[name] = listed
            self._write(f"{_MANIFESTS}/{name}", listed)

    @property
    def listed(self) -> set[str]:
        """The slides that a manifest lists."""
        return {name for one in self.manifests.values() for name in one.patients}

    @property
    def dropped(self) -> set[str]:
        """The slides that a manifest once listed, and that none does now."""
        return {name for one in self.manifests.values() for name in one.dropped} - self.listed

    @cached_property
    def sheet(self) -> ReviewSheet:
        """review.csv. After a change to it, call `save_sheet`."""
        content = self.files.read(layout.VERDICTS)
        return ReviewSheet(content, self.results / layout.VERDICTS, self._core_names)

    def save_sheet(self) -> None:
        if self.sheet.is_changed:
            self.files.write(layout.VERDICTS, self.sheet.to_bytes())

    def id_of(self, typed: str) -> str | None:
        """The id that a reviewer means, in whatever case it was typed."""
        return self._ids.get(typed.casefold())

    @cached_property
    def _ids(self) -> dict[str, str]:
        listed = self.listed
        return {name.casefold(): name for name in sorted(self.names(), key=listed.__contains__)}

    def _core_names(self, typed_id: str) -> list[str]:
        choices = (slide_id := self.id_of(typed_id)) and self.choices(slide_id)
        return list(choices.cores.places) if choices and choices.cores else []

    def _take_in_earlier_format(self) -> None:
        detector, scoring, classifiers = earlier.folder_choices(self.files)
        self.set_common(detector=detector, scoring=scoring)
        for one in classifiers:
            self.set_classifier((one.detector, one.stains), one)
        for name in self.files.names(earlier.MANIFESTS):
            self.files.write(f"{_MANIFESTS}/{name}", self.files.read(f"{earlier.MANIFESTS}/{name}"))

    def _read(self, kind: type[Entry], name: str) -> Entry | None:
        try:
            content = self.files.read(name)
            return None if content is None else kind.model_validate_json(content, extra="ignore")
        except ValidationError as error:
            raise UsageError(
                f"{self.results / name} is damaged. Delete it, and run again with all your options."
            ) from error

    def _write(self, name: str, entry: Record | None) -> None:
        self.files.write(name, entry.model_dump_json(indent=1).encode() if entry else None)


@contextmanager
def editing(results: Folder) -> Iterator[Study]:
    """The record under its lock. Changes are saved when the block ends, unless it raises."""
    (results / RECORD).make()
    with locked(results / RECORD / "lock", is_quiet=True):
        yield (study := Study(results))
        study.files.commit()
