"""The first look at a slide: the colour of its glass, and where to look for tissue.

The overview comes from the file's pyramid, so it only shortlists. The glass colour comes from
analysed pixels, at places that depend on the slide's size alone.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from wsi_pipeline.errors import SlideError
from wsi_pipeline.slide.cell_features import CellFeatures, density, measure_cells
from wsi_pipeline.slide.glass import (
    DEFAULT_GLASS,
    FILLER_LEVEL,
    PLAIN_STAIN_FACTOR,
    estimate_glass,
    find_stained,
    pool,
)
from wsi_pipeline.slide.grid import CELL_PX, Box
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.slide.tissue_settings import TissueSettings
from wsi_pipeline.slide.view import View

WHOLE_IMAGE_PX = 1 << 22
"""Images of up to this many analysed pixels are read whole, and are their own sample."""

_MAX_OVERVIEW_PX = 5_000_000
_THUMBNAIL_PX = 1024
_MIN_MARGIN_CELLS = 13
_PROBE_CELLS = 4
_PROBE_ROUNDS = (16, 32, 64)
_BLOCK_PX = 256


@dataclass(frozen=True)
class Shortlist:
    """A coarse map of the cells that are worth reading."""

    bits: NDArray[np.uint8]
    """The map, packed along its rows."""
    cells: Box
    """What the map covers; its corner is a multiple of ``cells_per_px``."""
    cells_per_px: int

    def wanted(self, cell_box: Box) -> NDArray[np.bool_]:
        wanted = np.zeros(cell_box.shape, bool)
        inside = cell_box.clipped(self.cells)
        if inside.area:
            part = inside.relative_to(self.cells)
            rows = np.arange(part.top, part.bottom) // self.cells_per_px
            columns = np.arange(part.left, part.right) // self.cells_per_px
            band = np.unpackbits(self.bits[rows[0] : rows[-1] + 1], axis=1)
            wanted[inside.relative_to(cell_box).slices] = band[:, columns][rows - rows[0]]
        return wanted

    def squares(self, side: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns of the squares of ``side`` cells that hold a wanted cell."""
        found = []
        for top in range(self.cells.top // side * side, self.cells.bottom, 16 * side):
            band = Box(top, 0, top + 16 * side, -(-self.cells.right // side) * side)
            first = max(top - self.cells.top, 0) // self.cells_per_px
            if self.bits[first : first + 16 * side // self.cells_per_px + 2].any():
                rows = self.wanted(band).reshape(16, side, -1).any(axis=1)
                found.append(np.argwhere(rows.reshape(16, -1, side).any(axis=2)))
                found[-1][:, 0] += top // side
        rows, columns = np.concatenate([np.empty((0, 2), np.intp), *found]).T
        return rows, columns


@dataclass(frozen=True)
class Survey:
    """What is known of a slide before its tissue is read."""

    shortlist: Shortlist
    glass: Colour
    glass_seen: bool
    """If False, ``glass`` is a stand-in."""
    tissue_mm2: float
    """An estimate, with ink and without fat."""
    thumbnail: NDArray[np.uint8]
    """The whole grid, in RGB, at most 1024 px long."""
    thumbnail_tissue: NDArray[np.bool_]
    """Where ``tissue_mm2`` lies in the thumbnail."""

    def wanted(self, cell_box: Box) -> NDArray[np.bool_]:
        """Which of these cells may hold tissue, or lie near enough to affect its analysis."""
        return self.shortlist.wanted(cell_box)


def spread_order(rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.intp]:
    """An order of lattice points, any first few of which are evenly spread.

    A point's rank is the R2 low-discrepancy dither of its position, in 32-bit fixed point, so
    leaving points out does not reorder the others.
    """
    rank = (rows.astype(np.int64) * 0x91E10DA5 + columns.astype(np.int64) * 0xC13FA9A9) % 2**32
    return np.argsort(rank, kind="stable")


def survey_slide(view: View, settings: TissueSettings) -> Survey:
    """Survey a slide. Raises SlideError for fluorescence and grey images."""
    if view.grid.box.area <= WHOLE_IMAGE_PX:
        return _survey_small(view, settings)
    grid, scanned = view.grid, _scanned_cells(view)
    scale = max(1, math.ceil(math.sqrt(scanned.area / _MAX_OVERVIEW_PX)))
    scanned = scanned.coarser(scale).finer(scale).clipped(grid.cells)
    overview = view.overview(scanned, cells_per_px=scale)
    rgb, absent = overview.rgb, overview.missing | overview.damaged
    _refuse_fluorescence(view, rgb, absent)
    seen = _probe_glass(view, _scanned_cells(view))
    glass = seen or DEFAULT_GLASS
    rgb[absent] = glass
    _refuse_grey(view, rgb)
    hints, tissue = _read_overview(rgb, glass, settings.min_stain_od)
    margin = math.ceil(settings.margin_um / (min(grid.pixel_um) * CELL_PX))
    margin = -(-max(margin, _MIN_MARGIN_CELLS) // scale)
    wanted = _grow(hints | overview.damaged, margin)
    return Survey(
        Shortlist(np.packbits(wanted, axis=1), scanned, scale),
        glass,
        seen is not None,
        np.count_nonzero(tissue) * (scale * CELL_PX * grid.mpp / 1000) ** 2,
        _thumbnail(rgb, scanned.coarser(scale), grid.cells.coarser(scale), glass),
        _thumbnail(tissue * np.uint8(255), scanned.coarser(scale), grid.cells.coarser(scale), 0)
        > 63,
    )


def _survey_small(view: View, settings: TissueSettings) -> Survey:
    grid = view.grid
    pixels = view.read(grid.box, fill=DEFAULT_GLASS)
    absent = pixels.missing | pixels.damaged
    features = measure_cells(pixels.rgb)
    _refuse_fluorescence(view, np.moveaxis(features.mean, 0, -1), absent)
    _refuse_grey(view, pixels.rgb[::4, ::4])
    seen = estimate_glass(pool([features], [~absent]))
    glass = seen or DEFAULT_GLASS
    tissue = find_stained(features, glass, min_stain_od=settings.min_stain_od) & ~absent
    step = -(-max(grid.shape) // _THUMBNAIL_PX)
    rows, columns = (np.arange(0, size, step) // CELL_PX for size in grid.shape)
    return Survey(
        Shortlist(np.packbits(np.ones(tissue.shape, bool), axis=1), grid.cells, 1),
        glass,
        seen is not None,
        float(tissue.mean()) * grid.box.area * (grid.mpp / 1000) ** 2,
        pixels.rgb if step == 1 else np.asarray(Image.fromarray(pixels.rgb).reduce(step)),
        tissue[:, columns][rows],
    )


def _scanned_cells(view: View) -> Box:
    """The cells within the slide's bounds."""
    bounds = view.slide.info.bounds
    if bounds is None:
        return view.grid.cells
    rows, columns = (step * CELL_PX for step in view.grid.step)
    top, left = int(bounds.top / rows), int(bounds.left / columns)
    cells = Box(top, left, math.ceil(bounds.bottom / rows), math.ceil(bounds.right / columns))
    inside = cells.clipped(view.grid.cells)
    return inside if inside.area else view.grid.cells


def _probe_glass(view: View, scanned: Box) -> Colour | None:
    """The glass colour in small probes spread over the slide, taking more while it is in doubt."""
    features: list[CellFeatures] = []
    present: list[NDArray[np.bool_]] = []
    glass = None
    for count in _PROBE_ROUNDS:
        for index in range(len(features), count):
            row = scanned.top + (index * 0x91E10DA5 + 2**31) % 2**32 * scanned.shape[0] // 2**32
            column = scanned.left + (index * 0xC13FA9A9 + 2**31) % 2**32 * scanned.shape[1] // 2**32
            probe = Box(row, column, row + 1, column + 1).coarser(_PROBE_CELLS)
            pixels = view.read(probe.finer(_PROBE_CELLS * CELL_PX).clipped(view.grid.box))
            features.append(measure_cells(pixels.rgb))
            present.append(~(pixels.missing | pixels.damaged))
        glass = estimate_glass(pool(features, present))
        if glass and min(glass) < FILLER_LEVEL and max(glass) - min(glass) <= 8:
            break
    return glass


def _read_overview(
    rgb: NDArray[np.uint8], glass: Colour, min_stain_od: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Pixels with any hint of something other than glass, and those that look like tissue.

    The thresholds for hints are well under those of ``find_stained``.
    """
    faintest = 1000 * min_stain_od
    hints, tissue = np.zeros((2, *rgb.shape[:2]), bool)
    whole = Box.of_shape(rgb.shape)
    for block in whole.tiles(_BLOCK_PX):
        read = block.grown(1).clipped(whole)
        depth = density(np.moveaxis(rgb[read.slices], -1, 0), glass)
        darkness = depth.max(axis=0)
        colour = darkness - depth.min(axis=0)
        if colour.max() < 0.6 * faintest and darkness.max() < 100:
            continue
        spot = darkness - ndimage.minimum_filter(darkness, 3) >= 0.6 * faintest
        plain = colour >= 0.6 * PLAIN_STAIN_FACTOR * faintest
        hint = plain | (spot & ((colour >= 0.6 * faintest) | (darkness >= 100)))
        core = block.relative_to(read).slices
        hints[block.slices] = (hint | (darkness >= 300))[core]
        tissue[block.slices] = (plain | (spot & (colour >= 1.2 * faintest)))[core]
    return hints, tissue


def _grow(mask: NDArray[np.bool_], margin: int) -> NDArray[np.bool_]:
    return ndimage.maximum_filter(mask, 2 * margin + 1, mode="constant")


def _thumbnail(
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
    black, light = np.mean(colours.max(axis=0) < 50), np.mean(colours.min(axis=0) > 140)
    if black > 0.2 and light < 0.02:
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
