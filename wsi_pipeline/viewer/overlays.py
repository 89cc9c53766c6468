"""The layers that are pictures of a whole slide in squares: its tissue, its maps and its zones."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.spatial.names import ZONE_COLOURS
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.viewer.layers import DENSITY, heat_maps


class Overlay(NamedTuple):
    """A picture that starts at the slide's corner."""

    image: Image.Image
    square_px: tuple[float, ...]
    """The height and width of one of its pixels, in level-0 pixels."""
    scale: dict[str, str | list[str]] | None = None
    """For a map, its ``colours`` from 0 upwards, and the value at their ``top``."""


def paint_overlay(result: StoredSlide, layer: str) -> Overlay:
    """Paint the layer mask, zones or one of `heat_maps`."""
    if layer == "mask":
        colours = {
            int(square): (*rgb, 60 if square == Square.TISSUE else 150)
            for square, (_, rgb) in pictures.SQUARE_KINDS.items()
        }
        square_px = tuple(np.multiply(result.grid.step, SQUARE_PX))
        return Overlay(_with_palette(result.mask(), colours), square_px)
    if layer == "zones" and (found := result.tumour_map()):
        colours = {at: (*rgb, 255) for at, rgb in enumerate(ZONE_COLOURS.values(), 1)}
        return Overlay(_with_palette(found.zones, colours), found.square_px)
    if layer not in (one["name"] for one in heat_maps(result)):
        raise UsageError("There is no such layer.")
    heat = pictures.overview_map(result, None if layer == DENSITY else layer)
    if layer == DENSITY:
        rgba, density = pictures.paint_density(heat)
        top = f"{density:,.0f} per mm²"
    else:
        tenths = max(math.ceil(10 * np.nanpercentile(heat.values[heat.nuclei > 0], 99)), 1)
        rgba, top = pictures.paint_values(heat.values, tenths / 10), f"{tenths / 10:.0%}"
    ramp = list(map(hex_colour, pictures.DENSITY_RAMP))
    return Overlay(Image.fromarray(rgba), heat.square_px, {"colours": ramp, "top": top})


def _with_palette(
    classes: NDArray[np.uint8], colours: Mapping[int, tuple[int, ...]]
) -> Image.Image:
    image, palette = Image.fromarray(classes), np.zeros((256, 4), np.uint8)
    palette[list(colours)] = list(colours.values())
    image.putpalette(palette.tobytes(), "RGBA")
    return image
