"""Score: what is said of each nucleus from its measurements."""

from numpy.typing import NDArray

from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.store.batches import Batches


def score_nuclei(batches: Batches, index: int, job: Job) -> dict[str, NDArray]:
    """The new columns of one batch."""
    nuclear = [stain.name for stain in job.settings.stain.priors if stain.nuclear]
    if len(nuclear) < 2:
        return {}
    mean = batches.read(index, [f"{nuclear[1]}_mean"])[0].to_numpy()
    return {"positive": mean >= job.settings.stain.positive_threshold_od}
