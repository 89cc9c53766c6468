"""The measurements of some nuclei, as columns of their table."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.measure.background import measure_background
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.measure.outlines import Outlines
from wsi_pipeline.measure.shape import measure_shapes
from wsi_pipeline.measure.stains import measure_stains
from wsi_pipeline.measure.texture import chromatin_texture

Columns = dict[str, NDArray | pa.Array | pa.ChunkedArray]


def window_around(masks: Masks, reach_um: float, grid: Grid) -> Box:
    """The pixels within reach of one or more nuclei."""
    span = Box(*masks.box[:, :2].min(axis=0).tolist(), *masks.box[:, 2:].max(axis=0).tolist())
    return span.grown(math.ceil(reach_um / min(grid.pixel_um))).clipped(grid.box)


def measure_nuclei(
    masks: Masks,
    neighbours: Masks,
    window: Box,
    depths: NDArray[np.uint8],
    *,
    grid: Grid,
    stain_names: Sequence[str],
    ring_um: float,
    chromogens: Sequence[str] = (),
    drawn: Outlines | None = None,
) -> Columns:
    """Outlines, shapes and stains. A nucleus's row is the same, whatever is measured with it.

    Masks lie on the grid, and ``neighbours`` are the other nuclei that must stay out of rings.
    ``depths`` (stains, rows, columns) are as stored, in a ``window`` that holds all the rings,
    and the backgrounds of the ``chromogens``.
    Outlines that the detector has ``drawn`` between pixels give the shapes, in place of the masks.
    """
    if depths.dtype != np.uint8 or depths.shape != (len(stain_names), *window.shape):
        raise ValueError(
            f"depths must be uint8 of shape {(len(stain_names), *window.shape)}, "
            f"not {depths.dtype} of shape {depths.shape}"
        )
    occupied = np.zeros(window.shape, np.uint8)
    for some in (masks, neighbours):
        some.within(window).paint(np.ones(len(some.box), np.uint8), occupied)
    depths = np.require(depths, None, ["C", "W"])
    stains = measure_stains(
        masks.within(window), occupied, depths, pixel_um=grid.pixel_um, ring_um=ring_um
    )

    outlines = drawn or Outlines.trace(masks)
    top, left, bottom, right = outlines.bounds(masks.box).T
    down, across = grid.step
    values = {
        "xmin_px": left * across,
        "ymin_px": top * down,
        "xmax_px": right * across,
        "ymax_px": bottom * down,
        "touches_edge": (masks.box == grid.box).any(axis=1),
        "chromatin_texture": chromatin_texture(masks.within(window), depths[0]),
        **measure_shapes(drawn or masks, grid.pixel_um),
    }
    for index, stain in enumerate(stain_names):
        values |= {f"{stain}_{name}": by_stain[index] for name, by_stain in stains.items()}
    for stain in chromogens:
        values[f"{stain}_background"] = measure_background(
            masks.within(window).box,
            occupied,
            depths[stain_names.index(stain)],
            pixel_um=grid.pixel_um,
        )
    return values | {"geometry": outlines.to_wkb(masks.box, grid.step)}
