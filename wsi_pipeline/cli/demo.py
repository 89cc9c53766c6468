"""Generate a slide with known nuclei, run on it, and say where the report is."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="demo-results", metavar="RESULTS", help="default: %(default)s"
    )


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.cli.progress import ConsoleProgress
    from wsi_pipeline.commands.demo import demo

    with ConsoleProgress() as progress:
        outcome = demo(arguments.output, progress=progress)
    errors = ", ".join(f"{name} {angle:.1f}°" for name, angle in outcome.stain_errors_deg.items())
    print(f"The slide was drawn with {outcome.true_nuclei:,} nuclei. Stain errors: {errors}.")
    print(progress.closing_line(arguments.output, summarized=True))
    return 0
