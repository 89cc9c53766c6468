"""Fit the stains of a slide, and nothing else."""

from wsi_pipeline.core.config import PathLike
from wsi_pipeline.pipeline.in_memory import Source, fit_slide_stains
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings
from wsi_pipeline.stain.model import StainModel


def stains(
    slide: Source,
    *,
    stains: PathLike | None = None,
    mpp: float | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
) -> StainModel:
    """Fit a slide's stains as `run` would. Raises SlideError if there is no tissue.

    Args:
        slide: A slide, an image file or an RGB array. It needs no pixel size.
        stains, mpp, config, settings: As for ``run``.
    """
    return fit_slide_stains(slide, load_settings(config, settings, stains=stains), mpp=mpp)
