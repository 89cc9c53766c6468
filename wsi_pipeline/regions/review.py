"""What a reviewer draws on a slide: a GeoJSON file of marks, and the exclusions among them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.regions.files import UNCLASSIFIED, WHOLE_SLIDE, enclosed, polygonal
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.slide.info import SlideInfo

Feature = dict[str, Any]


def parse_features(content: bytes | None, file: Folder) -> list[Feature]:
    """The features in the content of a file of marks, each with an id."""
    try:
        found = json.loads(content or b"[]")
        features = found if isinstance(found, list) else found.get("features", [found])
        for feature in features:
            shapely.geometry.shape(feature["geometry"])
        return [{"id": f"feature-{index}"} | one for index, one in enumerate(features)]
    except (ValueError, KeyError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
        raise SlideError(f"{file} is not valid GeoJSON. Mend it, or move it away.") from error


def without_exclusions(
    drawn: Regions | None, outlines: Sequence[Feature], slide: SlideInfo, corner: tuple[int, int]
) -> Regions | None:
    """The drawn regions, or else the whole slide, less the areas of some GeoJSON geometries."""
    shapes = np.array([shapely.geometry.shape(one) for one in outlines])
    cut = shapely.union_all([one for one in enclosed(shapes) if one.area])
    if cut.is_empty:
        return drawn
    cut = shapely.transform(cut, lambda xy: np.add(xy, corner))
    top, left, bottom, right = slide.bounds or Box(0, 0, slide.height_px, slide.width_px)
    whole = Region(WHOLE_SLIDE, UNCLASSIFIED, shapely.box(left, top, right, bottom))
    before = drawn.regions if drawn else [whole]
    rest = polygonal(shapely.difference(np.array([one.geometry for one in before]), cut))
    kept = [
        region._replace(geometry=outline)
        for region, outline in zip(before, rest, strict=True)
        if outline.area
    ]
    if not kept:
        raise SlideError("The exclusions leave nothing. Erase one, and reject the slide instead.")
    return Regions(
        kept,
        drawn.warnings if drawn else (),
        only_exclusions=drawn is None or drawn.only_exclusions,
        before_review=drawn or Regions([]),
    )
