"""What a reviewer draws on a slide: a GeoJSON file of marks, and the exclusions among them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.locks import locked
from wsi_pipeline.regions.files import UNCLASSIFIED, WHOLE_SLIDE, polygonal
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.slide.info import SlideInfo

Feature = dict[str, Any]


def read_features(file: Folder) -> list[Feature]:
    """The file's features, each with an id; none if there is no file."""
    try:
        content = json.loads(file.read_bytes())
        features = content if isinstance(content, list) else content.get("features", [content])
        for feature in features:
            shapely.geometry.shape(feature["geometry"])
        return [{"id": f"feature-{index}"} | one for index, one in enumerate(features)]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
        raise SlideError(f"{file} is not valid GeoJSON. Mend it, or move it away.") from error


def edit_features(file: Folder, *, add: Sequence[Feature], remove: Sequence[str]) -> None:
    """Change only these, so that two people's work on one slide adds up."""
    file.parent.make()
    with locked(file.parent / ".lock"):
        gone = {*remove, *(one["id"] for one in add)}
        features = [*(one for one in read_features(file) if one["id"] not in gone), *add]
        file.write_bytes(json.dumps({"type": "FeatureCollection", "features": features}).encode())


def without_exclusions(
    drawn: Regions | None, file: Folder, slide: SlideInfo, corner: tuple[int, int]
) -> Regions | None:
    """The drawn regions, or else the whole slide, less the areas in a file of exclusions."""
    shapes = np.array([shapely.geometry.shape(one["geometry"]) for one in read_features(file)])
    areas = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    cut = shapely.union_all([one for one in areas if one.area])
    if cut.is_empty:
        return drawn
    cut = shapely.transform(cut, lambda xy: np.add(xy, corner))
    top, left, bottom, right = slide.bounds or Box(0, 0, slide.height_px, slide.width_px)
    whole = Region(WHOLE_SLIDE, UNCLASSIFIED, shapely.box(left, top, right, bottom))
    before = drawn.regions if drawn else [whole]
    outlines = polygonal(shapely.difference(np.array([one.geometry for one in before]), cut))
    kept = [
        region._replace(geometry=outline)
        for region, outline in zip(before, outlines, strict=True)
        if outline.area
    ]
    if not kept:
        raise SlideError(f"{file}: it excludes all that was analysed. Reject the slide instead.")
    return Regions(
        kept,
        drawn.warnings if drawn else (),
        only_exclusions=drawn is None or drawn.only_exclusions,
        before_review=drawn or Regions([]),
    )
