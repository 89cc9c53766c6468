"""map.json, from which a slide's map is read back, and the outlines that are written for QuPath."""

import base64
import json
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.spatial.names import SOURCES, Source
from wsi_pipeline.spatial.numbers import Aggregate
from wsi_pipeline.store import layout

_TUMOUR = {"name": "Tumor", "color": [200, 0, 0]}
_AGGREGATE = {"name": "Lymphoid aggregate", "color": [0, 110, 255]}


class TumourMap(NamedTuple):
    """A slide's tumour and its surroundings. Shapes are in level-0 pixels, and may be empty."""

    source: Source | None
    """How the tumour was looked for. It is None if the types gave no way to."""
    reason: str | None
    """Why there is no tumour, or what else its figures lack."""
    margin_um: float
    outline: shapely.MultiPolygon
    border: shapely.MultiLineString
    """The parts of the outline where the tumour meets other tissue."""
    aggregates: list[Aggregate]
    zones: NDArray[np.uint8]
    """A map from the slide's corner: 1 to 4 for `ZONES`, and 0 off the tissue or without tumour."""
    tissues: NDArray[np.uint8]
    """The same for `TISSUES`."""
    square_px: tuple[float, float]
    """Height and width of the maps' squares in level-0 pixels."""


def write_map(result: Folder, found: TumourMap, corner: tuple[int, int]) -> None:
    """Write a map into a slide's folder. ``corner`` is where QuPath's coordinates start."""
    fields = found._asdict() | {
        name: _text(imagecodecs.png_encode(getattr(found, name), level=1))
        for name in ("zones", "tissues")
    }
    fields |= {name: _text(getattr(found, name).wkb) for name in ("outline", "border")}
    fields["aggregates"] = [
        [_text(outline.wkb), measured] for outline, measured in found.aggregates
    ]
    (result / layout.MAP).write_bytes(json.dumps(fields).encode())

    said = {"name": f"Tumour ({found.source})", "classification": _TUMOUR}
    if found.source is not None:
        said["metadata"] = {"tumour_source": found.source, "meaning": SOURCES[found.source]}
    _write_features(result / layout.TUMOUR, [(one, said) for one in found.outline.geoms], corner)
    aggregates = [
        (outline, {"name": f"Aggregate {at}", "classification": _AGGREGATE, "measurements": own})
        for at, (outline, own) in enumerate(found.aggregates, 1)
    ]
    _write_features(result / layout.AGGREGATES, aggregates, corner)


def read_map(result: Folder) -> TumourMap | None:
    """The map in a slide's folder, or None if it has none."""
    try:
        fields = json.loads((result / layout.MAP).read_bytes())
    except FileNotFoundError:
        return None
    for name in ("zones", "tissues"):
        fields[name] = imagecodecs.png_decode(base64.b64decode(fields[name]))
    fields |= {name: _shape(fields[name]) for name in ("outline", "border")}
    fields["aggregates"] = [Aggregate(_shape(text), own) for text, own in fields["aggregates"]]
    return TumourMap(**fields | {"square_px": tuple(fields["square_px"])})


def _write_features(
    file: Folder, shapes: list[tuple[shapely.Polygon, dict[str, Any]]], corner: tuple[int, int]
) -> None:
    features = ",".join(
        '\n{"type":"Feature","geometry":'
        + shapely.to_geojson(shapely.transform(shape, lambda xy: (xy - corner).round(3)))
        + f',"properties":{json.dumps({"objectType": "annotation"} | properties)}}}'
        for shape, properties in shapes
    )
    file.write_bytes(f'{{"type":"FeatureCollection","features":[{features}\n]}}\n'.encode())


def _text(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


def _shape(text: str) -> Any:
    return shapely.from_wkb(base64.b64decode(text))
