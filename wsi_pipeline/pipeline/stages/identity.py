"""From one tile's labels to the nuclei that it owns, with ids that any tile can work out alone."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.measure.outlines import Outlines
from wsi_pipeline.nuclei.detector import Findings
from wsi_pipeline.nuclei.shapes import AREA, SUM_X, SUM_Y, TOP, sum_shapes
from wsi_pipeline.store.detections import EDGES, Detections

ID_PX = 3
"""A nucleus's id numbers the block of this side that holds its centroid."""


def check_ids_fit(grid: Grid, name: object) -> None:
    if grid.box.coarser(ID_PX).area >= 2**32:
        raise SlideError(
            f"{name}: too large for 32-bit nucleus ids at this resolution. "
            "Raise slide.analysis_mpp."
        )


def identify(
    found: Findings, core: Box, tissue: NDArray[np.bool_], grid: Grid, *, max_radius_px: int
) -> Detections:
    """The nuclei that are centred in ``core``, on tissue, and not too large.

    ``tissue`` is a map of the squares that ``found.box`` touches.
    """
    shapes = sum_shapes(found.labels, int(found.labels.max(initial=0)) + 1)
    labels = np.flatnonzero(shapes[:, AREA])
    shapes, corner = shapes[labels], np.array(found.box[:2])
    area, box = shapes[:, [AREA]], shapes[:, TOP:] + np.tile(corner, 2)
    sums = shapes[:, [SUM_Y, SUM_X]] + corner * area
    centres = (2 * sums + area) // (2 * area)

    radius = np.maximum(centres - box[:, :2], box[:, 2:] - 1 - centres).max(axis=1)
    kept = tissue[*(centres // SQUARE_PX - corner // SQUARE_PX).T] & (radius <= max_radius_px)
    ids = kept * (1 + centres // ID_PX @ (grid.box.coarser(ID_PX).right, 1))
    # Of labels centred in one block, the largest is kept. Nuclei are too big to share one.
    order = np.lexsort((sums[:, 1], sums[:, 0], -area[:, 0], ids))
    kept[order[1:][np.diff(ids[order]) == 0]] = False
    owned = np.flatnonzero(kept & ((centres >= core[:2]) & (centres < core[2:])).all(axis=1))

    y_px, x_px = ((sums[owned] / area[owned] + 0.5) * grid.step).T
    columns = {"nucleus_id": ids[owned].astype(np.uint32), "x_px": x_px, "y_px": y_px}
    columns |= dict(zip(EDGES, box[owned].T.astype(np.int32), strict=True))
    masks = Masks.cut(found.labels, labels[owned], shapes[owned, TOP:])
    columns["mask"] = masks.packed()
    if found.edges is not None:
        columns["outline"] = Outlines.trace(masks, found.edges).packed()
    for name, by_label in found.traits._asdict().items() if found.traits else ():
        values = by_label[labels[owned]]
        is_list = values.ndim == 2
        columns[name] = (
            pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if is_list
            else values
        )
    return Detections(pa.table(columns))
