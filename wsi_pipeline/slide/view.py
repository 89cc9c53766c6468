"""A slide as the analysis sees it: on the analysis grid, with its gaps mapped."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.slide.pixels import WHITE, Colour, Pixels
from wsi_pipeline.slide.resample import Scale
from wsi_pipeline.slide.settings import DEFAULTS, SlideSettings
from wsi_pipeline.slide.slide import Slide

__all__ = ["Pixels", "View", "analysis_grid"]

NOMINAL_MPP = 0.5
_LEAST_ZOOM, _MOST_ZOOM = 1.25, 4
"""Any slide is enlarged by up to the first, and none by more than the second."""
_WHOLE_TOLERANCE, _TOLERANCE = 0.02, 0.005
"""How far a step may miss its target. A whole one reads faster, and 2% moves areas by under 1%."""
_LARGEST_DENOMINATOR = 64


def analysis_grid(
    slide: Slide, settings: SlideSettings = DEFAULTS, *, need_mpp: bool = True
) -> Grid:
    """The grid on which a slide is analysed. Level-0 pixels short of a whole step are left over.

    Without ``need_mpp`` nothing is refused, and pixels of unknown size count as 0.5 µm.
    """
    if need_mpp:
        _check_pixel_size(slide, settings)
    pixel_um = slide.pixel_um or (NOMINAL_MPP, NOMINAL_MPP)
    square = math.isclose(*pixel_um, rel_tol=0.02)
    target = _target_um(max(pixel_um), settings)
    rows, columns = (
        min(_step(max(pixel_um) if square else size, target), Fraction(extent))
        for size, extent in zip(pixel_um, slide.shape, strict=True)
    )
    return Grid(
        shape=(slide.shape[0] // rows, slide.shape[1] // columns),
        step=(float(rows), float(columns)),
        pixel_um=(pixel_um[0] * rows, pixel_um[1] * columns),
    )


def _check_pixel_size(slide: Slide, settings: SlideSettings) -> None:
    if slide.pixel_um is None:
        stated = slide.info.stated_um
        cause = f"its pixel size, {stated[1]:.5g} µm, is not a microscope's" if stated else None
        raise SlideError(
            f"{slide.name}: {cause or 'it states no pixel size'}. Give the true one with --mpp "
            "or a manifest's mpp column (about 0.25 µm for a 40x scan, 0.5 for 20x)."
        )
    if max(slide.pixel_um) > settings.coarsest_mpp:
        raise SlideError(
            f"{slide.name}: at {max(slide.pixel_um):.4g} µm a pixel it is too coarse to show "
            f"nuclei (the limit is {settings.coarsest_mpp:g}). Use the full scan or, if that size "
            "is wrong, --mpp with --set slide.force_mpp=true."
        )


def _target_um(size_um: float, settings: SlideSettings) -> float:
    """The pixel size to analyse at. Enlarging adds no detail, so it stops at the usual size."""
    if size_um > settings.coarsest_mpp:
        return size_um
    if size_um <= _LEAST_ZOOM * settings.analysis_mpp:
        return settings.analysis_mpp
    return max(settings.analysis_mpp, min(size_um, NOMINAL_MPP), size_um / _MOST_ZOOM)


def _step(size_um: float, target_um: float) -> Fraction:
    """The simplest fraction that takes a pixel size to the target."""
    ideal = target_um / size_um
    for denominator in range(1, _LARGEST_DENOMINATOR + 1):
        step = Fraction(round(ideal * denominator), denominator)
        if abs(step / ideal - 1) <= (_TOLERANCE if denominator > 1 else _WHOLE_TOLERANCE):
            return step
    return Fraction(ideal).limit_denominator(_LARGEST_DENOMINATOR)


class View(NamedTuple):
    """Reads a slide on a grid. Threads may share it, and it can be pickled."""

    slide: Slide
    grid: Grid

    def read(
        self, box: Box, *, wanted: NDArray[np.bool_] | None = None, fill: Colour = WHITE
    ) -> Pixels:
        """The analysed pixels of a box: exact area means of level 0.

        The maps ``wanted``, ``missing`` and ``damaged`` cover ``box.coarser(SQUARE_PX)``. A square
        is missing or damaged if any of its pixels is. Such squares, and unwanted ones, are ``fill``
        all over. File tiles under no wanted square are not decoded.
        """
        if box.clipped(self.grid.box) != box:
            raise ValueError(f"{box} is not inside the grid, whose shape is {self.grid.shape}")
        whole = box.aligned(SQUARE_PX).clipped(self.grid.box)
        rows, columns = (
            Fraction(step).limit_denominator(_LARGEST_DENOMINATOR) for step in self.grid.step
        )
        scale = Scale(rows, columns, self.slide.shape)
        pixels = self.slide.read_level(0, scale, whole, SQUARE_PX, wanted=wanted, fill=fill)
        return pixels._replace(rgb=np.ascontiguousarray(pixels.rgb[box.relative_to(whole).slices]))

    def overview(self, square_box: Box, squares_per_px: int = 1, *, fill: Colour = WHITE) -> Pixels:
        """An approximate picture of ``square_box.coarser(squares_per_px)``, from the pyramid.

        Its maps have one entry a pixel; a pixel is missing if most of it is unscanned.
        """
        span = tuple(step * SQUARE_PX * squares_per_px for step in self.grid.step)
        return self.picture(square_box.coarser(squares_per_px), span, fill=fill)

    def picture(self, box: Box, span: tuple[float, ...], *, fill: Colour = WHITE) -> Pixels:
        """Read from the pyramid a box of pixels that each span so many of level 0."""
        return self._overview(box, span, self.levels_for(span), fill)

    def levels_for(self, span: tuple[float, ...]) -> list[int]:
        """The levels that show the slide with enough detail for such pixels, the coarsest last."""
        levels = self.slide.source.levels
        # A downsample of 32.003 is meant as 32.
        fine = [i for i, one in enumerate(levels) if max(one.downsample) <= 1.02 * min(span)]
        return [i for i in fine if levels[i].shows(self.slide.shape)]

    def _overview(
        self, box: Box, span: tuple[float, ...], usable: list[int], fill: Colour
    ) -> Pixels:
        level = self.slide.source.levels[usable[-1]]
        rows, columns = (
            Fraction(size / downsample).limit_denominator(1000)
            for size, downsample in zip(span, level.downsample, strict=True)
        )
        scale = Scale(rows, columns, level.shape)
        pixels = self.slide.read_level(usable[-1], scale, box, 1, fill=fill, missing_over=0.5)
        if len(usable) > 1 and pixels.damaged.any():
            # Damage in the pyramid must not hide tissue that a finer level still holds.
            down, across = (np.flatnonzero(pixels.damaged.any(axis)) for axis in (1, 0))
            part = Box(int(down[0]), int(across[0]), int(down[-1]) + 1, int(across[-1]) + 1)
            again = part.moved(box.top, box.left)
            mended = self._overview(again, span, usable[:-1], fill)
            for array, patch in zip(pixels, mended, strict=True):
                array[part.slices] = patch
        return pixels
