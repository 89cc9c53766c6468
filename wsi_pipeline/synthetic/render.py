"""Synthetic slides as arrays and files: Beer-Lambert on the file's own values."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import TILE_PX, write_pyramid
from wsi_pipeline.synthetic.specimen import (
    Nuclei,
    Specimen,
    crowding,
    depth_in_tissue_um,
    place_nuclei,
)

BLOCK_PX = 512
EDGE_UM = 0.9
"""Width over which the optics blur a nucleus's edge."""


class Rendering(NamedTuple):
    """An image and the truth about it."""

    rgb: NDArray[np.uint8]
    """The pixels, of shape (rows, columns, 3)."""
    labels: NDArray[np.int32]
    depths: NDArray[np.float32]
    """The true depths (stains, rows, columns), in base-10 optical density."""
    tissue: NDArray[np.bool_]
    nuclei: Nuclei


def render_image(specimen: Specimen) -> Rendering:
    """Render a specimen in memory."""
    shape, nuclei = specimen.shape, place_nuclei(specimen)
    rgb = np.empty((*shape, 3), np.uint8)
    labels, tissue = np.empty(shape, np.int32), np.empty(shape, bool)
    depths = np.empty((len(specimen.vectors), *shape), np.float32)
    for box, block in _render_blocks(specimen, nuclei):
        at = box.slices
        rgb[at], labels[at], depths[:, *at], tissue[at], _ = block
    if specimen.jpeg_quality:
        rgb = imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(rgb, specimen.jpeg_quality))
    return Rendering(rgb, labels, depths, tissue, nuclei)


def write_slide(
    path: str | Path, specimen: Specimen, *, pyramid: bool = True, tile_px: int = TILE_PX
) -> Nuclei:
    """Stream a specimen to a tiled TIFF, and return its true nuclei.

    Without JPEG, the file holds the very pixels of `render_image`.

    Args:
        path: The file to write.
        specimen: What to render.
        pyramid: Also write reduced levels.
        tile_px: The side of the file's tiles, which must divide 512.
    """
    nuclei = place_nuclei(specimen)
    write_pyramid(
        path,
        ((box, block.rgb) for box, block in _render_blocks(specimen, nuclei)),
        shape=specimen.shape,
        pixel_um=specimen.pixel_um,
        jpeg_quality=specimen.jpeg_quality,
        fill=specimen.glass,
        tile_px=tile_px,
        pyramid=pyramid,
    )
    return nuclei


def _render_blocks(specimen: Specimen, nuclei: Nuclei) -> Iterator[tuple[Box, Rendering]]:
    lattice = np.random.default_rng([specimen.seed, 1]).random((251, 241), np.float32)
    ellipses = np.column_stack(
        [
            nuclei.y_px * specimen.pixel_um[0],
            nuclei.x_px * specimen.pixel_um[1],
            nuclei.radius_um,
            nuclei.elongation,
            nuclei.angle,
        ]
    )
    absorbance = (specimen.unit_vectors * -np.log(10)).astype(np.float32)
    for box in Box.of_shape(specimen.shape).tiles(BLOCK_PX):
        y_um = (np.arange(box.top, box.bottom) + 0.5) * specimen.pixel_um[0]
        x_um = (np.arange(box.left, box.right) + 0.5) * specimen.pixel_um[1]
        labels, inside_um = np.zeros(box.shape, np.int32), np.full(box.shape, -EDGE_UM, np.float32)
        _paint_ellipses(ellipses, y_um, x_um, *specimen.pixel_um, labels, inside_um)
        y, x = y_um.astype(np.float32)[:, None], x_um.astype(np.float32)
        tissue = np.clip(0.5 + depth_in_tissue_um(specimen, y, x) / 2, 0, 1)
        depths = _stroma(specimen, lattice, y, x) * tissue
        _stain_nuclei(nuclei, labels, inside_um, _texture(lattice, y, x, 1.1), depths)
        depths *= np.reshape(specimen.strength, (-1, 1, 1))

        light = np.exp(np.tensordot(absorbance, depths, (0, 0)))
        light *= np.reshape(specimen.glass, (3, 1, 1)).astype(np.float32)
        random = np.random.default_rng([specimen.seed, 2, box.top, box.left])
        light += specimen.noise * random.standard_normal(light.shape, np.float32)
        rgb = np.stack(list(np.rint(light).clip(0, 255).astype(np.uint8)), axis=-1)
        yield box, Rendering(rgb, labels * (inside_um > 0), depths, tissue >= 0.5, nuclei)


