"""Stains and detector alone, on an array."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.nuclei.built_in import SGMS
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.pipeline.planning.choices import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Settings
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
    """Labels 1 to n of the nuclei in an RGB image (rows, columns, 3) of ``mpp`` µm a pixel.

    There is no tissue mask. ``stains`` are fitted as H&E if not given. ``detector`` is as for
    ``run``; ``settings`` are those of sgms, and select it.
    """
    if not _MPP_RANGE[0] <= mpp <= _MPP_RANGE[1]:
        raise UsageError(
            f"mpp is {mpp}. Give µm per pixel, from {_MPP_RANGE[0]} to {_MPP_RANGE[1]}."
        )
    if rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        raise UsageError(f"The image is {rgb.dtype} {rgb.shape}. Give uint8 (rows, columns, 3).")
    stains = stains or fit_stains(rgb)
    tile = Tile(np.ascontiguousarray(rgb), unmix_fixed(rgb, stains))
    named = StainSettings.model_construct(names=stains.names, vectors=stains.vectors)
    chosen = Settings.model_construct(stain=named, detection=settings or DetectionSettings())
    detector = SGMS if detector is None and settings is not None else detector
    labels = choose_detector(detector, chosen).fit([tile], stains, mpp=mpp).label(tile)
    is_used = np.bincount(labels.ravel()) > 0
    is_used[0] = False
    return np.cumsum(is_used, dtype=np.int32)[labels]
