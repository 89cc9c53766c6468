"""Nuclei or tiles as an AnnData file for scanpy and squidpy.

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
from wsi_pipeline.exports.rows import Rows
from wsi_pipeline.exports.selection import measurement_columns
from wsi_pipeline.measure.markers import GRADES, markers_in
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

_SPOT_UM = 7.0
"""Diameter of the dot that squidpy draws for a nucleus."""

_PLACE = ("x_px", "y_px", "width_px", "height_px", "distance_to_tumour_um")
_PLAIN = ("nucleus_id", "touches_edge", *_PLACE)
_NOT_MEASURES = ("x_um", "y_um", *_PLAIN)
_VERSIONS = {"anndata": "0.1.0", "dict": "0.1.0"}


def write_h5ad(rows: Rows, path: Path, *, slide: StoredSlide | None = None) -> None:
    """Write measurements as ``X``, labels as ``obs`` and centroids as ``obsm["spatial"]``.

    Those are in µm, unless the rows are of one ``slide``: then in pixels, beside its picture.
    """
    h5py = import_extra("h5py", extra="h5ad")
    text, names = h5py.string_dtype(), [name for name in rows.schema.names if name != "geometry"]
    scores: dict[str, list[Any]] = {
        name: [False, True] for name in names if name.endswith("positive")
    }
    scores |= {marker.grade: [0, *GRADES] for marker in markers_in(names)}
    measures = [
        name for name in measurement_columns(rows.schema) if name not in (*_NOT_MEASURES, *scores)
    ]
    position = ("x_px", "y_px") if slide else ("x_um", "y_um")
    plain = [name for name in _PLAIN if name in names and name not in position]
    categories: dict[str, list[Any]] = {"slide_id": [slide.summary.slide_id]} if slide else {}
    categories |= rows.categories | scores
    keys = {name: name.replace("/", "_") for name in categories}  # A slash would start a group.
    index = names[0]
    count = sum(map(len, rows.batches([index])))

    with h5py.File(path, "w") as file:
        _mark(file, "anndata")
        obs = _frame(file, "obs", [*plain, *keys.values()])
        var = _frame(file, "var", [])
        _mark(var.create_dataset("_index", data=measures, dtype=text), "string-array")
        ids = _mark(obs.create_dataset("_index", count, text), "string-array")
        matrix = _mark(file.create_dataset("X", (count, len(measures)), np.float32), "array")
        obsm = _mark(file.create_group("obsm"), "dict")
        spatial = _mark(obsm.create_dataset("spatial", (count, 2), np.float64), "array")
        arrays = {
            name: _mark(
                obs.create_dataset(name, count, rows.schema.field(name).type.to_pandas_dtype()),
                "array",
            )
            for name in plain
        }
        codes = {
            name: _categorical(obs, keys[name], own, count, text)
            for name, own in categories.items()
        }
        if slide is not None:
            _write_nested(file, "uns", {"spatial": {slide.summary.slide_id: _slide_picture(slide)}})

        start = 0
        for batch in rows.batches(names):
            part, start = slice(start, start + len(batch)), start + len(batch)
            ids[part] = batch[index].cast(pa.string()).to_numpy(zero_copy_only=False)
            matrix[part] = _stack(*batch.select(measures).columns)
            spatial[part] = _stack(*batch.select(position).columns)
            for name, array in arrays.items():
                array[part] = batch[name].to_numpy(zero_copy_only=False)
            for name in codes.keys() & set(names):
                words = pa.array(categories[name], batch[name].type)
                codes[name][part] = pc.index_in(batch[name], words).fill_null(-1).to_numpy()


def _categorical(obs: Any, name: str, values: list[Any], count: int, text: Any) -> Any:
    """Add a categorical column, and return the array of its codes, which are 0 so far."""
    group, is_text = (
        _mark(obs.create_group(name), "categorical"),
        all(isinstance(one, str) for one in values),
    )
    group.attrs["ordered"] = name.endswith("_grade") and not is_text
    words = group.create_dataset("categories", data=values, dtype=text if is_text else None)
    _mark(words, "string-array" if is_text else "array")
    return _mark(group.create_dataset("codes", count, np.int32), "array")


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
