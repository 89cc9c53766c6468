"""Fit a slide's stains only. It needs no pixel size."""

import argparse
import sys

from wsi_pipeline.cli.options import add_settings_options, call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("slide", metavar="SLIDE", help="a slide or an ordinary image")
    add("--json", action="store_true", help="print the whole fit, for --stains or normalize --to")
    add("--mpp", type=float, metavar="UM", help="as for run, to get the very fit that run gets")
    add_settings_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.stains import stains
    from wsi_pipeline.core.remote import locate
    from wsi_pipeline.stain.files import dump_fit

    model = call(stains, arguments)
    print(dump_fit(model) if arguments.json else model)
    for warning in model.warnings:
        print(f"warning: {locate(arguments.slide)}: {warning}", file=sys.stderr)
    return 0
