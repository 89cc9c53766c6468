"""Places that hold results: local or shared paths, and fsspec URLs."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import fsspec
from fsspec.core import strip_protocol

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.new_file import replacing

Item = TypeVar("Item")
Value = TypeVar("Value")

_REMOTE_READERS = 16

_LOCAL = fsspec.filesystem("file")


def file_system(url: str, **options: Any) -> fsspec.AbstractFileSystem:
    try:
        # Other processes write there too, so a remembered listing would be wrong.
        return fsspec.url_to_fs(url, use_listings_cache=False, **options)[0]
    except (ImportError, ValueError) as error:
        raise UsageError(
            f"{url.partition('://')[0]}:// cannot be used: {error}. Install its fsspec package. "
            'For S3 or Google Cloud, run in the checkout: pip install ".[s3]" or ".[gcs]"'
        ) from error


@dataclass(frozen=True, init=False)
class Folder:
    """A folder, or a file reached from one with ``/``. Names are never read as glob patterns.

    Local paths go straight to ``os``, since fsspec and pathlib take several times as long.
    """

    url: str
    """An absolute path, or a URL with its protocol."""

    def __init__(self, location: "str | os.PathLike[str] | Folder") -> None:
        url = str(location).removeprefix("file://")
        url = url.rstrip("/") if "://" in url else str(Path(url).expanduser().absolute())
        object.__setattr__(self, "url", url)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Folder":
        if "/" in name or name in ("", "."):
            return Folder(f"{self.url}/{name}")
        child = object.__new__(Folder)  # A plain name needs no parsing, which is slow.
        object.__setattr__(child, "url", f"{self.url.removesuffix('/')}/{name}")
        return child

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return Path(self.url).name

    @property
    def parent(self) -> "Folder":
        return Folder(Path(self.url).parent if self.is_local else self.url.rpartition("/")[0])

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return _LOCAL if self.is_local else file_system(self.url)

    @property
    def path(self) -> str:
        """The name by which ``fs`` knows this place."""
        return self.url if self.is_local else strip_protocol(self.url)

    def exists(self) -> bool:
        return os.path.exists(self.url) if self.is_local else self.fs.exists(self.path)

    def names(self) -> list[str]:
        """Sorted names of the entries; none if this is not a folder."""
        if self.is_local:
            return sorted(os.listdir(self.url)) if os.path.isdir(self.url) else []
        if not self.fs.isdir(self.path):
            return []
        return sorted(Path(entry).name for entry in self.fs.ls(self.path, detail=False))

    def files(self) -> list["Folder"]:
        """Every file at or below this place."""
        found, start = self.fs.find(self.path), len(strip_protocol(self.url))
        return [Folder(self.url + path[start:]) for path in found]

    def sizes(self) -> dict[str, int]:
        """The bytes of every file below this folder, by its path from here."""
        if self.is_local:
            return dict(_sizes_below(self.url))
        found = self.fs.find(self.path, detail=True)
        start = len(strip_protocol(self.url)) + 1
        return {path[start:]: facts["size"] for path, facts in found.items()}

    def make(self) -> None:
        """Create the folder and its parents. Object stores have no folders to create."""
        if self.is_local:
            Path(self.url).mkdir(parents=True, exist_ok=True)

    def open(self) -> IO[bytes]:
        return open(self.url, "rb") if self.is_local else self.fs.open(self.path, "rb")

    def read_bytes(self) -> bytes:
        if not self.is_local:
            return self.fs.cat_file(self.path)
        with open(self.url, "rb", buffering=0) as file:
            return file.read()

    @contextmanager
    def create(self, *, durable: bool = True) -> Iterator[IO[bytes]]:
        """Write a file that appears whole or not at all: if ``durable``, even after a power cut."""
        if not self.is_local:
            upload = self.fs.open(self.path, "wb", autocommit=False)
            with ExitStack() as unless_whole:
                unless_whole.callback(upload.discard)
                with upload:
                    yield upload
                upload.commit()
                unless_whole.pop_all()
            return
        with replacing(Path(self.url), durable=durable) as partial, partial.open("wb") as file:
            yield file

    def write_bytes(self, data: bytes | bytearray) -> None:
        if not self.is_local:  # One request, where `create` would make three.
            self.fs.pipe_file(self.path, bytes(data))
            return
        with self.create(durable=bool(data)) as file:  # An empty file has no bytes to lose.
            file.write(data)

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        if not self.is_local:
            for file in self.files():
                self.fs.rm_file(file.path)
        elif os.path.isdir(self.url) and not os.path.islink(self.url):
            shutil.rmtree(self.url)
        else:
            with suppress(FileNotFoundError):
                os.unlink(self.url)

    def move(self, target: "Folder") -> None:
        """Rename; on an object store, copy and then delete, one object at a time."""
        if self.is_local:
            os.makedirs(os.path.dirname(target.url), exist_ok=True)
            os.replace(self.url, target.url)
            return
        for file in self.files():
            self.fs.cp_file(file.path, target.path + file.path.removeprefix(self.path))
            self.fs.rm_file(file.path)


def _sizes_below(folder: str) -> Iterator[tuple[str, int]]:
    """The files below a local folder, with their sizes. What vanishes meanwhile is left out."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from ((f"{entry.name}/{name}", n) for name, n in _sizes_below(entry.path))
            else:
                with suppress(OSError):
                    yield entry.name, entry.stat().st_size


def read_each(folder: Folder, read: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply ``read`` to each item, many at a time where each waits on an object store."""
    if folder.is_local:
        return list(map(read, items))
    with ThreadPoolExecutor(_REMOTE_READERS) as pool:
        return list(pool.map(read, items))
