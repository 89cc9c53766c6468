"""A local file that has the size of a remote one, and only those of its bytes that were asked for.

The same readers then open both kinds of slide, and so give the same pixels.
"""

import atexit
import gc
import io
import threading
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked
from wsi_pipeline.core.new_file import replacing
from wsi_pipeline.core.remote import Remote, Span, Stat
from wsi_pipeline.slide.remote.scratch import Scratch, sweep

_PAGE_BYTES = 4096
_LONGEST_REQUEST_PAGES = 2048
_READ_AHEAD_BYTES = 1 << 16
_SMALL_FILE_BYTES = 1 << 22
"""A file of up to this size comes in one request."""


class Mirror:
    """A sparse local copy of a remote file. Safe to use from several threads.

    Processes share the copy, and each fetches what it needs itself.
    """

    def __init__(self, remote: Remote, stat: Stat) -> None:
        self.remote, self.size = remote, stat.st_size
        self.scratch = Scratch(digest_of(str(remote), stat))
        self.path = self.scratch.folder / f"slide{remote.suffix.lower()}"
        self.has_ranges = self.size > _SMALL_FILE_BYTES and remote.has_ranges()
        self.is_parsed = False
        """Whether the file's directory of images has been fetched."""
        self._pages = np.full(-(-self.size // _PAGE_BYTES), not self.has_ranges)
        if self.has_ranges:
            with self.path.open("ab") as file:
                file.truncate(self.size)
        else:
            self.copy(remote, self.path)

    def copy(self, remote: Remote, target: Path) -> None:
        """Download a whole file into the scratch folder, unless some process here has done so."""
        with locked(Folder(self.scratch.folder / "copying"), is_quiet=True):
            if not target.exists():
                self.scratch.check_room(remote, remote.stat().st_size)
                with replacing(target) as partial:
                    remote.download(partial)

    def fill(self, spans: Iterable[Span]) -> None:
        """Fetch whatever is lacking of some bytes, with neighbours in one request."""
        wanted = np.zeros_like(self._pages)
        for start, end in spans:
            wanted[max(start, 0) // _PAGE_BYTES : -(-end // _PAGE_BYTES)] = end > start
        edges = np.flatnonzero(np.diff(wanted > self._pages, prepend=False, append=False))
        runs = [
            (first, min(first + _LONGEST_REQUEST_PAGES, end))
            for start, end in edges.reshape(-1, 2).tolist()
            for first in range(start, end, _LONGEST_REQUEST_PAGES)
        ]
        if not runs:
            return
        requests = [(first * _PAGE_BYTES, min(end * _PAGE_BYTES, self.size)) for first, end in runs]
        self.scratch.check_room(self.remote, sum(end - start for start, end in requests))
        with self.path.open("r+b", buffering=0) as file:
            for (first, end), data in zip(runs, self.remote.read_spans(requests), strict=True):
                file.seek(first * _PAGE_BYTES)
                file.write(data)
                self._pages[first:end] = True

    def open(self) -> io.FileIO:
        """The file, for a reader that does not know what it will need."""
        return _Fetching(self)

    def has(self, start: int, end: int) -> bool:
        return bool(self._pages[start // _PAGE_BYTES : -(-end // _PAGE_BYTES)].all())


class _Fetching(io.FileIO):
    def __init__(self, mirror: Mirror) -> None:
        super().__init__(mirror.path)
        self._mirror = mirror

    def read(self, size: int | None = -1) -> bytes:
        self._fetch(self._mirror.size if size is None or size < 0 else size)
        return super().read(size)

    def readinto(self, buffer: Any) -> int | None:
        self._fetch(memoryview(buffer).nbytes)
        return super().readinto(buffer)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("NumPy would read past the fetching")

    def _fetch(self, size: int) -> None:
        if not self._mirror.has(start := self.tell(), start + size):
            self._mirror.fill([(start, start + max(size, _READ_AHEAD_BYTES))])


_making = threading.Lock()
_recent = lru_cache(4)(Mirror)


def mirror_of(remote: Remote) -> Mirror:
    """The mirror of an object as it is now. The last few are kept: a run opens a slide often."""
    stat = remote.stat()
    with _making:
        atexit.unregister(forget_mirrors)
        atexit.register(forget_mirrors)
        return _recent(remote, stat)


def forget_mirrors() -> None:
    """Free the scratch space of all slides that are closed."""
    _recent.cache_clear()
    gc.collect()
    sweep()
