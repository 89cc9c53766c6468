"""Bring the results up to date with your review, and rebuild the cohort tables and report."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="the folder or URL that run wrote to")


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.summarize import summarize

    results = summarize(arguments.results)
    print(f"{results.describe()}. Report: {results.report}")
    return 0
