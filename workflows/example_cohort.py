"""Generate a small cohort with a known answer, to try the workflows on.

Two groups of patients differ in nuclear size and in survival. Two labs differ only in stain, and
each has half of each group. One more slide is blank, and one is broken.

    python workflows/example_cohort.py example
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from wsi_pipeline import Specimen, write_slide

DIAMETER_UM = {"low": 9.1, "high": 11.05}
MEAN_SURVIVAL_MONTHS = {"low": 90, "high": 15}
FOLLOW_UP_MONTHS = 60
LAB_STAINS = {
    "north": {"vectors": ((0.65, 0.70, 0.29), (0.20, 0.92, 0.33)), "strength": 1.15},
    "south": {"vectors": ((0.55, 0.75, 0.37), (0.27, 0.85, 0.45)), "strength": 0.85},
}


def write_cohort(folder: Path, *, patients: int, side_px: int) -> Path:
    """Write a slide for each patient and a second for the first two. Returns the manifest."""
    (folder / "slides").mkdir(parents=True)
    rng = np.random.default_rng(0)
    rows = []
    for index in range(patients):
        grade, lab = list(DIAMETER_UM)[index % 2], list(LAB_STAINS)[index // 2 % 2]
        months = rng.exponential(MEAN_SURVIVAL_MONTHS[grade])
        patient = {
            "patient_id": f"{index + 1:03}",
            "grade": grade,
            "lab": lab,
            "months": round(min(months, FOLLOW_UP_MONTHS), 1),
            "died": int(months < FOLLOW_UP_MONTHS),
        }
        diameter_um = DIAMETER_UM[grade] * rng.normal(1, 0.02)
        for block in "AB" if index < 2 else "A":
            path = f"slides/{patient['patient_id']}-{block}.tif"
            specimen = Specimen(
                shape=(side_px, side_px),
                tissue_share=0.7,
                diameter_um=diameter_um,
                density_per_mm2=2400,
                seed=len(rows),
                **LAB_STAINS[lab],
            )
            write_slide(folder / path, specimen)
            rows.append({"path": path, **patient})

    write_slide(folder / "slides/blank.tif", Specimen(shape=(side_px, side_px), tissue_share=0))
    (folder / "slides/broken.tif").write_bytes((folder / rows[0]["path"]).read_bytes()[:100])
    rows += [rows[-1] | {"path": "slides/blank.tif"}, rows[0] | {"path": "slides/broken.tif"}]
    with (folder / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / "manifest.csv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--patients", type=int, default=12)
    parser.add_argument("--side", type=int, default=768, help="of each slide, in pixels")
    arguments = parser.parse_args()
    if (arguments.folder / "slides").exists():
        parser.error(f"{arguments.folder} already holds slides. Name a new folder.")
    print(write_cohort(arguments.folder, patients=arguments.patients, side_px=arguments.side))
