"""Stains and detector alone, on an array."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.nuclei.built_in import SGMS
from wsi_pipeline.nuclei.detector import Tile, abilities_of
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.slide.view import View, analysis_grid
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.unmix import unmix_fixed

_MPP_RANGE = (0.05, 2.0)


def detect_nuclei(
    rgb: NDArray[np.uint8],
    *,
    mpp: float,
    stains: StainModel | None = None,
    settings: DetectionSettings | None = None,
    detector: DetectorChoice = None,
) -> NDArray[np.int32]:
    """Label the nuclei of an image from 1 to n, without a tissue mask.

    Args:
        rgb: The image, as uint8 (rows, columns, 3).
        mpp: Its pixel size in µm.
        stains: Its stains. By default they are fitted as H&E.
        settings: The settings of sgms, which also select it.
        detector: As for ``run``.
    """
    if not _MPP_RANGE[0] <= mpp <= _MPP_RANGE[1]:
        raise UsageError(
            f"mpp is {mpp}. Give µm per pixel, from {_MPP_RANGE[0]} to {_MPP_RANGE[1]}."
        )
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        raise UsageError(f"The image is {rgb.dtype} {rgb.shape}. Give uint8 (rows, columns, 3).")
    stains = stains or fit_stains(rgb)
    named = StainSettings.model_construct(names=stains.names, vectors=stains.vectors)
    chosen = Settings.model_construct(stain=named, detection=settings or DetectionSettings())
    detector = SGMS if detector is None and settings is not None else detector
    method = choose_detector(detector, chosen)
    seen, step = _at_pixel_size(rgb, mpp, abilities_of(method).mpp)
    tile = Tile(seen, unmix_fixed(seen, stains))
    labels = method.fit([tile], stains, mpp=mpp * step).label(tile)
    nearest = (
        np.minimum((np.arange(side) + 0.5) // step, known - 1).astype(np.intp)
        for side, known in zip(rgb.shape, labels.shape, strict=False)
    )
    labels = labels[np.ix_(*nearest)]
    is_used = np.bincount(labels.ravel()) > 0
    is_used[0] = False
    return np.cumsum(is_used, dtype=np.int32)[labels]


def _at_pixel_size(
    rgb: NDArray[np.uint8], mpp: float, wanted_mpp: float | None
) -> tuple[NDArray[np.uint8], float]:
    """The image as ``run`` would resample it, and how many of its pixels make one of the new."""
    if wanted_mpp is None or min(rgb.shape[:2]) * mpp < wanted_mpp:
        return np.ascontiguousarray(rgb), 1
    slide = Slide.from_array(rgb, mpp=mpp)
    grid = analysis_grid(slide, SlideSettings(analysis_mpp=wanted_mpp, coarsest_mpp=_MPP_RANGE[1]))
    return View(slide, grid).read(grid.box).rgb, grid.step[0]
