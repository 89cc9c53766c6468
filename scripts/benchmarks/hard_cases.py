"""Each detector on hard tissue, against the targets in docs/methods/accuracy.md.

    python scripts/benchmarks/hard_cases.py [tissue] [keratin] [empty] [--detector NAME]

The hard slides are built once, by ../shared/cases/hard_slides.py. A missed target gives status 1.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd
from shared_data import DATA

import wsi_pipeline

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.nucleus_cases import annotated_fields, find_nuclei

SLIDES = Path(tempfile.gettempdir(), "wsi-benchmark", "hard")
EVERYWHERE, LEFT, RIGHT_SECTION = (0, 10_000), (0, 610), (1256, 10_000)
CASES = {
    "h-e/carbon": ("control", EVERYWHERE),
    "h-e/carbon_heavy": ("control", EVERYWHERE),
    "h-e/melanin": ("control", EVERYWHERE),
    "h-e/necrosis": ("control", EVERYWHERE),
    "h-e/gradient": ("control", EVERYWHERE),
    "h-e/two_sections": ("pale_section_control", RIGHT_SECTION),
    "h-e/pale_beside_dark": ("pale_field_control", LEFT),
    "h-dab/ki67_carbon": ("ki67_control", EVERYWHERE),
    "h-dab/negative_carbon": ("negative_control", EVERYWHERE),
    "h-dab/ki67_weak_counterstain": ("ki67_control", EVERYWHERE),
    "h-dab/membrane_dab": ("negative_control", EVERYWHERE),
    "h-dab/stromal_dab": ("negative_control", EVERYWHERE),
}
"""Each slide's control, and the columns of it that are under test."""
NECROSIS_FROM_PX = 628

Result = tuple[str, bool]
"""A line to print, and whether it meets its target."""


@cache
def hard_nuclei(name: str, detector: str) -> pd.DataFrame:
    if not SLIDES.exists():
        script = DATA.parent / "cases" / "hard_slides.py"
        subprocess.run([sys.executable, script, DATA / "nuclei/monuseg_train", SLIDES], check=True)
    settings = wsi_pipeline.load_settings(stains=Path(name).parent.name)
    analysis = wsi_pipeline.analyse_image(SLIDES / f"{name}.tif", settings, detector=detector)
    return analysis.nuclei.to_pandas()


def tissue(detector: str) -> Iterator[Result]:
    limit = 0.15 if detector == "sgms" else 0.05
    for name, (control_name, columns) in CASES.items():
        case = hard_nuclei(name, detector)
        control = hard_nuclei(str(Path(name).with_name(control_name)), detector)
        case = case[case.x_px.between(*columns)]
        control = control[control.x_px < columns[1]]
        if name.endswith("necrosis"):
            control = control[control.x_px < NECROSIS_FROM_PX]
        count, area = (
            len(case) / len(control) - 1,
            case.area_um2.median() / control.area_um2.median() - 1,
        )
        share = case.positive.mean() - control.positive.mean() if "positive" in case else 0
        yield (
            f"{name}: count {count:+.1%}, area {area:+.1%}, positive {100 * share:+.1f} points",
            max(abs(count), abs(area)) <= limit and abs(share) <= max(limit, 0.05) * 0.6,
        )
    large, usual = (
        len(hard_nuclei(f"h-e/large_nuclei{end}", detector)) for end in ("", "_control")
    )
    yield (
        f"nuclei three times as large: count {large / usual - 1:+.1%}",
        abs(large / usual - 1) <= 0.1,
    )


def keratin(detector: str) -> Iterator[Result]:
    slide = DATA / "slides" / "CMU-1-Small-Region.svs"
    nuclei = wsi_pipeline.analyse_image(slide, detector=detector).nuclei.to_pandas()
    count = (nuclei.x_px.between(1350, 1650) & nuclei.y_px.between(1200, 1500)).sum()
    yield f"{count} of CMU-1's {len(nuclei):,} nuclei lie in its keratin", count <= 15


def empty(detector: str) -> Iterator[Result]:
    """The stain fit and the mask must not veto real nuclei."""
    for index in sorted(DATA.glob("nuclei/*/index.csv")):
        is_dab = index.parent.name in ("bcdata", "shidc_ki67", "deepliif_samples")
        fields = [one for one in annotated_fields(index.parent) if len(one.truth.centres) > 10]
        fields = [one._replace(stains="h-dab") for one in fields] if is_dab else fields
        none = [one.name for one in fields if not len(find_nuclei(one, detector=detector))]
        yield (
            f"{index.parent.name}: {len(none)} of {len(fields)} give no nuclei {none or ''}",
            not none,
        )


def main() -> int:
    parts = {part.__name__: part for part in (tissue, keratin, empty)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    parser.add_argument("--detector", default="network")
    arguments, missed = parser.parse_args(), 0
    for name in arguments.names or parts:
        for line, is_met in parts[name](arguments.detector):
            missed += not is_met
            print(line if is_met else f"{line} (MISSED)", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
