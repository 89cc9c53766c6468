"""Taking an image through the survey, the sample and the mask, as the pipeline does."""

from typing import NamedTuple

import numpy as np

from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.slide.view import View, analysis_grid
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.tissue.mask import TissueModel, classify_squares
from wsi_pipeline.tissue.sample import fit_tissue, read_patches, sample_order
from wsi_pipeline.tissue.settings import TissueSettings
from wsi_pipeline.tissue.survey import Survey, survey_slide


class Masked(NamedTuple):
    view: View
    survey: Survey
    patches: list
    model: TissueModel
    squares: np.ndarray

    @property
    def pixels(self):
        """The class of every pixel of the image."""
        rows, columns = (
            np.minimum(np.arange(size) // (step * SQUARE_PX), last - 1).astype(int)
            for size, step, last in zip(
                self.view.slide.shape, self.view.grid.step, self.squares.shape, strict=True
            )
        )
        return self.squares[np.ix_(rows, columns)]


def mask(source, *, mpp=0.5, preset="h-e", **options):
    slide = source if isinstance(source, Slide) else Slide.from_array(source, mpp=mpp)
    view = View(slide, analysis_grid(slide, need_mpp=False))
    settings, priors = TissueSettings(**options), StainSettings(preset=preset).priors
    survey = survey_slide(view, settings)
    patches = read_patches(view, sample_order(survey, view.grid), survey, settings, priors)
    patches = patches[: settings.sample_patches]
    model = fit_tissue(patches, survey, view.grid, settings, priors)
    pixels = view.read(
        view.grid.box, wanted=survey.shortlist.wanted(view.grid.squares), fill=model.glass
    )
    return Masked(view, survey, patches, model, classify_squares(pixels, model))
