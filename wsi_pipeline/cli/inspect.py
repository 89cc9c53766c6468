"""Check slides before a run, and forecast its time and disk."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wsi_pipeline.cli.options import add_detector_option, add_settings_options, call

if TYPE_CHECKING:
    from wsi_pipeline.report.inspection import Inspection

_HEADINGS = ("slide", "status", "format", "size, px", "µm/px", "from", "tissue mm²", "time", "disk")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a slide, a folder of slides or a manifest")
    add("--json", action="store_true", help="print a JSON list instead of a table")
    add("--mpp", type=float, metavar="UM", help="pixel size of slides that lack a plausible one")
    add("--regions", metavar="FILE|FOLDER", help="check drawn regions too; a folder goes by id")
    add("--workers", type=int, metavar="N", help="forecast for N cores (default: all here)")
    add("--no-forecast", action="store_true", help="skip the forecast, which takes most time")
    add("--manifest", metavar="FILE.csv", help="write a manifest to start from")
    add("--contact-sheet", metavar="FILE.html", help="write a page of thumbnails with their masks")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    add("--allow-failed", action="store_true", help="exit with 0 even if slides would fail")
    add_detector_option(parser)
    add_settings_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from wsi_pipeline.commands.inspect import inspect

    with Console(stderr=True).status("starting") as status:
        slides = call(
            inspect,
            arguments,
            forecast=not arguments.no_forecast,
            progress=lambda done, total: status.update(f"slide {done + 1} of {total}"),
        )
    if arguments.json:
        print(json.dumps([slide.model_dump() for slide in slides], indent=2))
    else:
        _print_table(slides)
        for file in filter(None, (arguments.manifest, arguments.contact_sheet)):
            print(f"Wrote {file}")
    return int(any(slide.problems for slide in slides) and not arguments.allow_failed)


def _print_table(slides: Sequence["Inspection"]) -> None:
    rows = [_HEADINGS, *map(_row, slides)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        entries = zip(row, "<<<>><>>>", widths, strict=True)
        print("  ".join(f"{text:{side}{width}}" for text, side, width in entries))
    notes = [f"error: {problem}" for slide in slides for problem in slide.problems]
    notes += [f"warning: {one.slide_id}: {warning}" for one in slides for warning in one.warnings]
    if notes:
        print("", *notes, sep="\n")
    if len(slides) > 1:
        print(f"\n{_total(slides)}")


def _row(slide: "Inspection") -> tuple[str, ...]:
    from rich.filesize import decimal

    from wsi_pipeline.cli.progress import duration

    sizes = (f"{size:.4g}" for size in (slide.mpp_x, slide.mpp_y) if size)
    entries = (
        slide.slide_id,
        slide.status,
        slide.format,
        slide.width_px and f"{slide.width_px:,} x {slide.height_px:,}",
        " x ".join(dict.fromkeys(sizes)),
        slide.mpp_source,
        None if slide.tissue_mm2 is None else f"{slide.tissue_mm2:,.2f}",
        slide.seconds and duration(slide.seconds),
        slide.disk_bytes and decimal(slide.disk_bytes),
    )
    return tuple(str(entry or "-") for entry in entries)


def _total(slides: Sequence["Inspection"]) -> str:
    from rich.filesize import decimal

    from wsi_pipeline.cli.progress import duration

    usable = [slide for slide in slides if not slide.problems]
    area = sum(slide.tissue_mm2 or 0 for slide in usable)
    line = f"{len(usable)} of {len(slides)} slides can be run, with {area:,.1f} mm² of tissue"
    if not (times := [slide.seconds for slide in usable if slide.seconds]):
        return f"{line}."
    from wsi_pipeline.pipeline.inspection.forecast import START_SECONDS

    seconds = sum(times) - (len(times) - 1) * START_SECONDS
    disk = sum(slide.disk_bytes or 0 for slide in usable)
    return f"{line}: about {duration(seconds)} and {decimal(disk)}."
