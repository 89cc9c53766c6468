"""``demo``: the main job on a generated slide whose nuclei are known."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.commands.run import run
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.stain.colour import angle_deg
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

SPECIMEN = Specimen(shape=(2560, 3584), mpp=0.25, tissue_share=0.55, jpeg_quality=90)


class Demo(NamedTuple):
    """The demo's result, beside the truth."""

    result: SlideResult
    true_nuclei: int
    stain_errors_deg: dict[str, float]
    """Angle between each fitted stain and the one that the slide was rendered with."""


def demo(output: PathLike = "demo-results", *, progress: Progress | None = None) -> Demo:
    """Render an H&E slide at 40x, analyse it, and compare the result with the truth.

    Args:
        output: The results folder. The slide's id is "demo".
        progress: As for ``run``.
    """
    with tempfile.TemporaryDirectory() as folder:
        slide = Path(folder, "demo.tiff")
        nuclei = write_slide(slide, SPECIMEN)
        result = run(slide, output, progress=progress)["demo"]
    errors = {
        stain.name: float(angle_deg(stain.vector, true))
        for stain, true in zip(result.summary.stains, SPECIMEN.unit_vectors, strict=True)
    }
    return Demo(result, nuclei.total, errors)
