"""One slide as a SpatialData store: its image, the outlines of its nuclei, and their table."""

import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import shapely

from wsi_pipeline.core.errors import import_extra
from wsi_pipeline.exports.h5ad import write_h5ad
from wsi_pipeline.exports.rows import slide_rows
from wsi_pipeline.exports.selection import Selection
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.stain.unmix import render

MARK = "wsi_pipeline"
"""A key of the store's attributes."""
_CHUNK_PX, _SMALLEST_LEVEL_PX = 2048, 1024


def write_spatialdata(selection: Selection, path: Path, slide: Slide | None) -> None:
    """Everything is in level-0 pixels in the system "global", and in µm in "microns".

    Without the ``slide``, the image is drawn from the stored stains.
    """
    library = import_extra("spatialdata", extra="spatialdata")
    models, moves = library.models, library.transformations
    to_um = moves.Scale(selection.result.grid.level_0_um, axes=("y", "x"))

    def placed(*steps: Any) -> dict[str, Any]:
        first = moves.Sequence(list(steps)) if steps else moves.Identity()
        return {"global": first, "microns": moves.Sequence([*steps, to_um])}

    pixels, step, corner = _image(selection, slide)
    halvings = max(int(np.log2(max(pixels.shape) / _SMALLEST_LEVEL_PX)), 0)
    image = models.Image2DModel.parse(
        pixels,
        dims=("c", "y", "x"),
        c_coords=["r", "g", "b"],
        scale_factors=[2] * halvings or None,
        chunks=(3, _CHUNK_PX, _CHUNK_PX),
        transformations=placed(
            moves.Scale(step, axes=("y", "x")), moves.Translation(corner, axes=("y", "x"))
        ),
    )
    elements: dict[str, Any] = {"images": {"image": image}}
    if batches := list(selection.batches(["nucleus_id", "geometry"])):
        ids, outlines = (one.to_numpy() for one in pa.Table.from_batches(batches).columns)
        frame = import_extra("geopandas", extra="spatialdata").GeoDataFrame(
            geometry=shapely.from_wkb(outlines), index=ids.astype(np.int64)
        )
        elements["shapes"] = {"nuclei": models.ShapesModel.parse(frame, transformations=placed())}
        elements["tables"] = {"table": _table(selection, path.parent, models.TableModel)}
    facts = {MARK: {"slide_id": selection.result.summary.slide_id}}
    library.SpatialData(**elements, attrs=facts).write(path)


def _image(selection: Selection, slide: Slide | None) -> tuple[da.Array, list[float], list[float]]:
    """The image (3, rows, columns), and its pixels' size and its corner in level-0 pixels."""
    result, box = selection.result, selection.pixels
    top, left, bottom, right = np.multiply(box, result.grid.step * 2).tolist()
    if slide is not None:
        part = slide.to_dask()[int(top) : int(bottom), int(left) : int(right)]
        return part.transpose(2, 0, 1), [1, 1], [int(top), int(left)]
    model = result.summary.stain_model
    assert model is not None
    rgb = result.depths()[:, *box.slices].map_blocks(
        lambda depths: np.moveaxis(render(depths, model.vectors, model.background), 2, 0),
        chunks=((3,), *result.depths()[:, *box.slices].chunks[1:]),
        meta=np.empty((0, 0, 0), np.uint8),
    )
    return rgb, list(result.grid.step), [top, left]


def _table(selection: Selection, scratch: Path, model: Any) -> Any:
    """The table of the h5ad export, linked to the outlines."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        write_h5ad(
            slide_rows(selection), file := Path(folder, "table.h5ad"), slide=selection.result
        )
        table = import_extra("anndata", extra="spatialdata").read_h5ad(file)
    table.uns.clear()
    table.obs["nucleus_id"] = table.obs["nucleus_id"].astype(np.int64)
    table.obs["element"] = table.obs["slide_id"].cat.rename_categories(["nuclei"])
    return model.parse(table, region="nuclei", region_key="element", instance_key="nucleus_id")
