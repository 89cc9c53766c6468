"""The sample of tissue patches that a slide's models are fitted on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.core.windows import grow
from wsi_pipeline.slide.view import View
from wsi_pipeline.stain.settings import StainPrior
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.glass import Glass, estimate_glass
from wsi_pipeline.tissue.ink import find_slivers, is_counterstained_green
from wsi_pipeline.tissue.mask import TissueModel, classify_features
from wsi_pipeline.tissue.norms import Norms, learn_norms
from wsi_pipeline.tissue.settings import TissueSettings
from wsi_pipeline.tissue.shortlist import PATCH_COLOUR_FACTOR, PATCH_PX
from wsi_pipeline.tissue.square_features import Densities, SquareFeatures, density, measure_squares
from wsi_pipeline.tissue.survey import R2_STEPS, WHOLE_IMAGE_PX, Survey

_MAX_CANDIDATES = 8192
_METHYL_GREEN_COOLNESS = 7.0


class Patch(NamedTuple):
    """Analysed pixels (rows, columns, 3), and where they lie."""

    box: Box
    rgb: NDArray[np.uint8]


def sample_order(survey: Survey, grid: Grid) -> list[Box]:
    """Where to look for patches, best first. A small image is its own single patch."""
    if grid.box.area <= WHOLE_IMAGE_PX:
        return [grid.box]
    rows, columns = survey.patches.T
    # The R2 low-discrepancy dither: any first few are evenly spread, and as a patch's rank
    # follows from its position alone, a longer shortlist does not reorder the others.
    rank = (rows * R2_STEPS[0] + columns * R2_STEPS[1]) % 2**32
    corners = survey.patches[np.argsort(rank, kind="stable")[:_MAX_CANDIDATES]].tolist()
    return [Box(r, c, r + 1, c + 1).finer(PATCH_PX).clipped(grid.box) for r, c in corners]


def read_patches(
    view: View,
    boxes: Sequence[Box],
    survey: Survey,
    settings: TissueSettings,
    priors: Sequence[StainPrior],
) -> list[Patch]:
    """Read the boxes and keep, in order, those whose own pixels hold tissue free of ink."""
    model = _first_model(survey.glass, view.grid, settings, priors)
    patches = []
    for box in boxes:
        rgb = view.read(box, fill=model.glass).rgb
        features = measure_squares(rgb)
        squares = _classify_patch(box, features, _allow_green([features], model))
        # The soft fringe of a stroke on glass would pass for tissue, and take a real patch's place.
        tissue = (squares == Square.TISSUE) & ~grow(
            squares > Square.TISSUE, model.norms.squares(24)
        )
        colour = np.ptp(density(features.mean[:, tissue], model.glass), axis=0)
        if colour.sum() >= PATCH_COLOUR_FACTOR * 1000 * settings.min_stain_od:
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
    features, glass = [measure_squares(patch.rgb) for patch in patches], survey.glass
    if not glass.seen:
        fill = np.reshape(glass.colour, (3, 1, 1))
        glass = estimate_glass(
            [(squares, (squares.mean != fill).any(axis=0)) for squares in features]
        )
    model = _allow_green(features, _first_model(glass, grid, settings, priors))
    marked = [(squares, classify_features(squares, model) == Square.TISSUE) for squares in features]
    return model.model_copy(update={"norms": learn_norms(marked, model.glass, model.norms)})


def _first_model(
    glass: Glass, grid: Grid, settings: TissueSettings, priors: Sequence[StainPrior]
) -> TissueModel:
    """A model that knows nothing of the tissue yet, and so finds only plain ink and edges."""
    norms = Norms.of_stains(priors, mpp=grid.mpp)
    return TissueModel(
        settings=settings,
        glass=glass.colour,
        glass_seen=glass.seen,
        glass_grain=glass.grain,
        unveiled=glass.colour if glass.light is None else (glass.light,) * 3,
        norms=norms,
    )


def _allow_green(patches: Sequence[SquareFeatures], model: TissueModel) -> TissueModel:
    """The model, with green as a stain and not as ink if most of the patches show it so."""
    densities = (Densities.of(features, model.glass) for features in patches)
    green = (
        is_counterstained_green(one, model.norms, model.settings.min_stain_od) for one in densities
    )
    if model.norms.cool_stain or 2 * sum(green) <= len(patches):
        return model
    norms = model.norms.model_copy(update={"coolest": _METHYL_GREEN_COOLNESS})
    return model.model_copy(update={"norms": norms})


def _classify_patch(box: Box, features: SquareFeatures, model: TissueModel) -> NDArray[np.uint8]:
    squares = classify_features(features, model)
    # A small image is its own patch: it starts at the origin, and has nothing outside it.
    if model.settings.find_ink and (box.top or box.left):
        squares[find_slivers(Densities.of(features, model.glass), model.norms)] = Square.INK
    return squares


def clean_patches(patches: Sequence[Patch], model: TissueModel) -> list[Patch]:
    """The patches with their artefacts painted as glass."""
    cleaned = []
    for box, rgb in patches:
        spoilt = _classify_patch(box, measure_squares(rgb), model) > Square.TISSUE
        if spoilt.any():
            rgb = rgb.copy()
            spoilt = spoilt.repeat(SQUARE_PX, axis=0).repeat(SQUARE_PX, axis=1)
            rgb[spoilt[: rgb.shape[0], : rgb.shape[1]]] = model.glass
        cleaned.append(Patch(box, rgb))
    return cleaned
