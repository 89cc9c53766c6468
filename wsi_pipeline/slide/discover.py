"""Slides as files: finding them in folders, naming them and telling when they have changed."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place, Remote, locate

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


def _suffix(path: str | Place) -> str:
    name = locate(path).name.lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def is_slide_name(path: str | Place) -> bool:
    """Whether a file's name ends as a slide's or an image's does."""
    return bool(_suffix(path))


def slide_id_of(path: str | Place) -> str:
    """The file name without its format suffix: ``A.1`` for ``A.1.ome.tif``."""
    name = locate(path).name
    return name[: len(name) - len(_suffix(path))]


def find_slides(folder: str | Place) -> list[Place]:
    """The slides in a folder and below it, sorted. A slide of several files appears once.

    Hidden files, results and the contents of Zarr stores are passed over. Links are followed.
    """
    return _find(locate(folder), set())


def _find(parent: Place, seen: set[Place]) -> list[Place]:
    folders, names = _listing(parent)
    is_result = len(_RESULT_MARKS.intersection(folders + names)) > 1
    if parent.resolve() in seen or is_result or "Slidedat.ini" in names:
        return []
    seen.add(parent.resolve())
    files = [parent / name for name in names if not _is_hidden(name)]
    series = _dicom_series(files)
    parts = {part for file in files for part in _named_parts(file, files)}
    parts.update(*series)
    found = [file for file in files if is_slide_name(file) and file not in parts]
    found += [members[0] for members in series]
    for name in folders:
        found += [] if _is_hidden(name) or name.endswith(".zarr") else _find(parent / name, seen)
    return sorted(found, key=_order)


def _order(path: Place) -> tuple[str, ...]:
    return Path(str(path)).parts


def _entries(folder: Place) -> list[Place]:
    return sorted(folder.iterdir(), key=_order)


def _listing(folder: Place) -> tuple[list[str], list[str]]:
    if isinstance(folder, Remote):
        return folder.listing()
    _, folders, names = next(os.walk(folder, onerror=_refuse_folder))
    return sorted(folders), sorted(names)


def _refuse_folder(error: OSError) -> None:
    raise SlideError(f"{error.filename}: cannot be listed ({error.strerror}). Check the folder.")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _named_parts(path: Place, siblings: list[Place] | None = None) -> list[Place]:
    """The other files of a MIRAX slide, or of a Hamamatsu VMS or VMU one."""
    suffix = path.suffix.lower()
    with suppress(OSError):  # The slide fails later, with its cause.
        if suffix == ".mrxs":
            inside = _entries(path.parent / path.stem)
            return [one for one in inside if one.suffix.lower() in (".dat", ".ini")]
        if suffix in (".vms", ".vmu"):
            with path.open("rb") as file:
                text = file.read(2**20).decode(errors="replace")
            names = re.findall(r"^\w*(?:File|Image)[^=\n]*=(.+)$", text, re.M)
            named = {name.strip() for name in names}
            return [one for one in siblings or _entries(path.parent) if one.name in named]
    return []


def _dicom_series(files: list[Place]) -> list[list[Place]]:
    """The whole-slide DICOM files among these, by series, each with its largest file first."""
    series: dict[str, list[Place]] = {}
    for file in files:
        if uid := _series_uid(file):
            series.setdefault(uid, []).append(file)
    return [sorted(one, key=lambda file: -file.stat().st_size) for one in series.values()]


def _series_uid(path: Place) -> str | None:
    # Archives often name DICOM files without a suffix, or by a dotted number.
    if not re.fullmatch(r"(\.dcm|\.\d+)?", path.suffix.lower()):
        return None
    if isinstance(path, Path) and not path.is_file():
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


def main_file(path: Place) -> Place:
    """The file to open for a path, which may be the folder of one DICOM series."""
    if (isinstance(path, Path) or not is_slide_name(path)) and path.is_dir():
        series = _dicom_series(_entries(path))
        if len(series) != 1:
            raise SlideError(f"{path}: this is a folder, not a slide. Name a slide's file.")
        return series[0][0]
    if isinstance(path, Path) and path.exists() and not path.is_file():
        raise SlideError(f"{path}: this is a pipe or device, not a file. Save the slide first.")
    return path


def files_of(path: Place) -> list[Place]:
    """All the files that a slide's pixels come from."""
    path = main_file(path)
    if _series_uid(path):
        series = _dicom_series(_entries(path.parent))
        return next((one for one in series if path.name in [file.name for file in one]), [path])
    return [path, *_named_parts(path)]


def unreadable(path: str | Place, error: OSError) -> SlideError:
    if isinstance(error, FileNotFoundError):
        return SlideError(f"{path}: no such file. Check the path.")
    return SlideError(f"{path}: cannot be read ({error.strerror}). Check the file and its storage.")


def _sampled(size: int) -> list[tuple[int, int]]:
    if size <= 8 * _SAMPLES * _SAMPLE_BYTES:  # A few pixels are much of so small an image.
        return [(0, size)]
    starts = ((size - _SAMPLE_BYTES) * i // (_SAMPLES - 1) for i in range(_SAMPLES))
    return [(start, start + _SAMPLE_BYTES) for start in starts]


def fingerprint(path: str | Place) -> str:
    """A hash of the sizes of a slide's files, and of samples spread over each.

    Names and dates play no part, so a copy has the same fingerprint.
    """
    digest = hashlib.sha256()
    try:
        for part in files_of(locate(path)):
            if isinstance(part, Remote):
                from wsi_pipeline.slide.remote.mirror import mirror_of

                mirror = mirror_of(part)
                mirror.fill(_sampled(mirror.size))
                part = mirror.path
            with part.open("rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                digest.update(size.to_bytes(8))
                if len(spans := _sampled(size)) == 1:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
                    continue
                for start, end in spans:
                    file.seek(start)
                    digest.update(file.read(end - start))
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()[:32]
