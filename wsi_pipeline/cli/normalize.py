"""Write a slide in the stains of a reference, as a pyramidal TIFF."""

import argparse

from wsi_pipeline.cli.options import add_cluster_options, add_settings_options, call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("slide", metavar="SLIDE", help="a slide or an ordinary image; it needs no pixel size")
    add(
        "--to",
        required=True,
        metavar="REFERENCE",
        help="a slide, a fit saved by `stains --json`, or a results folder (its median stains)",
    )
    add("-o", "--output", required=True, metavar="FILE", help="the .tif or .tiff to write")
    add("--jpeg-quality", type=int, metavar="Q", help="JPEG, such as 90 (default: lossless)")
    add("--mpp", type=float, metavar="UM", help="pixel size to record if the slide lacks one")
    add("--overwrite", action="store_true", help="replace FILE once the new one is whole")
    add_settings_options(parser)
    add_cluster_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.cli.progress import ConsoleProgress
    from wsi_pipeline.commands.normalize import normalize

    with ConsoleProgress() as progress:
        path = call(normalize, arguments, progress=progress)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB).")
    return 0
