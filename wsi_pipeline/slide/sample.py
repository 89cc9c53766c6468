"""The sample of tissue patches that a slide's models are fitted on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.slide.cell_features import measure_cells
from wsi_pipeline.slide.glass import estimate_glass, find_stained, pool
from wsi_pipeline.slide.grid import CELL_PX, Box, Grid
from wsi_pipeline.slide.survey import WHOLE_IMAGE_PX, Survey, spread_order
from wsi_pipeline.slide.tissue import Cell, TissueModel, classify_cells
from wsi_pipeline.slide.tissue_settings import TissueSettings
from wsi_pipeline.slide.view import Pixels, View
from wsi_pipeline.stain.settings import StainPrior

PATCH_PX = 256
_MAX_CANDIDATES = 8192
_MIN_TISSUE_CELLS = 4


class Patch(NamedTuple):
    """Analysed pixels (rows, columns, 3), and where they lie."""

    box: Box
    rgb: NDArray[np.uint8]


def sample_order(survey: Survey, grid: Grid) -> list[Box]:
    """Where to look for patches, best first. A small image is its own single patch."""
    if grid.box.area <= WHOLE_IMAGE_PX:
        return [grid.box]
    rows, columns = survey.shortlist.squares(PATCH_PX // CELL_PX)
    order = spread_order(rows, columns)[:_MAX_CANDIDATES]
    corners = zip(rows[order].tolist(), columns[order].tolist(), strict=True)
    return [Box(r, c, r + 1, c + 1).finer(PATCH_PX).clipped(grid.box) for r, c in corners]


def read_patches(
    view: View,
    boxes: Sequence[Box],
    survey: Survey,
    settings: TissueSettings,
    priors: Sequence[StainPrior] = (),
) -> list[Patch]:
    """Read the boxes and keep, in order, those whose own pixels hold tissue."""
    patches = []
    for box in boxes:
        rgb = view.read(box, fill=survey.glass).rgb
        stained = find_stained(measure_cells(rgb), survey.glass, min_stain_od=settings.min_stain_od)
        if np.count_nonzero(stained) >= min(_MIN_TISSUE_CELLS, view.grid.cells.area):
            patches.append(Patch(box, rgb))
    return patches


def fit_tissue(
    patches: Sequence[Patch],
    survey: Survey,
    grid: Grid,
    settings: TissueSettings,
    priors: Sequence[StainPrior],
) -> TissueModel:
    """Learn what this slide's glass and clean tissue look like."""
    features = [measure_cells(patch.rgb) for patch in patches]
    glass = survey.glass if survey.glass_seen else None
    if glass is None and patches:
        glass = estimate_glass(
            pool(features, [(survey.glass != f.mean.T).T.any(0) for f in features])
        )
    return TissueModel(settings=settings, glass=glass or survey.glass, glass_seen=glass is not None)


def clean_patches(patches: Sequence[Patch], model: TissueModel) -> list[Patch]:
    """The patches with their artefacts painted as glass."""
    cleaned = []
    for box, rgb in patches:
        none = np.zeros(box.coarser(CELL_PX).shape, bool)
        spoilt = classify_cells(Pixels(rgb, none, none), model) > Cell.TISSUE
        if spoilt.any():
            rgb = rgb.copy()
            spoilt = spoilt.repeat(CELL_PX, axis=0).repeat(CELL_PX, axis=1)
            rgb[spoilt[: rgb.shape[0], : rgb.shape[1]]] = model.glass
        cleaned.append(Patch(box, rgb))
    return cleaned
