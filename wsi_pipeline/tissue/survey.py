"""The first look at a slide: the colour of its glass, and where to look for tissue.

The overview comes from the file's pyramid, so it only shortlists. The glass colour comes from
analysed pixels, at places that depend on the slide's size alone.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.windows import grow
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.slide.view import View
from wsi_pipeline.tissue.glass import (
    FILLER_LEVEL,
    UNSEEN_GLASS,
    Glass,
    estimate_glass,
    find_stained,
)
from wsi_pipeline.tissue.settings import TissueSettings
from wsi_pipeline.tissue.shortlist import PATCH_PX, Shortlist, find_hints, list_patches
from wsi_pipeline.tissue.square_features import Densities, SquareFeatures, measure_squares

WHOLE_IMAGE_PX = 1 << 22
"""Images of up to this many analysed pixels are read whole, and are their own sample."""

R2_STEPS = (0x91E10DA5, 0xC13FA9A9)
"""Roberts's R2 low-discrepancy sequence, in 32-bit fixed point."""

_MAX_OVERVIEW_PX = 5_000_000
_THUMBNAIL_PX = 1024
_MIN_MARGIN_SQUARES = 13
_PROBE_SQUARES = 4
_PROBE_ROUNDS = (16, 32, 64)


@dataclass(frozen=True)
class Survey:
    """What is known of a slide before its tissue is read."""

    shortlist: Shortlist
    """The squares that may hold tissue, or lie near enough to affect its analysis."""
    patches: NDArray[np.int64]
    """The places that may be sampled, as `list_patches` gives them."""
    glass: Glass
    tissue_mm2: float
    """An estimate, with ink and without fat."""
    thumbnail: NDArray[np.uint8]
    """The whole grid, in RGB, at most 1024 px long."""
    tissue_map: NDArray[np.bool_]
    """Where ``tissue_mm2`` lies in the whole grid: by square, or coarser to fit in 1024 px."""
    damaged: bool
    """Some of what was looked at could not be decoded."""


def survey_slide(view: View, settings: TissueSettings) -> Survey:
    """Survey a slide. Raises SlideError for fluorescence and grey images."""
    if view.grid.box.area <= WHOLE_IMAGE_PX:
        return _survey_small(view, settings)
    grid, scanned = view.grid, _scanned_squares(view)
    patch = PATCH_PX // SQUARE_PX
    scale = next((s for s in (1, 2, 4, 8) if scanned.area <= _MAX_OVERVIEW_PX * s**2), patch)
    covered = scanned.coarser(patch).finer(patch).clipped(grid.squares)
    rgb, missing, damaged = view.overview(covered, scale)
    _refuse_fluorescence(view, rgb, missing | damaged)
    glass = _probe_glass(view, scanned)
    fill = rgb[missing | damaged] = glass.colour
    _refuse_grey(view, rgb)
    hints = find_hints(rgb, fill, squares_per_px=scale, min_stain_od=settings.min_stain_od)
    # What the overview cannot show is tried at full size.
    hints.anything[damaged], hints.amount[damaged] = True, 255
    margin = math.ceil(settings.margin_um / (min(grid.pixel_um) * SQUARE_PX))
    near = grow(hints.anything, math.ceil(max(margin, _MIN_MARGIN_SQUARES) / scale))
    part, whole = covered.coarser(scale), grid.squares.coarser(scale)
    finer = 2 * max(grid.squares.shape) <= _THUMBNAIL_PX
    return Survey(
        Shortlist.of(near, covered, scale),
        list_patches(hints, covered, squares_per_px=scale, min_stain_od=settings.min_stain_od),
        glass,
        tissue_mm2=np.count_nonzero(hints.tissue) * (scale * SQUARE_PX * grid.mpp / 1000) ** 2,
        thumbnail=_finer_picture(view, fill) if finer else _shrink(rgb, part, whole, fill),
        tissue_map=_shrink(hints.tissue * np.uint8(255), part, whole, 0) > 63,
        damaged=bool(damaged.any()),
    )


