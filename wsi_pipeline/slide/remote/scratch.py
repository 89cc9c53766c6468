"""Scratch folders that the processes of one machine share, and that go with their last user."""

import getpass
import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

import filelock

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked

SPARE_BYTES = 1 << 30
"""This much of the scratch disk is left to others."""
_USER = "user-"


class Scratch:
    """The folder for one version of one slide. It lasts while any process holds such an object."""

    def __init__(self, key: str) -> None:
        self.folder = _root() / key
        _root().mkdir(mode=0o700, exist_ok=True)
        if hasattr(os, "getuid") and _root().lstat().st_uid != os.getuid():
            raise SlideError(f"{_root()} is another user's. Set TMPDIR to a folder of your own.")
        hold = filelock.FileLock(self.folder / f"{_USER}{uuid.uuid4().hex}", thread_local=False)
        with locked(Folder(_root() / "lock")):
            self.folder.mkdir(exist_ok=True)
            hold.acquire()
        weakref.finalize(self, hold.release)
        sweep()

    def check_room(self, name: object, size: int) -> None:
        if shutil.disk_usage(self.folder).free < size + SPARE_BYTES:
            raise SlideError(
                f"{name}: {_root().parent} has no room for {size / 1e6:,.0f} MB more of it. "
                "Set TMPDIR to a larger disk."
            )


def sweep() -> None:
    """Remove the folders that nobody holds, such as those of a run that was killed."""
    if _root().is_dir() and os.access(_root(), os.W_OK):
        with locked(Folder(_root() / "lock")):
            for folder in filter(Path.is_dir, _root().iterdir()):
                if not any(map(_is_held, folder.glob(f"{_USER}*"))):
                    shutil.rmtree(folder, ignore_errors=True)


def _root() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir(), f"wsi-pipeline-slides-{user}")


def _is_held(file: Path) -> bool:
    try:
        with filelock.FileLock(file, blocking=False):
            return False
    except filelock.Timeout:
        return True
