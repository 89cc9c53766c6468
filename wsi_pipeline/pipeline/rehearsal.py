"""A run on a tiny rendered slide, which loads the code that a real run will need."""

import tempfile
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from wsi_pipeline.cluster.connect import Rehearsal
from wsi_pipeline.cluster.tasks import InlineTasks
from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.built_in import Network, Sgms
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.pipeline.plan import Plan
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.stages import FIT


def rehearsal_of(task: Task | None) -> Rehearsal | None:
    """A rehearsal for slides like this one. A user's own detector is never run on rendered ones."""
    if task is None or not isinstance(task.detector, Network | Sgms):
        return None
    return Rehearsal(
        partial(_rehearse_with_help, task.detector, Settings(stain=task.settings.stain)),
        partial(import_module, "wsi_pipeline.pipeline.execute"),
    )


def _rehearse_with_help(detector: Detector, settings: Settings) -> None:
    from wsi_pipeline.pipeline.compile_ahead import compiling_ahead

    with compiling_ahead():
        rehearse(detector, settings)


def rehearse(detector: Detector, settings: Settings) -> None:
    """Run the tiny slide. If it does not suit the stains that are asked for, less is loaded."""
    from wsi_pipeline.pipeline.execute import execute
    from wsi_pipeline.synthetic.render import write_slide
    from wsi_pipeline.synthetic.specimen import Specimen

    with tempfile.TemporaryDirectory(prefix="wsi-pipeline-") as folder, suppress(PipelineError):
        slide = Path(folder, "rehearsal.tiff")
        write_slide(slide, Specimen(shape=(256, 256), mpp=0.25, jpeg_quality=90))
        task = Task(slide, settings, detector=detector)
        execute(task, Plan(FIT), Folder(folder) / "result", InlineTasks(), lambda share: None)
