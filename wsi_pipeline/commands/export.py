"""Write a slide's result, or a cohort's, in another program's format."""

import gzip
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, cast

from wsi_pipeline.cohort.columns import COHORT_FILES
from wsi_pipeline.cohort.exporting import select_cohort
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.spreadsheet import escaped
from wsi_pipeline.commands.open_results import open_results
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.new_file import new_file, new_folder
from wsi_pipeline.core.remote import locate
from wsi_pipeline.exports.csv import write_csv
from wsi_pipeline.exports.geojson import write_geojson
from wsi_pipeline.exports.h5ad import write_h5ad
from wsi_pipeline.exports.ome_tiff import is_another_tiff, write_ome_tiff
from wsi_pipeline.exports.parquet import write_parquet
from wsi_pipeline.exports.rows import Labelled, Rows, cohort_rows, slide_rows
from wsi_pipeline.exports.selection import Selection, select
from wsi_pipeline.exports.tiles import tile_rows
from wsi_pipeline.pipeline.settings import load_settings
from wsi_pipeline.slide.discover import fingerprint, is_slide_name
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import RESULT_FILES

logger = logging.getLogger(__name__)

SUFFIXES = {
    "geojson": (".geojson", ".json", ".geojson.gz", ".json.gz"),
    "csv": (".csv", ".csv.gz"),
    "parquet": (".parquet", ".pq"),
    "h5ad": (".h5ad",),
    "ome-tiff": (".tif", ".tiff"),
    "spatialdata": (".zarr",),
}
_TABLES = ("csv", "parquet", "h5ad")


