"""Giant nuclei and mitoses among real nuclei, as ../shared/cases/more_slides.py draws them."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from tests.cases.nucleus_cases import Field, find_nuclei, paint_nuclei
from wsi_pipeline.pipeline.detectors import DetectorChoice

FIGURES = ("giant_nuclei", "mitoses")


def judge_figures(
    data: Path, case: str, seed: int, detector: DetectorChoice = None
) -> pd.DataFrame:
    """A row for each figure, which compares it with the detection that covers most of it.

    A figure is whole if their intersection over union is over 0.5, and no other covers a tenth.
    """
    script = runpy.run_path(str(data.parent / "cases" / "more_slides.py"))
    with tempfile.TemporaryDirectory() as scratch:
        script[case](script["Bench"].load(data, Path(scratch), seed))
        field = Field(case, tifffile.imread(Path(scratch, f"{case}.tif")), 0.5)
        truth = np.array(Image.open(Path(scratch, "truth", f"{case}.png")))
    nuclei = find_nuclei(field, detector=detector)
    found, types = paint_nuclei(field, nuclei), [None, *nuclei["cell_type"].to_pylist()]
    areas, rows = np.bincount(found.ravel()), []
    for label in np.unique(truth)[1:]:
        under = found[truth == label]
        shared = np.bincount(under[under > 0], minlength=1)
        best = shared.argmax()
        iou = shared[best] / (len(under) + areas[best] - shared[best])
        rows.append(
            {
                "iou": iou,
                "is_whole": iou > 0.5 and np.sum(shared > len(under) / 10) == 1,
                "area_ratio": areas[best] / len(under) if best else np.nan,
                "cell_type": types[best],
            }
        )
    return pd.DataFrame(rows)
