"""The cores that QuPath's TMA dearrayer has placed, as it exports them to GeoJSON."""

import shapely

from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions.annotations import read_annotations, shape_geometry
from wsi_pipeline.regions.tma.array_map import Position

_CASE_KEYS = ("Case ID", "Unique ID")
"""QuPath's name for the patient, and what it was before version 0.4."""


def read_qupath_cores(path: Place) -> list[Position]:
    """Empty if the file has only other objects."""
    positions: list[Position] = []
    for shape in read_annotations(path).shapes:
        if shape.core is not None and (outline := shape_geometry(shape.polygons)).area:
            facts = shape.core.metadata
            positions.append(
                Position(
                    core=shape.name or str(len(positions) + 1),
                    patient_id=next(filter(None, map(facts.get, _CASE_KEYS)), ""),
                    is_missing=shape.core.is_missing,
                    outline=shapely.get_coordinates(outline.convex_hull).tolist(),
                )
            )
    return positions
