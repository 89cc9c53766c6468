"""Score detection against annotated images."""

import argparse
import json

from wsi_pipeline.cli.options import add_detector_option, add_settings_options, call

_COLUMNS = {
    "true": ("true", ","),
    "found": ("found", ","),
    "count_error": ("count", "+.1%"),
    "precision": ("prec.", ".3f"),
    "recall": ("recall", ".3f"),
    "f1": ("F1", ".3f"),
    "correct_rate": ("correct", ".3f"),
    "missed_rate": ("missed", ".3f"),
    "merged_rate": ("merged", ".3f"),
    "spurious_rate": ("spurious", ".3f"),
    "f1_iou": ("F1@0.5", ".3f"),
    "panoptic_quality": ("PQ", ".3f"),
    "dice": ("Dice", ".3f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        help="a folder of images NAME.png, each with NAME.labels.png, NAME.points.csv or "
        "NAME.geojson",
    )
    parser.add_argument(
        "--mpp", metavar="UM", type=float, help="pixel size of images that index.csv does not list"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument(
        "-o", "--overlays", metavar="FOLDER", help="draw each image's errors in this folder"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace overlays that exist")
    parser.add_argument("--classifier", metavar="FILE", help="score these cell types")
    add_detector_option(parser)
    add_settings_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.evaluate import evaluate

    evaluation = call(evaluate, arguments)
    scores = evaluation.to_json()
    if arguments.json:
        print(json.dumps(scores, indent=1))
        return 0
    rows = [["image", *(heading for heading, _ in _COLUMNS.values())]]
    for name, score in [*scores["images"].items(), ("pooled", scores["pooled"])]:
        entries = (
            "-" if score[key] is None else format(score[key], style)
            for key, (_, style) in _COLUMNS.items()
        )
        rows.append([name, *entries])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *numbers in rows:
        print(name.ljust(first), *map(str.rjust, numbers, widths), sep="  ")
    if evaluation.types.counts:
        print(f"\nCell types of the nuclei that were found:\n{evaluation.types}")
    return 0
