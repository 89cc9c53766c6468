"""map.json: a slide's map, and the numbers of each of its sections."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.markers import Marker
from wsi_pipeline.spatial.numbers import Aggregate, MapStatistics
from wsi_pipeline.spatial.slide_map import TumourMap
from wsi_pipeline.spatial.tissues import Cells
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches

WHOLE_SLIDE = ""
"""Stands for the slide itself among the names of its cores."""
_IMAGES, _SHAPES = ("zones", "tissues"), ("outline", "border")


class TissueTypes(NamedTuple):
    """A map on a grid of squares, from the slide's top-left corner."""

    values: NDArray[np.uint8]
    """0 off the analysed tissue, 1 on epithelium and 2 on stroma."""
    square_px: tuple[float, float]
    """Height and width of a square in level-0 pixels."""


def read_cells(
    rows: Batches, index: int, types: Sequence[str], markers: Sequence[Marker] = ()
) -> Cells:
    """What the map needs to know of one batch of nuclei."""
    table = rows.read(index, ["area_um2", *(one.grade for one in markers)])
    return Cells(
        rows.positions_px(index),
        rows.type_numbers(index, types) if types else np.zeros(len(table), np.int32),
        table["area_um2"].to_numpy(),
        {one.prefix: table[one.grade].to_numpy() for one in markers},
    )


def write_map(
    result: Folder,
    found: TumourMap | None,
    statistics: Mapping[str, MapStatistics],
    tumour_hash: str,
) -> None:
    """Write a map, if there is one, with its sections' numbers and the hash of tumour.geojson."""
    fields = None
    if found is not None:
        fields = found._asdict()
        fields |= {one: _text(imagecodecs.png_encode(fields[one], level=1)) for one in _IMAGES}
        fields |= {one: _text(fields[one].wkb) for one in _SHAPES}
        fields["aggregates"] = [[_text(outline.wkb), own] for outline, own in found.aggregates]
    content = {"tumour_hash": tumour_hash, "statistics": statistics, "map": fields}
    (result / layout.MAP).write_bytes(json.dumps(content, separators=(",", ":")).encode())


def read_map(result: Folder) -> TumourMap | None:
    """The map in a slide's folder, or None if it has none."""
    file = result / layout.MAP
    if not file.exists() or (fields := json.loads(file.read_bytes())["map"]) is None:
        return None
    fields |= {one: imagecodecs.png_decode(base64.b64decode(fields[one])) for one in _IMAGES}
    fields |= {one: _shape(fields[one]) for one in _SHAPES}
    fields["aggregates"] = [Aggregate(_shape(text), own) for text, own in fields["aggregates"]]
    return TumourMap(**fields | {"square_px": tuple(fields["square_px"])})


def read_map_statistics(result: Folder) -> dict[str, MapStatistics]:
    """The numbers of the `WHOLE_SLIDE`, and of each core that was mapped."""
    return dict(json.loads((result / layout.MAP).read_bytes())["statistics"])


def _text(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


def _shape(text: str) -> Any:
    return shapely.from_wkb(base64.b64decode(text))