def _texture(lattice: NDArray, y_um: NDArray, x_um: NDArray, grain_um: float) -> NDArray:
    """Smooth noise between 0 and 1, for a column of y and a row of x."""
    values = lattice
    for axis, position in ((0, y_um), (1, x_um)):
        share, index = np.modf(position / grain_um + 17 * grain_um)
        index = index.astype(np.intp).ravel()
        low, high = (values.take(index + step, axis, mode="wrap") for step in (0, 1))
        values = low + (high - low) * (share * share * (3 - 2 * share))
    return values


def _stroma(specimen: Specimen, lattice: NDArray, y: NDArray, x: NDArray) -> NDArray[np.float32]:
    """Depths between the nuclei: wavy fibres, which give way to smooth cytoplasm in nests."""
    broad, medium, fine = (_texture(lattice, y, x, grain) for grain in (70.0, 9.0, 1.7))
    nest = np.clip(0.3 + 2 * crowding(y, x), 0, 1)
    fibres = np.sin(0.5 * y + 0.3 * x + 45 * broad + 5 * medium)
    matter = (0.19 + 0.16 * medium + 0.1 * fibres * (1 - 0.85 * nest)) * (0.8 + 0.4 * fine)
    depths = np.zeros((len(specimen.vectors), *matter.shape), np.float32)
    if specimen.positive_share is None:
        depths[0] = 0.3 * matter * nest
        counterstains = depths[1:]
    else:
        depths[0] = 0.4 * matter
        counterstains = depths[2:]
    if len(counterstains) == 2:
        third = np.clip(8 * _texture(lattice, y, x, 31.0) - 4, 0, 1)
        counterstains[:] = matter * (1 - third), matter * third
    else:
        counterstains[:] = matter
    return depths


def _stain_nuclei(
    nuclei: Nuclei,
    labels: NDArray[np.int32],
    inside_um: NDArray[np.float32],
    chromatin: NDArray[np.float32],
    depths: NDArray[np.float32],
) -> None:
    """Lay grainy, soft-edged nuclei over the stroma."""
    near = labels > 0
    index = labels[near] - 1
    cover = np.clip(0.5 + inside_um[near] / EDGE_UM, 0, 1)
    own = cover * nuclei.depth[index] * (0.72 + 0.5 * chromatin[near])
    # Some nuclei push the stroma aside wholly and others share the section's thickness with it.
    values = depths[:, near] * (1 - cover * (1 - 0.12 * (index % 4)))
    positive = nuclei.positive[index]
    values[0] += np.where(positive, 0.08 * (index % 3) * own, own)
    values[1] += positive * own
    depths[:, near] = values


@kernel
def _paint_ellipses(
    ellipses: NDArray[np.float64],
    y_um: NDArray[np.float64],
    x_um: NDArray[np.float64],
    height_um: float,
    width_um: float,
    labels: NDArray[np.int32],
    inside_um: NDArray[np.float32],
) -> None:
    """Give each pixel to the slightly lobed ellipse that it lies deepest in, with that depth."""
    for index in range(len(ellipses)):
        y, x, radius = ellipses[index, 0], ellipses[index, 1], ellipses[index, 2]
        stretch = math.sqrt(ellipses[index, 3])
        reach = 1.1 * stretch * (radius + EDGE_UM)
        top = max(int((y - reach - y_um[0]) / height_um), 0)
        bottom = min(int((y + reach - y_um[0]) / height_um) + 1, len(y_um))
        left = max(int((x - reach - x_um[0]) / width_um), 0)
        right = min(int((x + reach - x_um[0]) / width_um) + 1, len(x_um))
        if top >= bottom or left >= right:
            continue
        cos, sin = math.cos(ellipses[index, 4]), math.sin(ellipses[index, 4])
        for row in range(top, bottom):
            for column in range(left, right):
                dy, dx = y_um[row] - y, x_um[column] - x
                along, across = (dx * cos + dy * sin) / stretch, (dy * cos - dx * sin) * stretch
                lobes = 1 + 0.035 * math.sin(3 * math.atan2(across, along) + index)
                depth = radius * lobes - math.sqrt(along * along + across * across)
                if depth > inside_um[row, column]:
                    inside_um[row, column] = depth
                    labels[row, column] = index + 1
