"""Files that appear whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.core.errors import UsageError

PARTIAL_PREFIX = ".partial-"
"""The start of the name of a file that is still being written."""


class _Behind(NamedTuple):
    folder: Path
    pool: ThreadPoolExecutor
    syncs: list[Future[None]]


_behind: ContextVar[_Behind | None] = ContextVar("behind", default=None)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a temporary path to write, which becomes ``path`` if the block ends without error.

    It has the same suffixes, since some libraries choose a format by them.
    """
    if not (folder := path.parent).is_dir():
        folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{PARTIAL_PREFIX}{secrets.token_hex(16)}{''.join(path.suffixes[-2:])}"
    try:
        yield partial
        if durable and (behind := _behind.get()) and path.is_relative_to(behind.folder):
            behind.syncs.append(behind.pool.submit(_sync, partial.replace(path)))
            return
        if durable:  # Or a power cut could leave the name without the bytes.
            _sync(partial)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


@contextmanager
def syncing_behind(folder: Path) -> Iterator[None]:
    """Let this thread go on while its new files in a folder reach the disk, and wait at the end.

    Until then a power cut may leave any of them damaged, so nothing may rely on them.
    """
    with ThreadPoolExecutor(1) as pool:
        token = _behind.set(behind := _Behind(folder, pool, []))
        try:
            yield
        finally:
            _behind.reset(token)
    for sync in behind.syncs:
        sync.result()


def _sync(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        os.fsync(file.fileno())


def check_free(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that `new_file` would refuse, before any work is done for it."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or replace it with --overwrite.")


@contextmanager
def new_file(path: str | os.PathLike[str], *, overwrite: bool = False) -> Iterator[Path]:
    """`replacing`, for a file that the user named."""
    path = Path(path)
    check_free(path, overwrite=overwrite)
    try:
        with replacing(path) as partial:
            yield partial
    except OSError as error:
        raise UsageError(
            f"{path} could not be written: {error.strerror or error}. "
            "Check the folder's permissions and free space."
        ) from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a path at which to make a folder, which takes the place of ``path`` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as scratch:
        yield (partial := Path(scratch, f"new{path.suffix}"))
        if path.exists():
            path.replace(Path(scratch, "old"))
        partial.replace(path)
