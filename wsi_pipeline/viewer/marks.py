"""One file of a reviewer's marks, as GeoJSON features that QuPath opens.

The functions here take features and give features, in the file's own coordinates. They change
only what they must, so the other parts and properties of a feature from QuPath stay.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.regions.files import enclosed
from wsi_pipeline.regions.review import Feature

Features = list[Feature]

_PRECISION_PX = 0.01


def new_feature(geometry: shapely.Geometry, name: str, colour: Sequence[int]) -> Feature:
    """An annotation of a class."""
    classification = {"name": name, "color": list(colour)}
    return {
        "type": "Feature",
        "id": str(uuid.uuid4()),
        "geometry": geometry.__geo_interface__,
        "properties": {"objectType": "annotation", "classification": classification},
    }


def class_of(feature: Feature) -> str:
    """A feature's class. Points from QuPath often have a name in place of one."""
    properties = feature.get("properties") or {}
    given = properties.get("classification") or {}
    name = (
        given.get("name") or ": ".join(given.get("names", ())) if isinstance(given, dict) else given
    )
    is_points = feature["geometry"]["type"].endswith("Point")
    return str(name or (properties.get("name") or "") * is_points)


def parts_of(features: Features) -> Iterator[tuple[Feature, shapely.Geometry]]:
    """Each single point, line and polygon, with its feature."""
    for feature in features:
        for part in shapely.get_parts(shapely.geometry.shape(feature["geometry"])):
            yield feature, part


def valid_area(shape: shapely.Geometry) -> shapely.Geometry:
    """The area that a shape encloses, valid even if its outline crosses itself. It may be empty."""
    return shapely.set_precision(enclosed(shape), _PRECISION_PX)


def area_within(stroke: ArrayLike) -> shapely.Geometry:
    """The valid area within a stroke of x and y."""
    corners = np.asarray(stroke)
    if len(corners) < 3 or (area := valid_area(shapely.Polygon(corners))).is_empty:
        raise UsageError("An area needs at least three corners that are not in one line.")
    return area


def area_of(features: Features) -> shapely.Geometry:
    """All that the features' polygons cover."""
    return shapely.union_all([valid_area(part) for _, part in parts_of(features) if _is_area(part)])


def without_points(features: Features, is_gone: Callable[[shapely.Point], bool]) -> Features:
    return _changed(
        features, lambda one: None if one.geom_type == "Point" and is_gone(one) else one
    )


def without_area(features: Features, area: shapely.Geometry) -> Features:
    """The features less the points in an area, and less what their polygons share with it."""

    def cut(part: shapely.Geometry) -> shapely.Geometry | None:
        if _is_area(part) and (valid := valid_area(part)).intersects(area):
            return valid_area(valid - area)
        return None if area.covers(part) else part

    return _changed(features, cut)


def part_at(features: Features, place: shapely.Point, reach_px: float) -> shapely.Geometry | None:
    """The nearest point within reach of a place, or else the smallest area there."""
    near = [part for _, part in parts_of(features) if part.distance(place) <= reach_px]
    return min(near, key=lambda one: (_is_area(one), one.distance(place), one.area), default=None)


def without_part(features: Features, gone: shapely.Geometry) -> Features:
    return _changed(features, lambda part: None if part == gone else part)


def _is_area(part: shapely.Geometry) -> bool:
    return part.geom_type == "Polygon"


def _changed(
    features: Features, change: Callable[[shapely.Geometry], shapely.Geometry | None]
) -> Features:
    """Change each part of each feature. A feature that has no part left goes."""
    kept = []
    for feature in features:
        before = [part for _, part in parts_of([feature])]
        after = list(map(change, before))
        if after == before:
            kept.append(feature)
        elif not (rest := shapely.union_all(shapely.make_valid(after))).is_empty:
            kept.append(feature | {"geometry": rest.__geo_interface__})
    return kept
