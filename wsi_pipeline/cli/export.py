"""Write a slide's nuclei or stain maps for QuPath, squidpy or a spreadsheet."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", metavar="RESULTS/ID", help="one slide's folder or URL")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--format",
        choices=("geojson", "csv", "h5ad", "ome-tiff"),
        help="by default, what the file's name says; a name ending in .gz compresses the first two",
    )
    parser.add_argument("--region", metavar="NAME", help="only regions of this name or class")
    parser.add_argument(
        "--box",
        metavar=("XMIN", "YMIN", "XMAX", "YMAX"),
        nargs=4,
        type=float,
        help="only this rectangle, in level-0 pixels",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.export import export

    path = export(
        arguments.result,
        arguments.output,
        format=arguments.format,
        region=arguments.region,
        box=arguments.box,
        overwrite=arguments.overwrite,
    )
    print(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB).")
    return 0
