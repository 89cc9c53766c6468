"""tumour.geojson and aggregates.geojson: a slide's outlines as annotations for QuPath."""

import hashlib
import json
import logging
from typing import Any

import shapely

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.spatial.names import SOURCES, aggregate_name
from wsi_pipeline.spatial.slide_map import TumourMap
from wsi_pipeline.store import layout

logger = logging.getLogger(__name__)

_TUMOUR = {"name": "Tumor", "color": [200, 0, 0]}
_AGGREGATE = {"name": "Lymphoid aggregate", "color": [0, 110, 255]}


def write_outlines(result: Folder, found: TumourMap | None, corner: tuple[int, int]) -> str:
    """Write both files, counting from QuPath's ``corner``. Returns the hash of the tumour's."""
    tumours: list[tuple[shapely.Polygon, dict[str, Any]]] = []
    if found is not None and found.source is not None:
        metadata = {"tumour_source": found.source, "meaning": SOURCES[found.source]}
        said = {"name": f"Tumour ({found.source})", "classification": _TUMOUR, "metadata": metadata}
        tumours = [(one, said) for one in found.outline.geoms]
    aggregates = [
        (outline, {"name": aggregate_name(at), "classification": _AGGREGATE, "measurements": own})
        for at, (outline, own) in enumerate(found.aggregates if found else ())
    ]
    (result / layout.AGGREGATES).write_bytes(_collection(aggregates, corner))
    (result / layout.TUMOUR).write_bytes(content := _collection(tumours, corner))
    return _hash(content)


def keep_edits(result: Folder, staged: Folder, drawn: bytes | None) -> None:
    """See that a tumour.geojson which the user has saved over is not lost to a new result.

    If it was given back as the ``drawn`` tumour it stays as it is, and else it gets a new name.
    """
    try:
        content = (result / layout.TUMOUR).read_bytes()
        json.loads(content)
    except (FileNotFoundError, ValueError):
        return
    if content == drawn:
        (staged / layout.TUMOUR).write_bytes(content)
    elif (own := _hash(content)) not in map(_written_hash, (result, staged)):
        (kept := result / f"tumour-edited-{own[:8]}.geojson").write_bytes(content)
        logger.warning(
            "Your changes to %s are kept as %s. Give it with --tumour.", layout.TUMOUR, kept
        )


def _written_hash(result: Folder) -> str | None:
    try:
        return str(json.loads((result / layout.MAP).read_bytes())["tumour_hash"])
    except (FileNotFoundError, ValueError):
        return None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _collection(
    shapes: list[tuple[shapely.Polygon, dict[str, Any]]], corner: tuple[int, int]
) -> bytes:
    features = ",".join(
        '\n{"type":"Feature","geometry":'
        + shapely.to_geojson(shapely.transform(shape, lambda xy: (xy - corner).round(3)))
        + f',"properties":{json.dumps({"objectType": "annotation"} | properties)}}}'
        for shape, properties in shapes
    )
    return f'{{"type":"FeatureCollection","features":[{features}\n]}}\n'.encode()
