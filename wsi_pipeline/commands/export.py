"""Write one slide's result in another program's format."""

import gzip
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

from wsi_pipeline.cohort.columns import COHORT_FILES
from wsi_pipeline.cohort.spreadsheet import escaped
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.new_file import new_file
from wsi_pipeline.exports.csv import write_csv
from wsi_pipeline.exports.geojson import write_geojson
from wsi_pipeline.exports.h5ad import write_h5ad
from wsi_pipeline.exports.ome_tiff import is_another_tiff, write_ome_tiff
from wsi_pipeline.exports.selection import select
from wsi_pipeline.slide.discover import fingerprint, is_slide_name
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

SUFFIXES = {
    "geojson": (".geojson", ".json", ".geojson.gz", ".json.gz"),
    "csv": (".csv", ".csv.gz"),
    "h5ad": (".h5ad",),
    "ome-tiff": (".tif", ".tiff"),
}


def export(
    result: str | os.PathLike[str] | StoredSlide,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    region: str | None = None,
    box: Sequence[float] | None = None,
    overwrite: bool = False,
) -> Path:
    """Stream a slide's nuclei or stain maps to the local file ``output``, and return its path.

    Args:
        result: A slide's folder (RESULTS/ID) or URL, or its opened result.
        format: "geojson", "csv", "h5ad" or "ome-tiff"; by default, what the file's name says.
            GeoJSON and CSV are compressed if the name ends in ``.gz``.
        region: Only the drawn regions of this name or class.
        box: Only (xmin, ymin, xmax, ymax), in level-0 pixels.
        overwrite: Replace ``output`` once the new file is whole.
    """
    if "://" in str(output):
        raise UsageError(f"{output}: exports are local files. Give a path, then copy the file.")
    path = Path(output)
    format = _choose_format(path, format)
    result = result if isinstance(result, StoredSlide) else StoredSlide(result)
    _check_replaceable(path, result)
    selection = select(result, region=region, box=box)
    with new_file(path, overwrite=overwrite) as partial:
        if format == "h5ad":
            write_h5ad(selection, partial)
        elif format == "ome-tiff":
            write_ome_tiff(selection, partial)
        else:
            with _open(partial) as file:
                if format == "csv":
                    write_csv(selection, file, escape=escaped)
                else:
                    write_geojson(selection, file)
    return path


def _choose_format(path: Path, asked: str | None) -> str:
    named = next((key for key, ends in SUFFIXES.items() if path.name.lower().endswith(ends)), None)
    chosen = asked or named
    if chosen is None or chosen not in SUFFIXES:
        cause = f"there is no format {asked!r}" if asked else "its name does not tell the format"
        raise UsageError(f"{path}: {cause}. Give --format with one of {', '.join(SUFFIXES)}.")
    if named not in (None, chosen):
        raise UsageError(f"{path} is named as {named}, but the format is {chosen}. Change one.")
    return chosen


def _check_replaceable(path: Path, result: StoredSlide) -> None:
    """Not even --overwrite replaces a slide, or the files of results."""
    if not path.is_file():
        return
    real = path.resolve()
    in_result = any(
        one.name in layout.RESULT_FILES and (one.parent / layout.SUMMARY).exists()
        for one in (real, *real.parents)
    )
    is_review = real.parent.match(layout.EXCLUSIONS) or real.parent.match(layout.EXAMPLES)
    if (
        in_result
        or is_review
        or (
            real.name in (*COHORT_FILES, layout.VERDICTS)
            and (real.parent / result.folder.name).is_dir()
        )
    ):
        raise UsageError(f"{path} is part of the results. Choose another name.")
    origin = result.summary.origin
    is_source = origin is not None and fingerprint(path) == origin.fingerprint
    is_tiff = path.name.lower().endswith(SUFFIXES["ome-tiff"])
    if is_source or (is_another_tiff(path) if is_tiff else is_slide_name(path)):
        raise UsageError(f"{path} is a slide or an image, and not an export. Choose another name.")


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path, "wb", compresslevel=1))
    return path.open("wb")