def export(
    result: str | os.PathLike[str] | StoredSlide | Results,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    region: str | None = None,
    box: Sequence[float] | None = None,
    tiles: float | None = None,
    slide: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Stream nuclei, tiles or stain maps to the local file ``output``, and return its path.

    Args:
        output: The file to write. Its ending chooses the format.
        result: A slide's folder (RESULTS/ID), a whole results folder, or either one opened.
        format: "csv", "parquet" or "h5ad", and for one slide also "geojson", "ome-tiff" or
            "spatialdata"; by default, what the file's name says. GeoJSON and CSV are compressed
            if the name ends in ``.gz``.
        region: Only the drawn regions of this name or class, or one slide's core of this name.
        box: Only (xmin, ymin, xmax, ymax) of one slide, in level-0 pixels.
        tiles: Write a row for each square of tissue of this side in µm, and not for each nucleus.
        slide: For SpatialData, the slide's file. Without it, the stored stains are drawn.
        overwrite: Replace ``output`` once the new file is whole.
    """
    if "://" in str(output):
        raise UsageError(f"{output}: exports are local files. Give a path, then copy the file.")
    path = Path(output)
    format = _choose_format(path, format)
    result = result if isinstance(result, StoredSlide | Results) else open_results(result)
    if slide is not None and format != "spatialdata":
        raise UsageError("--slide gives a SpatialData store its image. Leave it out here.")
    if tiles is not None and format not in _TABLES:
        raise UsageError(f"{path}: tiles are a table. Write them as {', '.join(_TABLES)}.")
    if isinstance(result, Results):
        _export_cohort(result, path, format, region, box, tiles, overwrite=overwrite)
        return path

    _check_replaceable(path, [result])
    selection = select(result, region=region, box=box)
    if format == "spatialdata":
        _export_spatialdata(selection, path, slide, overwrite=overwrite)
        return path
    with new_file(path, overwrite=overwrite) as partial:
        if tiles is not None:
            alone = Labelled(selection, {"slide_id": result.summary.slide_id}, {})
            _write_table(tile_rows([alone], tiles), partial, format, None)
        elif format in _TABLES:
            _write_table(slide_rows(selection), partial, format, result)
        elif format == "ome-tiff":
            write_ome_tiff(selection, partial)
        else:
            with _open(partial) as file:
                write_geojson(selection, file)
    return path


def _export_cohort(
    results: Results,
    path: Path,
    format: str,
    region: str | None,
    box: Sequence[float] | None,
    tiles: float | None,
    *,
    overwrite: bool,
) -> None:
    if format not in _TABLES or box is not None:
        raise UsageError(
            f"{results.folder} is a cohort, and {'--box' if format in _TABLES else format} is for "
            f"one slide. Give a slide's folder in it, or write all of it as {', '.join(_TABLES)}."
        )
    _check_replaceable(path, list(results.values()))
    for slide_id in (*results.failed, *results.unfinished):
        logger.warning("%s has no result, and is left out.", slide_id)
    slides = select_cohort(results, region)
    rows = cohort_rows(slides) if tiles is None else tile_rows(slides, tiles)
    with new_file(path, overwrite=overwrite) as partial:
        _write_table(rows, partial, format, None)


def _write_table(rows: Rows, path: Path, format: str, slide: StoredSlide | None) -> None:
    if format == "h5ad":
        write_h5ad(rows, path, slide=slide)
    elif format == "parquet":
        write_parquet(rows, path)
    else:
        with _open(path) as file:
            write_csv(rows, file, escape=escaped)


def _export_spatialdata(
    selection: Selection, path: Path, slide: str | os.PathLike[str] | None, *, overwrite: bool
) -> None:
    from wsi_pipeline.exports.spatialdata import MARK, write_spatialdata
    from wsi_pipeline.slide.slide import open_slide

    summary, opened = selection.result.summary, None
    if summary.stain_model is None or summary.origin is None:
        raise UsageError(f"{selection.result.folder} has no tissue, and so nothing to export.")
    if slide is not None:
        opened = open_slide(locate(slide), settings=load_settings(overrides=summary.settings).slide)
        if opened.fingerprint() != summary.origin.fingerprint:
            raise UsageError(
                f"{opened.name} is not the slide of {selection.result.folder}. Give that."
            )
    is_ours = (path / "zarr.json").is_file() and MARK in (path / "zarr.json").read_text("utf-8")
    if path.exists() and not (is_ours and overwrite):
        advice = ", or replace it with --overwrite" * is_ours
        raise UsageError(f"{path} exists. Choose another name{advice}.")
    with new_folder(path) as partial:
        write_spatialdata(selection, partial, opened)


def _choose_format(path: Path, asked: str | None) -> str:
    named = next((key for key, ends in SUFFIXES.items() if path.name.lower().endswith(ends)), None)
    chosen = asked or named
    if chosen is None or chosen not in SUFFIXES:
        cause = f"there is no format {asked!r}" if asked else "its name does not tell the format"
        raise UsageError(f"{path}: {cause}. Give --format with one of {', '.join(SUFFIXES)}.")
    if named not in (None, chosen):
        raise UsageError(f"{path} is named as {named}, but the format is {chosen}. Change one.")
    return chosen


def _check_replaceable(path: Path, results: Sequence[StoredSlide]) -> None:
    """Refuse to replace a slide or the files of results, even with --overwrite."""
    if not path.is_file():
        return
    real = path.resolve()
    in_result = any(
        one.name in RESULT_FILES and (one.parent / layout.SUMMARY).exists()
        for one in (real, *real.parents)
    )
    is_review = any(map(real.parent.match, layout.MARKS.values()))
    if (
        in_result
        or is_review
        or (
            real.name in (*COHORT_FILES, layout.VERDICTS)
            and any((real.parent / result.folder.name).is_dir() for result in results)
        )
    ):
        raise UsageError(f"{path} is part of the results. Choose another name.")
    is_source = fingerprint(path) in [
        one.summary.origin.fingerprint for one in results if one.summary.origin
    ]
    is_tiff = path.name.lower().endswith(SUFFIXES["ome-tiff"])
    if is_source or (is_another_tiff(path) if is_tiff else is_slide_name(path)):
        raise UsageError(f"{path} is a slide or an image, and not an export. Choose another name.")


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".gz":
        return cast(IO[bytes], gzip.open(path, "wb", compresslevel=1))
    return path.open("wb")
