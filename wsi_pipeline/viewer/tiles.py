"""The pictures of one slide as tiles. At zoom z, a tile's pixel spans 2**z pixels of level 0."""

import io
import math
import threading
from functools import cached_property

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.settings import load_settings
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import View
from wsi_pipeline.store import layout
from wsi_pipeline.store.ome_zarr.images import open_level
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.viewer.overlays import Overlay, paint_overlay

TILE_PX = 512
_MOST_REDUCTION = 8
"""Where the slide's pyramid has no level this near a zoom, the stored stains are drawn instead."""

Picture = NDArray[np.uint8]


class Tiles:
    """The tiles of one slide's layers. Safe to use from several threads.

    Without ``path``, the picture is drawn from the stored stains.
    """

    def __init__(self, result: StoredSlide, path: Place | None) -> None:
        self.result, self.path = result, path
        self.info = SlideInfo.model_validate(result.summary.slide)
        self.levels = sum(map(str.isdigit, (result.folder / layout.IMAGES).names()))
        self._overlays, self._lock = dict[str, Overlay](), threading.Lock()

    def tile(self, layer: str, zoom: int, row: int, column: int) -> tuple[bytes, str]:
        """The encoded tile and its media type. ``layer`` is picture, a stain or an overlay."""
        extent = Box(0, 0, self.info.height_px, self.info.width_px).coarser(2**zoom)
        box = Box(row, column, row + 1, column + 1).finer(TILE_PX).clipped(extent)
        names = [stain.name for stain in self.result.summary.stains]
        if not box.area:
            raise UsageError("There is no such tile.")
        if layer == "picture":
            rgb = self._picture(box, zoom)
        elif layer in names:
            rgb = self._stains(box, zoom, [names.index(layer)])
        else:
            overlay, file = self.overlay(layer), io.BytesIO()
            edges = np.multiply(box, 2**zoom) / np.tile(overlay.square_px, 2)
            _resampled(overlay.image, edges, box, smooth=False).save(file, "png", compress_level=1)
            return file.getvalue(), "image/png"
        return bytes(imagecodecs.jpeg8_encode(rgb, level=88)), "image/jpeg"

    def overlay(self, layer: str) -> Overlay:
        """An overlay is painted once, when it is first asked for."""
        with self._lock:
            if layer not in self._overlays:
                self._overlays[layer] = paint_overlay(self.result, layer)
            return self._overlays[layer]

    @cached_property
    def _view(self) -> View | None:
        if self.path is None:
            return None
        settings = load_settings(overrides=self.result.summary.settings).slide
        return View(open_slide(self.path, settings=settings), self.result.grid)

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
