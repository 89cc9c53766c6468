"""The pictures of one slide as tiles. At zoom z, a tile's pixel spans 2**z pixels of level 0."""

import io
import math
from functools import cached_property

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.settings import load_settings
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import View
from wsi_pipeline.store import layout
from wsi_pipeline.store.ome_zarr.images import open_level
from wsi_pipeline.store.result import StoredSlide

TILE_PX = 512
_MOST_REDUCTION = 8
"""Where the slide's pyramid has no level this near a zoom, the stored stains are drawn instead."""

Picture = NDArray[np.uint8]


class Tiles:
    """Threads may share it. Without ``path``, the picture is drawn from the stored stains."""

    def __init__(self, result: StoredSlide, path: Place | None) -> None:
        self.result, self.path = result, path
        self.info = SlideInfo.model_validate(result.summary.slide)
        self.levels = sum(map(str.isdigit, (result.folder / layout.IMAGES).names()))

    def tile(self, layer: str, zoom: int, row: int, column: int) -> tuple[bytes, str]:
        """The encoded tile and its media type. ``layer`` is picture, mask, density or a stain."""
        extent = Box(0, 0, self.info.height_px, self.info.width_px).coarser(2**zoom)
        box = Box(row, column, row + 1, column + 1).finer(TILE_PX).clipped(extent)
        names = [stain.name for stain in self.result.summary.stains]
        if not box.area or layer not in ("picture", "mask", "density", *names):
            raise UsageError("There is no such tile.")
        if layer in ("mask", "density"):
            file = io.BytesIO()
            self._overlay(layer, box, zoom).save(file, "png", compress_level=1)
            return file.getvalue(), "image/png"
        if layer == "picture":
            rgb = self._picture(box, zoom)
        else:
            rgb = self._stains(box, zoom, [names.index(layer)])
        return bytes(imagecodecs.jpeg8_encode(rgb, level=88)), "image/jpeg"

    @cached_property
    def density(self) -> tuple[Image.Image, tuple[float, float], float]:
        """Its picture, the level-0 pixels in one of that's, and the top of its scale."""
        density = pictures.overview_map(self.result)
        rgba, top = pictures.paint_density(density)
        return Image.fromarray(rgba), density.square_px, top

    @cached_property
    def _view(self) -> View | None:
        if self.path is None:
            return None
        settings = load_settings(overrides=self.result.summary.settings).slide
        return View(open_slide(self.path, settings=settings), self.result.grid)

    @cached_property
    def _mask(self) -> Image.Image:
        mask, palette = Image.fromarray(self.result.mask()), np.zeros((256, 4), np.uint8)
        for square, (_, colour) in pictures.SQUARE_KINDS.items():
            palette[square] = (*colour, 60 if square == 1 else 150)
        mask.putpalette(palette.tobytes(), "RGBA")
        return mask

    def _overlay(self, layer: str, box: Box, zoom: int) -> Image.Image:
        if layer == "density":
            image, span, _ = self.density
        else:
            image, span = self._mask, tuple(np.multiply(self.result.grid.step, SQUARE_PX))
        return _resampled(image, np.multiply(box, 2**zoom) / np.tile(span, 2), box, smooth=False)

    def _picture(self, box: Box, zoom: int) -> Picture:
        if (view := self._view) is not None:
            span = (2.0**zoom,) * 2
            level = view.slide.source.levels[view.levels_for(span)[-1]]
            if span[0] <= _MOST_REDUCTION * min(level.downsample):
                return view.picture(box, span).rgb
        if self.levels and self.result.summary.stains:
            return self._stains(box, zoom, list(range(len(self.result.summary.stains))))
        thumbnail = Image.fromarray(pictures.read_thumbnail(self.result))
        scale = np.divide(thumbnail.size[::-1], (self.info.height_px, self.info.width_px))
        return np.asarray(_resampled(thumbnail, np.multiply(box, 2**zoom) * np.tile(scale, 2), box))

    def _stains(self, box: Box, zoom: int, stains: list[int]) -> Picture:
        grid, model = self.result.grid, self.result.summary.stain_model
        assert model is not None
        level = max(min(zoom - math.ceil(math.log2(max(grid.step))), self.levels - 1), 0)
        array = open_level(self.result.folder / layout.IMAGES, "depths", level)
        edges = np.multiply(box, 2.0 ** (zoom - level)) / np.tile(grid.step, 2)
        top, left = np.minimum(edges[:2].astype(int), np.subtract(array.shape[1:], 1))
        bottom, right = np.ceil(edges[2:]).astype(int)
        depths = np.asarray(array[:, top:bottom, left:right])
        light = np.array(model.background, np.float32)
        for stain in stains:
            density = np.outer(np.arange(256) * layout.DEPTH_STEP_OD, model.vectors[stain])
            light = light * (10**-density).astype(np.float32).take(depths[stain], axis=0)
        image = Image.fromarray(np.clip(light, 0, 255).astype(np.uint8))
        return np.asarray(_resampled(image, edges - (top, left, top, left), box))


def _resampled(
    image: Image.Image, edges: NDArray[np.float64], box: Box, *, smooth: bool = True
) -> Image.Image:
    """The part of an image within top, left, bottom and right edges, at a box's size."""
    top, left, bottom, right = edges.tolist()
    method = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
    return image.transform(
        box.shape[::-1], Image.Transform.EXTENT, (left, top, right, bottom), method
    )
