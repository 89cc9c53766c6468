"""Adapt the network to annotated fields, and write a file for --detector."""

import argparse
import sys

from wsi_pipeline.cli.options import add_settings_options, call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="a folder as for `evaluate`, with outlined nuclei")
    add("-o", "--output", required=True, metavar="FILE", help="the weights, such as mine.npz")
    add("--mpp", type=float, metavar="UM", help="pixel size of images that index.csv does not list")
    add("--detector", metavar="FILE", help="start from this file, not from the shipped weights")
    add("--steps", type=int, metavar="N", help="batches of crops to train on (default: 1500)")
    add("--overwrite", action="store_true", help="replace FILE once the new one is whole")
    add_settings_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.train import STEPS, train

    steps = STEPS if arguments.steps is None else arguments.steps
    training = call(train, arguments, steps=steps, progress=_note)
    print(
        f"Trained on {len(training.trained_on)} fields. "
        f"Left out: {', '.join(training.after.images)}."
    )
    print(f"{'':8}{'true':>8}{'found':>8}{'F1':>8}{'PQ':>8}{'types':>8}")
    for name, scores in (("before", training.before), ("after", training.after)):
        score = scores.pooled
        rates = score.f1, score.panoptic_quality, scores.types.balanced_accuracy
        shown = ("-" if one is None else f"{one:.3f}" for one in rates)
        print(f"{name:8}{score.true:8,}{score.found:8,}", *(f"{one:>7}" for one in shown))
    print(f"Its cell types are: {', '.join(training.types)}.")
    before, after = training.before.pooled, training.after.pooled
    if (after.panoptic_quality or 0) < (before.panoptic_quality or 0):
        print("The new weights scored lower. Annotate more fields, or keep to the earlier ones.")
    print(f"Wrote {training.file}. Use it with --detector.")
    return 0


def _note(done: int, steps: int) -> None:
    if done % max(steps // 10, 1) == 0:
        print(f"{done:,} of {steps:,} steps", file=sys.stderr)
