"""The rows of the nucleus table for one label image. docs/nuclei-table.md defines the columns."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.measure.masks import Extents, cut_masks, find_centroids
from wsi_pipeline.measure.outlines import trace_outlines
from wsi_pipeline.measure.settings import MeasureSettings
from wsi_pipeline.measure.shape import measure_shapes
from wsi_pipeline.measure.stains import measure_stains


def measure_reach_px(settings: MeasureSettings, pixel_um: tuple[float, float]) -> int:
    """How far beyond a nucleus's own pixels its measurements look."""
    return math.ceil(settings.ring_um / min(pixel_um))


def measure_nuclei(
    labels: NDArray[np.int32],
    depths: NDArray[np.uint16],
    keep: NDArray[np.bool_] | None = None,
    *,
    pixel_um: tuple[float, float],
    stain_names: Sequence[str],
    origin: tuple[int, int] = (0, 0),
    step: tuple[float, float] = (1.0, 1.0),
    slide_shape: tuple[int, int] | None = None,
    settings: MeasureSettings | None = None,
    extents: Extents | None = None,
) -> pa.Table:
    """Measure nuclei: a row for each kept label that has pixels, in label order.

    ``labels`` has shape (rows, columns) and ``depths`` (stains, rows, columns), in thousandths of
    optical density. ``keep`` is indexed by label; the others still stay out of rings. The image
    starts at ``origin`` on an analysis grid of ``slide_shape``, ``step`` and ``pixel_um``, and a
    row is the same to the last bit wherever it starts. ``extents`` saves finding them again.
    """
    if depths.dtype != np.uint16 or depths.shape != (len(stain_names), *labels.shape):
        raise ValueError(
            f"depths must be uint16 of shape {(len(stain_names), *labels.shape)}, "
            f"not {depths.dtype} of shape {depths.shape}"
        )
    labels, depths = np.require(labels, np.int32, ["C", "W"]), np.require(depths, None, ["C", "W"])
    extents = extents or find_centroids(labels)
    ids = np.flatnonzero(extents.area)
    if keep is not None:
        ids = ids[keep[ids]]
    area, row_sum, column_sum, box = (values[ids] for values in extents)
    masks = cut_masks(labels, ids, box)
    top, left, bottom, right = (box + np.tile(origin, 2)).T
    rows, columns = slide_shape or labels.shape

    table = {
        "x_px": _column(((column_sum + origin[1] * area) / area + 0.5) * step[1], np.float64),
        "y_px": _column(((row_sum + origin[0] * area) / area + 0.5) * step[0], np.float64),
        "geometry": trace_outlines(masks, origin=origin, step=step),
        "xmin_px": _column(left * step[1], np.float64),
        "ymin_px": _column(top * step[0], np.float64),
        "xmax_px": _column(right * step[1], np.float64),
        "ymax_px": _column(bottom * step[0], np.float64),
    }
    table |= {name: _column(values) for name, values in measure_shapes(masks, pixel_um).items()}
    ring_um = (settings or MeasureSettings()).ring_um
    stains = measure_stains(masks, labels, depths, pixel_um=pixel_um, ring_um=ring_um)
    for index, stain in enumerate(stain_names):
        table |= {f"{stain}_{name}": _column(values[index]) for name, values in stains.items()}
    cut = (top == 0) | (left == 0) | (bottom == rows) | (right == columns)
    table["touches_edge"] = pa.Array.from_buffers(pa.bool_(), len(cut), [None, _bits(cut)])
    return pa.Table.from_arrays(list(table.values()), list(table))


def _column(values: NDArray, dtype: type[np.floating] = np.float32) -> pa.Array:
    """NaN becomes null. Built from buffers, since ``pa.array`` would import pandas."""
    buffers = [_bits(~np.isnan(values)), pa.py_buffer(np.ascontiguousarray(values, dtype))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(values), buffers)


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
