"""Slides as files: finding them in folders, naming them and telling when they have changed."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from wsi_pipeline.core.errors import SlideError

SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".ome.btf", ".ome.tf2", ".ome.tf8"),
    *(".tiff", ".tif", ".btf", ".tf2", ".tf8", ".qptiff"),
    *(".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".avs"),
    *(".dcm", ".png", ".jpg", ".jpeg", ".bmp"),
    *(".isyntax", ".vsi"),  # Unreadable, but reported rather than passed over.
)

_RESULT_MARKS = {
    ".wsi-pipeline",
    "nuclei.parquet",
    "stains.ome.zarr",
    "summary.json",
    "thumbnail.jpg",
}
_SAMPLES, _SAMPLE_BYTES = 128, 4096
_WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"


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
    """The slides in a folder and below it, sorted. A slide of several files appears once.

    Hidden files, results and the contents of Zarr stores are passed over. Links are followed.
    """
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        real = Path(parent).resolve()
        is_result = len(_RESULT_MARKS.intersection(folders + names)) > 1
        if real in seen or is_result or "Slidedat.ini" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not (_is_hidden(n) or n.endswith(".zarr")))
        files = [Path(parent, name) for name in sorted(names) if not _is_hidden(name)]
        series = _dicom_series(files)
        parts = {part for file in files for part in _named_parts(file, files)}
        parts.update(*series)
        found += [file for file in files if is_slide_name(file) and file not in parts]
        found += [members[0] for members in series]
    return sorted(found)


def _refuse_folder(error: OSError) -> None:
    raise SlideError(f"{error.filename}: cannot be listed ({error.strerror}). Check the folder.")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _named_parts(path: Path, siblings: list[Path] | None = None) -> list[Path]:
    """The other files of a MIRAX slide, or of a Hamamatsu VMS or VMU one."""
    suffix = path.suffix.lower()
    with suppress(OSError):  # The slide fails later, with its cause.
        if suffix == ".mrxs":
            return sorted(path.with_suffix("").glob("*.[dDiI][aAnN][tTiI]"))
        if suffix in (".vms", ".vmu"):
            with path.open(errors="replace") as file:
                names = re.findall(r"^\w*(?:File|Image)[^=\n]*=(.+)$", file.read(2**20), re.M)
            named = {name.strip() for name in names}
            return [one for one in siblings or sorted(path.parent.iterdir()) if one.name in named]
    return []


def _dicom_series(files: list[Path]) -> list[list[Path]]:
    """The whole-slide DICOM files among these, by series, each with its largest file first."""
    series: dict[str, list[Path]] = {}
    for file in files:
        if uid := _series_uid(file):
            series.setdefault(uid, []).append(file)
    return [sorted(one, key=lambda file: -file.stat().st_size) for one in series.values()]


def _series_uid(path: Path) -> str | None:
    # Archives often name DICOM files without a suffix, or by a dotted number.
    if not re.fullmatch(r"(\.dcm|\.\d+)?", path.suffix.lower()) or not path.is_file():
        return None
    with suppress(OSError), path.open("rb") as file:
        if file.read(132)[128:] == b"DICM":
            import pydicom

            file.seek(0)
            with suppress(Exception), pydicom.config.disable_value_validation():
                tags = ["SOPClassUID", "SeriesInstanceUID"]
                header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags)
                if header.SOPClassUID == _WHOLE_SLIDE_CLASS:
                    return str(header.SeriesInstanceUID)
    return None


def main_file(path: Path) -> Path:
    """The file to open for a path, which may be the folder of one DICOM series."""
    if path.is_dir():
        series = _dicom_series(sorted(path.iterdir()))
        if len(series) != 1:
            raise SlideError(f"{path}: this is a folder, not a slide. Name a slide's file.")
        return series[0][0]
    if path.exists() and not path.is_file():
        raise SlideError(f"{path}: this is a pipe or device, not a file. Save the slide first.")
    return path


def files_of(path: Path) -> list[Path]:
    """All the files that a slide's pixels come from."""
    path = main_file(path)
    if _series_uid(path):
        return next(one for one in _dicom_series(sorted(path.parent.iterdir())) if path in one)
    return [path, *_named_parts(path)]


def unreadable(path: str | Path, error: OSError) -> SlideError:
    if isinstance(error, FileNotFoundError):
        return SlideError(f"{path}: no such file. Check the path.")
    return SlideError(f"{path}: cannot be read ({error.strerror}). Check the file and its disk.")


def fingerprint(path: str | Path) -> str:
    """A hash of the sizes of a slide's files, and of samples spread over each.

    Names and dates play no part, so a copy has the same fingerprint.
    """
    digest = hashlib.sha256()
    try:
        for part in files_of(Path(path)):
            with part.open("rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                digest.update(size.to_bytes(8))
                # Small files are hashed whole: a few pixels are much of such an image.
                if size <= 8 * _SAMPLES * _SAMPLE_BYTES:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
                    continue
                for i in range(_SAMPLES):
                    file.seek((size - _SAMPLE_BYTES) * i // (_SAMPLES - 1))
                    digest.update(file.read(_SAMPLE_BYTES))
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()[:32]
