"""The files of a study's record and review, which an edit changes all together or not at all."""

import json
from hashlib import sha256

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place, locate

RECORD = ".study"
_JOURNAL, _COPIES = f"{RECORD}/journal.json", f"{RECORD}/copies"

Copy = bytes | Place
"""Some content to keep, or a file that is too large to hold in memory meanwhile."""


def copy_name(content: bytes, suffix: str) -> str:
    """Name a copy by its content, since the user's name for a file can identify a patient."""
    return sha256(content).hexdigest() + suffix


class Files:
    """Files by their path from the results folder. What is written is a draft until `commit`.

    An edit goes to a journal first. If it is killed halfway, every reader sees all of it, and the
    next edit completes it.
    """

    def __init__(self, results: Folder) -> None:
        self.results = results
        self._draft: dict[str, bytes | None] = {}
        self._copies: dict[str, Copy] = {}
        for name, text in json.loads(self.read(_JOURNAL) or b"{}").items():
            self._draft[name] = None if text is None else text.encode("latin-1")
        self._has_journal = bool(self._draft)

    def read(self, name: str) -> bytes | None:
        """Read a file of the record. None if there is no such file."""
        if name in self._draft:
            return self._draft[name]
        try:
            return (self.results / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes | None) -> None:
        """Write a file of the record, or delete it if ``content`` is None."""
        if content != self.read(name):
            self._draft[name] = content

    def names(self, folder: str) -> list[str]:
        """The names of the files in a folder, without the hidden ones."""
        there = dict.fromkeys((self.results / folder).names(), True)
        for path, content in self._draft.items():
            if path.startswith(f"{folder}/"):
                there[path.removeprefix(f"{folder}/")] = content is not None
        return sorted(name for name in there if there[name] and name[0] != ".")

    def keep(self, name: str, copy: Copy) -> None:
        """Keep something that the user gave, so that the original may change or go."""
        self._copies[name] = copy

    def place_of(self, name: str) -> Place:
        """Where a copy can be read."""
        copy = self._copies.get(name)
        return copy if isinstance(copy, Place) else locate((self.results / _COPIES / name).url)

    def read_copy(self, name: str) -> bytes | None:
        copy = self._copies.get(name)
        if copy is None:
            return self.read(f"{_COPIES}/{name}")
        return copy if isinstance(copy, bytes) else copy.read_bytes()

    def commit(self) -> None:
        """Write the draft. The caller holds the record's lock."""
        for name, copy in self._copies.items():
            if not (file := self.results / _COPIES / name).exists():
                file.write_bytes(copy if isinstance(copy, bytes) else _unchanged(copy, name))
        if has_journal := self._has_journal or len(self._draft) > 1:
            texts = {
                name: None if one is None else one.decode("latin-1")
                for name, one in self._draft.items()
            }
            (self.results / _JOURNAL).write_bytes(json.dumps(texts).encode())
        for name, content in self._draft.items():
            if content is None:
                (self.results / name).remove()
            else:
                (self.results / name).write_bytes(content)
        if has_journal:
            (self.results / _JOURNAL).remove()


def _unchanged(file: Place, name: str) -> bytes:
    if name != copy_name(content := file.read_bytes(), file.suffix.lower()):
        raise UsageError(f"{file} changed while it was read. Run again once it is saved.")
    return content