def _survey_small(view: View, settings: TissueSettings) -> Survey:
    grid = view.grid
    pixels = view.read(grid.box, fill=UNSEEN_GLASS.colour)
    absent = pixels.missing | pixels.damaged
    features = measure_squares(pixels.rgb)
    _refuse_fluorescence(view, np.moveaxis(features.mean, 0, -1), absent)
    _refuse_grey(view, pixels.rgb[::4, ::4])
    glass = estimate_glass([(features, ~absent)])
    densities = Densities.of(features, glass.colour)
    tissue = find_stained(densities, glass, min_stain_od=settings.min_stain_od) & ~absent
    step = -(-max(grid.shape) // _THUMBNAIL_PX)
    return Survey(
        Shortlist.of(np.ones(grid.squares.shape, bool), grid.squares),
        np.empty((0, 2), np.int64),
        glass,
        tissue_mm2=float(tissue.mean()) * grid.box.area * (grid.mpp / 1000) ** 2,
        thumbnail=pixels.rgb if step == 1 else np.asarray(Image.fromarray(pixels.rgb).reduce(step)),
        tissue_map=tissue,
        damaged=bool(pixels.damaged.any()),
    )


def _scanned_squares(view: View) -> Box:
    """The squares within the slide's bounds."""
    bounds = view.slide.info.bounds
    if bounds is None:
        return view.grid.squares
    rows, columns = (step * SQUARE_PX for step in view.grid.step)
    top, left = int(bounds.top / rows), int(bounds.left / columns)
    squares = Box(top, left, math.ceil(bounds.bottom / rows), math.ceil(bounds.right / columns))
    inside = squares.clipped(view.grid.squares)
    return inside if inside.area else view.grid.squares


def _probe_glass(view: View, scanned: Box) -> Glass:
    """The glass colour in small probes spread over the slide, taking more while it is in doubt."""
    probes: list[tuple[SquareFeatures, NDArray[np.bool_]]] = []
    for count in _PROBE_ROUNDS:
        for index in range(len(probes), count):
            row = scanned.top + (index * R2_STEPS[0] + 2**31) % 2**32 * scanned.shape[0] // 2**32
            column = (
                scanned.left + (index * R2_STEPS[1] + 2**31) % 2**32 * scanned.shape[1] // 2**32
            )
            probe = Box(row, column, row + 1, column + 1).coarser(_PROBE_SQUARES)
            pixels = view.read(probe.finer(_PROBE_SQUARES * SQUARE_PX).clipped(view.grid.box))
            probes.append((measure_squares(pixels.rgb), ~(pixels.missing | pixels.damaged)))
        glass = estimate_glass(probes)
        low, _, high = sorted(glass.colour)
        if glass.seen and low < FILLER_LEVEL and high - low <= 8:
            break
    return glass


def _finer_picture(view: View, glass: Colour) -> NDArray[np.uint8]:
    """A thumbnail with several pixels to a square: the overview of a finer grid."""
    zoom = 4 if 4 * max(view.grid.squares.shape) <= _THUMBNAIL_PX else 2
    (rows, columns), (down, across) = view.grid.shape, view.grid.step
    finer = {"shape": (rows * zoom, columns * zoom), "step": (down / zoom, across / zoom)}
    grid = view.grid.model_copy(update=finer)
    return View(view.slide, grid).overview(grid.squares, fill=glass).rgb


def _shrink(
    image: NDArray[np.uint8], part: Box, whole: Box, fill: Colour | int
) -> NDArray[np.uint8]:
    """A small picture of ``whole``, of which ``image`` shows ``part``."""
    step = -(-max(whole.shape) // _THUMBNAIL_PX)
    small = Image.fromarray(image).reduce(step)
    canvas = Image.new(small.mode, whole.coarser(step).shape[::-1], fill)
    canvas.paste(small, (part.left // step, part.top // step))
    return np.asarray(canvas)


def _refuse_fluorescence(view: View, rgb: NDArray[np.uint8], absent: NDArray[np.bool_]) -> None:
    """Refuse an image with a black background and next to nothing as light as glass."""
    step = max(1, math.isqrt(absent.size // 100_000))
    colours = np.ascontiguousarray(rgb[::step, ::step][~absent[::step, ::step]].T)
    if not colours.size:
        return
    black, weakest = np.mean(colours.max(axis=0) < 50), colours.min(axis=0)
    unlit = np.mean(weakest > 60) < 0.05 or (black > 0.6 and np.mean(weakest > 140) < 0.02)
    if black > 0.15 and unlit:
        raise SlideError(
            f"{view.slide.name}: this looks like fluorescence ({black:.0%} of it is black, with no "
            "light glass). Only brightfield slides can be analysed: leave it out."
        )


def _refuse_grey(view: View, rgb: NDArray[np.uint8]) -> None:
    """Refuse an image that shows detail but no colour at all. Blank glass has no detail."""
    green = rgb[..., 1].astype(np.int16)
    step = max(1, math.isqrt(green.size // 10_000))
    for stride in (step, 1):  # Colour nearly always shows in the quick first look.
        part = rgb[::stride, ::stride]
        if any(np.abs(part[..., c] - green[::stride, ::stride]).max() > 1 for c in (0, 2)):
            return
    corner = green[1:, 1:] + green[:-1, :-1] - green[1:, :-1] - green[:-1, 1:]
    dark = green[1:, 1:] < 0.75 * np.quantile(green[::step, ::step], 0.95)
    if np.count_nonzero(dark & (np.abs(corner) > 8)) >= 16:
        raise SlideError(
            f"{view.slide.name}: this is a grey image, and stains are told apart by colour. "
            "Use the colour scan."
        )
