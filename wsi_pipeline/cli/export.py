"""Write a slide's or a cohort's nuclei or tiles for QuPath, the scverse or a spreadsheet."""

import argparse

from wsi_pipeline.cli.options import call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", metavar="RESULTS[/ID]", help="a cohort's folder, or one slide's")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--format",
        choices=("geojson", "csv", "parquet", "h5ad", "ome-tiff", "spatialdata"),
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
    parser.add_argument(
        "--tiles",
        metavar="UM",
        type=float,
        help="a row for each square of tissue of this side in µm, in place of each nucleus",
    )
    parser.add_argument("--slide", metavar="FILE", help="the slide itself, for SpatialData's image")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.export import export

    path = call(export, arguments)
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    print(f"Wrote {path} ({size / 1e6:,.1f} MB).")
    return 0
