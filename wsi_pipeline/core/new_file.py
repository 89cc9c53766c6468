"""Output files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsi_pipeline.core.errors import UsageError


def check_free(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that `new_file` would refuse, before any work is done for it."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Choose another name, or replace it with --overwrite.")


@contextmanager
def new_file(path: str | os.PathLike[str], *, overwrite: bool = False) -> Iterator[Path]:
    """Give a temporary path to write, which becomes ``path`` if the block ends without error."""
    path = Path(path)
    check_free(path, overwrite=overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except OSError as error:
        raise UsageError(
            f"{path} could not be written: {error.strerror or error}. "
            "Check the folder's permissions and free space."
        ) from error
