"""Compare groups of patients, or relate their features to survival, with figures and a report."""

import argparse
import sys

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help="a results folder, or a table such as its features.csv")
    add("-o", "--output", metavar="FOLDER", required=True, help="a folder for the comparison")
    add("--group", metavar="COLUMN", help="the column whose groups are compared")
    add("--reference", metavar="LEVEL", help="the group to compare with; by default a control")
    add("--time", metavar="COLUMN", help="the column of follow-up times")
    add("--event", metavar="COLUMN", help="the column of outcomes: 1/0, yes/no or dead/alive")

    add(
        "--adjust",
        metavar="COLUMN",
        help="covariates, such as lab or age",
        nargs="+",
        action="extend",
    )
    add(
        "--feature",
        metavar="NAME",
        help="test only these, such as 'epithelial_*'",
        nargs="+",
        action="extend",
    )


def execute(arguments: argparse.Namespace) -> int:
    from wsi_pipeline.commands.compare import compare

    options = ("group", "reference", "time", "event", "adjust", "feature")
    found = compare(
        arguments.results, arguments.output, **{name: getattr(arguments, name) for name in options}
    )
    from wsi_pipeline.statistics.screen import FINDING_Q

    for subject, table in (("Groups", found.comparison), ("Survival", found.survival)):
        if table is None:
            continue
        findings = table[table["q"] < FINDING_Q]
        print(f"{subject}: {len(findings)} of {len(table)} tests have q < {FINDING_Q}.")
        for row in findings[:_SHOWN].itertuples():
            effect = (
                f"{row.effect:+.3g} in {row.group} against {row.reference}"
                if table is found.comparison
                else f"hazard ratio {row.hazard_ratio:.3g} for one SD"
            )
            name = f"{row.organ} {row.feature}".strip()
            print(f"  {name}: {effect} ({row.ci_low:.3g} to {row.ci_high:.3g}), q = {row.q:.2g}")
    for warning in found.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Report: {found.report}")
    return 0
