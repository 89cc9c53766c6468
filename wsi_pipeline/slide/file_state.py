"""Telling a slide that has changed anywhere from one that was only copied or touched."""

from functools import cache

import google_crc32c

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.remote import Place, Remote, Stat
from wsi_pipeline.slide.discover import files_of, unreadable

_BLOCK_BYTES = 1 << 20


class FileState(Record):
    touched: str
    """A hash of the files' sizes, and of their times or of the versions that their server gives."""
    checksum: int | None
    """The checksum of the files' bytes. A slide at a URL has none: its glass is never fetched."""

    def now(self, path: Place) -> "FileState":
        """The slide's state, which is read in full only if its files were touched."""
        touched = _touched(path)
        return self if touched == self.touched else _state_once(path, touched)

    def may_be_changed_in(self, now: "FileState") -> bool:
        """Between a disk and a URL there is nothing to compare but the slide's fingerprint."""
        if self.checksum is None and now.checksum is None:
            return self.touched != now.touched
        return None not in (self.checksum, now.checksum) and self.checksum != now.checksum


def file_state(path: Place) -> FileState:
    touched, checksum = _touched(path), 0
    if isinstance(path, Remote):
        return FileState(touched=touched, checksum=None)
    try:
        for part in files_of(path):
            with part.open("rb") as file:
                while block := file.read(_BLOCK_BYTES):
                    checksum = google_crc32c.extend(checksum, block)
    except OSError as error:
        raise unreadable(path, error) from error
    return FileState(touched=touched, checksum=checksum)


@cache
def _state_once(path: Place, _touched: str) -> FileState:
    """A run asks about one slide several times."""
    return file_state(path)


def _touched(path: Place) -> str:
    try:
        stats = [part.stat() for part in files_of(path)]
    except OSError as error:
        raise unreadable(path, error) from error
    return digest_of(
        [one if isinstance(one, Stat) else (one.st_size, one.st_mtime_ns) for one in stats]
    )
