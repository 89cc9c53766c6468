"""Find the stains and nuclei of slides, and write images, tables and reports."""

import argparse
from collections.abc import Callable

from wsi_pipeline.cli.options import (
    add_cluster_options,
    add_detector_option,
    add_settings_options,
    call,
)


def _or_none(kind: Callable[[str], object]) -> Callable[[str], object]:
    def number(typed: str) -> object:
        return typed if typed.lower() == "none" else kind(typed)

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The results remember what is chosen for each slide. A later run changes only what it "
        "names, and `none` takes a choice back."
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a slide, a folder of slides or a manifest")
    add("-o", "--output", required=True, metavar="RESULTS", help="a folder or a URL (s3://...)")
    add(
        "--mpp",
        type=_or_none(float),
        metavar="UM",
        help="pixel size of slides that lack a plausible one",
    )
    add("--regions", metavar="FILE|FOLDER", help="search drawn regions only; a folder goes by id")
    add("--tumour", metavar="FILE|FOLDER", help="the tumour as you drew it; a folder goes by id")
    add("--classifier", metavar="FILE", help="cell types from `classify`, or none")
    add("--compartment", metavar="NAME", help="score DAB in the nucleus, cytoplasm or membrane")
    add("--tile-size", type=int, metavar="PX", help="sets a worker's memory, never the result")
    add("--only", action="append", metavar="ID", help="run just this slide; may be repeated")
    add("--part", metavar="K/N", help="run every Nth slide from the Kth, for job arrays")
    add("--overwrite", action="store_true", help="analyse finished slides again, replacing them")
    add("--no-summarize", action="store_true", help="leave the cohort tables to `summarize`")
    add("--allow-failed", action="store_true", help="exit with 0 even if slides failed")
    add_detector_option(parser)
    add = parser.add_argument_group("tissue microarrays").add_argument
    add("--tma", metavar="FILE|FOLDER", help="the map of patients; a folder goes by id")
    add("--tma-flip", action="store_true", help="flip the map left for right, to match the scan")
    add(
        "--tma-turn",
        type=_or_none(int),
        metavar="DEGREES",
        help="then turn it clockwise: 0, 90, 180 or 270",
    )
    add("--tma-anchor", action="append", default=[], metavar="CORE@X,Y", help="where a core lies")
    add_settings_options(parser)
    add_cluster_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.cli.progress import ConsoleProgress
    from wsi_pipeline.commands.run import run

    summarize = not arguments.no_summarize
    with ConsoleProgress() as progress:
        call(run, arguments, summarize=summarize, allow_failed=True, progress=progress)
    if line := progress.closing_line(arguments.output, summarized=summarize):
        print(line)
    return int(progress.failed > 0 and not arguments.allow_failed)
