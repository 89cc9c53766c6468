"""The figures of docs/methods/type-accuracy.md: built-in types, taught types, and features.

python scripts/benchmarks/cell_types.py [built_in] [taught] [features]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from shared_data import DATA

import wsi_pipeline
from wsi_pipeline.classification.cell_types import family_of
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.evaluation.dataset import find_examples
from wsi_pipeline.evaluation.types import TypedCentres, read_types

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.nucleus_cases import CHANGES, annotated_fields, find_nuclei

NUCLEI = DATA / "nuclei"
TEACHING_FIELDS, POINTS, MATCH_UM = 7, 60, 3
FEATURES = ("chromatin_texture", "irregularity", "nearest_neighbour_um", "neighbours")


def built_in() -> None:
    for name in ("brca_m2c", "monusac", "nucls_sample", "crchisto_points"):
        print(f"{name}\n{wsi_pipeline.evaluate(NUCLEI / name).types}\n")


def write_points(path: Path, truth: TypedCentres, random: np.random.Generator) -> None:
    """As a user would mark them: some of each type that the field has."""
    families = np.array([family_of(name) or "" for name in truth.types])
    counts = Counter(families)
    chances = np.array([bool(name) / counts[name] for name in families])
    count = min(POINTS, np.count_nonzero(chances))
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": (truth.centres[at] + 0.5).tolist()},
            "properties": {"classification": {"name": families[at]}},
        }
        for at in random.choice(len(families), count, replace=False, p=chances / chances.sum())
    ]
    path.write_text(json.dumps(features))


def compare(truth: TypedCentres, nuclei: pd.DataFrame, mpp: float) -> Confusion:
    distances, nearest = KDTree(nuclei[["x_px", "y_px"]] - 0.5).query(truth.centres)
    pairs = zip(map(family_of, truth.types), nuclei.cell_type[nearest], distances, strict=True)
    return Confusion(Counter((a, b) for a, b, far in pairs if a and far * mpp <= MATCH_UM))


def taught() -> None:
    """From points on seven fields, scored on the set's other fields. Three draws of the fields."""
    for name, mpp in (("consep", 0.275), ("crchisto_points", 0.55)):
        fields = find_examples(NUCLEI / name)
        truths = {one.name: read_types(one.name, one.annotations) for one in fields}
        typed = [one for one, truth in truths.items() if any(map(family_of, truth.types))]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "results")
            wsi_pipeline.run([one.image for one in fields], folder, mpp=mpp)
            for seed in range(3):
                random, examples = np.random.default_rng(seed), Path(scratch, str(seed))
                teachers = set(random.choice(typed, TEACHING_FIELDS, replace=False))
                examples.mkdir()
                for one in sorted(teachers):
                    write_points(examples / f"{one}.geojson", truths[one], random)
                start = time.perf_counter()
                done = wsi_pipeline.classify(folder, f"{examples}.json", examples=examples)
                seconds = time.perf_counter() - start
                tables = [
                    compare(truths[one], done.results[one].nuclei(), mpp)
                    for one in set(typed) - teachers
                ]
                print(
                    f"{name}: {sum(tables, Confusion()).balanced_accuracy:.3f} on other fields, "
                    f"{done.confusion.balanced_accuracy:.3f} as reported; "
                    f"{seconds:.1f} s to learn, and to apply it to {len(fields)} fields"
                )


def features() -> None:
    """How far a field's mean moves, for the median field."""
    fields = annotated_fields(NUCLEI / "monuseg_train", 3)

    def means(change: str | None) -> pd.DataFrame:
        tables = (find_nuclei(CHANGES[change](one) if change else one) for one in fields)
        frames = (table.to_pandas() for table in tables)
        return pd.DataFrame(
            one.assign(neighbours=one.filter(like="_neighbours").sum(axis=1))
            .filter(regex="|".join(FEATURES))
            .mean()
            for one in frames
        )

    before = means(None)
    changes = ("stain ×0.6", "stain ×1.5", "JPEG quality 70", "0.46 µm/px")
    moves = {change: abs(means(change) / before - 1).median() for change in changes}
    moves["spread between fields"] = before.std() / before.mean()
    print(pd.DataFrame(moves).to_string(float_format="{:.1%}".format))


def main() -> None:
    parts = {part.__name__: part for part in (built_in, taught, features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    for name in parser.parse_args().names or parts:
        parts[name]()


if __name__ == "__main__":
    main()
