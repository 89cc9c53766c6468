"""A cohort study in Python: from a manifest to a group comparison and survival curves.

The study goes to RESULTS/study. Finished slides are skipped, so it is cheap to run again.

    python workflows/cohort_study.py example/manifest.csv -o results \
        --group grade --time months --event died
"""

import argparse
from pathlib import Path

from compare_groups import add_study_options, study

import wsi_pipeline

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("manifest", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RESULTS")
    add_study_options(parser)
    arguments = parser.parse_args()
    try:
        results = wsi_pipeline.run(arguments.manifest, arguments.output, allow_failed=True)
        print(f"{results.describe()}. Report: {results.report}")
        for reason in results.failed.values():
            print(f"Left out: {reason}")
        study(results, arguments, arguments.output / "study")
    except wsi_pipeline.UsageError as error:
        parser.exit(2, f"error: {error}\n")
