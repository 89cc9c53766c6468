"""Slides as files: finding them in folders, naming them and telling when they have changed."""

import hashlib
import os
from pathlib import Path

from wsi_pipeline.errors import SlideError

SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".ome.btf", ".ome.tf2", ".ome.tf8"),
    *(".tiff", ".tif", ".btf", ".tf2", ".tf8", ".qptiff"),
    *(".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".avs"),
    *(".dcm", ".png", ".jpg", ".jpeg", ".bmp"),
    *(".isyntax", ".vsi"),  # Unreadable, but reported rather than passed over.
)

_SAMPLES, _SAMPLE_BYTES = 64, 4096


def _suffix(path: str | Path) -> str:
    name = Path(path).name.lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def is_slide_name(path: str | Path) -> bool:
    """Whether a file's name ends as a slide's or an image's does."""
    return bool(_suffix(path))


def slide_id_of(path: str | Path) -> str:
    """The file name without its format suffix: ``A.1`` for ``A.1.ome.tif``."""
    name = Path(path).name
    return name[: len(name) - len(_suffix(path))]


def find_slides(folder: str | Path) -> list[Path]:
    """The slides in a folder and below it, sorted."""
    found = []
    for parent, folders, names in os.walk(folder):
        if "summary.json" in names:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, n) for n in names if is_slide_name(n) and not n.startswith(".")]
    return sorted(found)


def fingerprint(path: str | Path) -> str:
    """A hash of the sizes of a slide's files, and of samples spread over each."""
    digest = hashlib.sha256()
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest.update(size.to_bytes(8))
            for i in range(_SAMPLES):
                file.seek(max(size - _SAMPLE_BYTES, 0) * i // (_SAMPLES - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    except OSError as error:
        raise SlideError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    return digest.hexdigest()[:32]
