"""Learn your own cell types from examples, and apply them to every slide of a results folder."""

import argparse

from wsi_pipeline.cli.options import add_cluster_options, call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help="the folder or URL that was given to run's -o")
    add(
        "--examples",
        metavar="FILE|FOLDER",
        help="points or areas with classes; a folder goes by id",
    )
    add("-o", "--output", metavar="FILE.json", help="where to save the classifier")
    add("--classifier", metavar="FILE", help="apply a saved classifier, or none, and learn nothing")
    add("--overwrite", action="store_true", help="replace the classifier at FILE.json")
    add_cluster_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.cli.progress import ConsoleProgress
    from wsi_pipeline.commands.classify import classify

    with ConsoleProgress(quiet=True) as progress:
        results, examples, confusion = call(classify, arguments, progress=progress)
    if arguments.examples is not None:
        print("Examples:", ", ".join(f"{name} {count:,}" for name, count in examples.items()))
        if confusion.counts:
            print(f"Each slide's examples, as classed from those of the others:\n{confusion}")
        else:
            print("No accuracy can be given: that needs examples of each class on several slides.")
        print(f"Wrote {arguments.output}.")
    print(f"Classified {results.describe()}. See {results.report}")
    return 0
