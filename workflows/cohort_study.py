"""A cohort study in Python: from a manifest to a comparison of groups and survival curves.

The study goes to RESULTS/study. Finished slides are skipped, so it is cheap to run again.

    python workflows/cohort_study.py example/manifest.csv -o results \
        --group grade --time months --event died --adjust lab
"""

import argparse
from pathlib import Path

import wsi_pipeline

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RESULTS")
    for option in ("--group", "--time", "--event"):
        parser.add_argument(option, metavar="COLUMN", help="as for wsi-pipeline compare")
    for option in ("--adjust", "--feature"):
        parser.add_argument(option, metavar="NAME", nargs="+", help="as for wsi-pipeline compare")
    question = vars(parser.parse_args())
    manifest, output = question.pop("manifest"), question.pop("output")
    try:
        results = wsi_pipeline.run(manifest, output, allow_failed=True)
        print(f"{results.describe()}. Report: {results.report}")
        for reason in results.failed.values():
            print(f"Left out: {reason}")
        study = wsi_pipeline.compare(results, output / "study", **question)
    except wsi_pipeline.UsageError as error:
        parser.exit(2, f"error: {error}\n")
    for table in (study.comparison, study.survival):
        if table is not None:
            print(table.iloc[:5, :7].to_string(index=False, float_format="{:.3g}".format))
    print(*study.warnings, f"Report: {study.report}", sep="\n")
