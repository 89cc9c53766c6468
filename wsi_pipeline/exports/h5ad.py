"""Nuclei as an AnnData file for scanpy and squidpy.

It follows AnnData's on-disk specification through h5py, because anndata itself writes only what
is whole in memory.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.errors import import_extra
from wsi_pipeline.exports.selection import Selection, measurement_columns
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

_SPOT_UM = 7.0
"""Diameter of the dot that squidpy draws for a nucleus."""

_VERSIONS = {"anndata": "0.1.0", "dict": "0.1.0"}


def write_h5ad(selection: Selection, path: Path) -> None:
    """Write measurements as ``X``, labels as ``obs`` and centroids as ``obsm["spatial"]``."""
    h5py = import_extra("h5py", extra="h5ad")
    result, text = selection.result, h5py.string_dtype()
    schema, slide_id = result.dataset().schema, result.summary.slide_id
    measures = measurement_columns(schema)
    plain = [name for name in ("nucleus_id", "touches_edge", "positive") if name in schema.names]
    categories = {"slide_id": [slide_id]}
    if result.summary.cell_types:
        categories["cell_type"] = list(result.summary.cell_types)
    if result.regions is not None:
        categories["region"] = [one.name for one in result.regions.regions]
        categories["region_class"] = sorted({one.class_name for one in result.regions.regions})
    rows = sum(map(len, selection.batches(["nucleus_id"])))

    with h5py.File(path, "w") as file:
        _mark(file, "anndata")
        obs = _frame(file, "obs", [*plain, *categories])
        var = _frame(file, "var", [])
        _mark(var.create_dataset("_index", data=measures, dtype=text), "string-array")
        index = _mark(obs.create_dataset("_index", rows, text), "string-array")
        matrix = _mark(file.create_dataset("X", (rows, len(measures)), np.float32), "array")
        obsm = _mark(file.create_group("obsm"), "dict")
        spatial = _mark(obsm.create_dataset("spatial", (rows, 2), np.float64), "array")
        for name in plain:
            _mark(
                obs.create_dataset(name, rows, schema.field(name).type.to_pandas_dtype()), "array"
            )
        for name, words in categories.items():
            group = _mark(obs.create_group(name), "categorical")
            group.attrs["ordered"] = False
            _mark(group.create_dataset("categories", data=words, dtype=text), "string-array")
            _mark(group.create_dataset("codes", rows, np.int32), "array")
        _write_nested(file, "uns", {"spatial": {slide_id: _slide_picture(result)}})

        start = 0
        for batch in selection.batches([name for name in schema.names if name != "geometry"]):
            part, start = slice(start, start + len(batch)), start + len(batch)
            index[part] = _stack(batch["nucleus_id"].cast(pa.string()))[:, 0]
            matrix[part] = _stack(*batch.select(measures).columns)
            spatial[part] = _stack(batch["x_px"], batch["y_px"])
            for name in plain:
                obs[name][part] = _stack(batch[name])[:, 0]
            for name in categories.keys() - {"slide_id"}:
                codes = pc.index_in(batch[name], pa.array(categories[name])).fill_null(-1)
                obs[name]["codes"][part] = codes.to_numpy()


def _stack(*columns: pa.Array) -> NDArray[Any]:
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])


def _slide_picture(result: StoredSlide) -> dict[str, Any]:
    """The thumbnail and its scale, where squidpy looks for them."""
    grid = result.grid
    thumbnail = Image.open(io.BytesIO((result.folder / layout.THUMBNAIL).read_bytes()))
    height_px, width_px = np.multiply(grid.shape, grid.step)
    scale = thumbnail.width / width_px
    pixel_um = np.divide(grid.pixel_um, grid.step)
    return {
        "images": {"hires": thumbnail.resize((thumbnail.width, max(round(height_px * scale), 1)))},
        "scalefactors": {
            "tissue_hires_scalef": scale,
            "spot_diameter_fullres": _SPOT_UM / pixel_um[1],
        },
        "metadata": {"pixel_width_um": pixel_um[1], "pixel_height_um": pixel_um[0]},
    }


def _mark(element: Any, encoding: str) -> Any:
    element.attrs["encoding-type"] = encoding
    element.attrs["encoding-version"] = _VERSIONS.get(encoding, "0.2.0")
    return element


def _frame(file: Any, name: str, columns: Sequence[str]) -> Any:
    group = _mark(file.create_group(name), "dataframe")
    group.attrs["_index"] = "_index"
    group.attrs["column-order"] = list(columns)
    return group


def _write_nested(parent: Any, name: str, value: Any) -> None:
    if isinstance(value, dict):
        group = _mark(parent.create_group(name), "dict")
        for key, item in value.items():
            _write_nested(group, key, item)
    else:
        array = np.asarray(value)
        _mark(parent.create_dataset(name, data=array), "array" if array.ndim else "numeric-scalar")
