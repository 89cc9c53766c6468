"""Compare groups of patients, or relate their features to survival, with figures and a report."""

import argparse
import sys

from wsi_pipeline.cli.options import call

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
    from wsi_pipeline.report.page import number

    found = call(compare, arguments)
    for subject, table in (("Groups", found.comparison), ("Survival", found.survival)):
        if table is None:
            continue
        findings = table[table["finding"]]
        print(f"{subject}: {len(findings)} of {len(table)} tests gave a finding.")
        for row in findings[:_SHOWN].itertuples():
            effect = (
                f"{row.group} minus {row.reference} is {number(row.effect)}"
                if table is found.comparison
                else f"hazard ratio {number(row.hazard_ratio)} for one SD"
            )
            name = f"{row.organ} {row.feature}".strip()
            interval = f"{number(row.ci_low)} to {number(row.ci_high)}"
            print(f"  {name}: {effect} ({interval}), q = {row.q:.2g}")
    for warning in found.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"Report: {found.report}")
    return 0
