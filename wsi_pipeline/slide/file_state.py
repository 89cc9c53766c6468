"""Telling a slide that has changed anywhere from one that was only copied or touched."""

from functools import cache
from pathlib import Path

import google_crc32c

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.records import Record
from wsi_pipeline.slide.discover import files_of, unreadable

_BLOCK_BYTES = 1 << 20


class FileState(Record):
    touched: str
    """A hash of the files' sizes and times."""
    checksum: int
    """Of all their bytes."""

    def now(self, path: Path) -> "FileState":
        """The slide's state, which is read in full only if its files were touched."""
        touched = _touched(path)
        return self if touched == self.touched else _state_once(path, touched)


def file_state(path: Path) -> FileState:
    touched, checksum = _touched(path), 0
    try:
        for part in files_of(path):
            with part.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    checksum = google_crc32c.extend(checksum, block)
    except OSError as error:
        raise unreadable(path, error) from error
    return FileState(touched=touched, checksum=checksum)


@cache
def _state_once(path: Path, _touched: str) -> FileState:
    """A run asks about one slide several times."""
    return file_state(path)


def _touched(path: Path) -> str:
    try:
        return digest_of([(one.st_size, one.st_mtime_ns) for one in map(Path.stat, files_of(path))])
    except OSError as error:
        raise unreadable(path, error) from error
