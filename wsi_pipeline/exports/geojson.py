"""Nuclei as GeoJSON that QuPath imports as detections.

The text is put together by Arrow, a column at a time, so no nucleus becomes a Python dictionary.
"""

import json
from collections.abc import Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.exports.selection import Selection, measurement_columns
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.measure.markers import Marker, markers_in
from wsi_pipeline.regions.annotations import cell_type_of
from wsi_pipeline.slide.info import SlideInfo

# QuPath refuses a class that has a name but no colour.
_POSITIVE = '{"name":"Positive","color":[250,62,62]}'
_NEGATIVE = '{"name":"Negative","color":[112,112,225]}'


def write_geojson(selection: Selection, file: IO[bytes]) -> None:
    """Write a FeatureCollection, one feature to a line, in QuPath's coordinates."""
    summary = selection.result.summary
    slide = SlideInfo.model_validate(summary.slide)
    origin = slide.geojson_corner(summary.settings["slide"]["geojson_origin"])
    file.write(b'{"type":"FeatureCollection","features":[')
    for index, batch in enumerate(selection.batches()):
        features = _features(batch, origin, summary.cell_types)
        file.write(b",\n" if index else b"\n")
        file.write(_join_lists([0, len(features)], features, ",\n")[0].as_buffer())
    file.write(b"\n]}\n")


def _features(
    batch: pa.RecordBatch, origin: tuple[int, int], types: Sequence[str]
) -> pa.StringArray:
    ids = batch["nucleus_id"].cast(pa.string())
    # The id is also the name: QuPath drops properties of ours and rounds measurements to float32.
    parts = [
        '{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[',
        _rings(batch["geometry"], origin),
        ']]},"properties":{"objectType":"detection","name":"', ids, '","nucleus_id":', ids,
    ]  # fmt: skip
    if "cell_type" in batch.schema.names:
        parts += [',"classification":', _type_classes(batch, types)]
    elif len(markers := markers_in(batch.schema.names)) > 1:
        parts += [',"classification":', _marker_classes(batch, *markers)]
    elif "positive" in batch.schema.names:
        parts += [',"classification":', pc.if_else(batch["positive"], _POSITIVE, _NEGATIVE)]
    places = [name for name in ("region", "region_class", "core") if name in batch.schema.names]
    for index, name in enumerate(places):
        parts += [f',"{name}":' if index else f',"metadata":{{"{name}":', _quoted(batch[name])]
    parts += ["}"] * bool(places)
    parts += [',"measurements":{"touches_edge":', _numbers(batch["touches_edge"], 0)]
    # A null is left out with its name, since QuPath cannot read one.
    parts += [
        _concatenate(f",{json.dumps(name)}:", _numbers(batch[name], 4)).fill_null("")
        for name in measurement_columns(batch.schema)
    ]
    return _concatenate(*parts, "}}}")


def _marker_classes(batch: pa.RecordBatch, first: Marker, second: Marker) -> pa.StringArray:
    """Each nucleus's class on a slide of two chromogens: those that it is positive for."""
    names = [stain_title(marker.stain) for marker in (first, second)]
    one, other, both = map(
        json.dumps,
        (
            {"name": names[0], "color": [250, 62, 62]},
            {"name": names[1], "color": [255, 170, 0]},
            {"names": names, "color": [200, 0, 200]},
        ),
    )
    has_first, has_second = (batch[marker.column("positive")] for marker in (first, second))
    return pc.if_else(
        has_second, pc.if_else(has_first, both, other), pc.if_else(has_first, one, _NEGATIVE)
    )


def _type_classes(batch: pa.RecordBatch, types: Sequence[str]) -> pa.StringArray:
    """Each nucleus's class. With DAB it is a derived one, such as "Tumour: Positive"."""
    kinds = pc.index_in(batch["cell_type"], pa.array(types))
    colours = type_colours(types)

    def classes(*intensity: str, shade: float = 1) -> pa.StringArray:
        texts = []
        for name in types:
            # QuPath refuses a colon within one part of a class.
            parts = [*(cell_type_of(name) or name).split(": "), *intensity]
            named = {"names": parts} if len(parts) > 1 else {"name": parts[0]}
            texts.append(json.dumps(named | {"color": [int(shade * c) for c in colours[name]]}))
        return pa.array(texts).take(kinds)

    if "positive" not in batch.schema.names:
        return classes()
    return pc.if_else(batch["positive"], classes("Positive", shade=0.6), classes("Negative"))


def _rings(wkb: pa.BinaryArray, origin: tuple[int, int]) -> pa.StringArray:
    polygons = shapely.from_wkb(wkb.to_numpy(zero_copy_only=False))
    x, y = (_numbers(pa.array(axis), 2) for axis in (shapely.get_coordinates(polygons) - origin).T)
    offsets = np.append(0, np.cumsum(shapely.get_num_coordinates(polygons)))
    return _join_lists(offsets, _concatenate("[", x, ",", y, "]"), ",")


def _numbers(values: pa.Array, decimals: int) -> pa.StringArray:
    rounded = values.cast(pa.float64()).to_numpy(zero_copy_only=False).round(decimals)
    return pa.array(rounded, from_pandas=True).cast(pa.string())


def _quoted(words: pa.StringArray) -> pa.StringArray:
    distinct = words.fill_null("").dictionary_encode()
    return pa.array(map(json.dumps, distinct.dictionary.to_pylist())).take(distinct.indices)


def _concatenate(*parts: pa.StringArray | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")


def _join_lists(
    offsets: list[int] | NDArray, texts: pa.StringArray, separator: str
) -> pa.StringArray:
    return pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), texts), separator)
