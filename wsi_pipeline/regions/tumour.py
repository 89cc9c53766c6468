"""The tumour as the user drew it: areas, or a line along the invasive front."""

import re
from typing import NamedTuple, Self

import numpy as np
import shapely

from wsi_pipeline.core.errors import SlideError, WrongChoice
from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions.annotations import read_annotations
from wsi_pipeline.regions.class_names import is_tumour
from wsi_pipeline.regions.files import MAX_LENGTH_PX, drawn_areas
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.settings import DEFAULTS, SlideSettings

_FRONT = re.compile("front|border|margin", re.IGNORECASE)
_HOST = re.compile(
    r"strom|necro|immune|lymphoc|normal|benign|\bnon|\bfat|adipos|other", re.IGNORECASE
)
"""Areas of these classes are not taken for tumour, even if no other is named as tumour."""


class DrawnTumour(NamedTuple):
    """Shapes in level-0 pixels. Any of them may be empty."""

    area: shapely.Geometry
    front: shapely.Geometry = shapely.MultiLineString()
    """Lines along the invasive front. If there are any, they are the only border."""
    excluded: shapely.Geometry = shapely.MultiPolygon()
    """What was cut out of the area, whose edge is no border."""

    @property
    def is_empty(self) -> bool:
        return bool(self.area.is_empty and self.front.is_empty)

    def moved(self, by: np.ndarray) -> Self:
        """The same shapes, with an x and a y added."""
        return type(self)(*shapely.transform(np.array(self, object), lambda xy: xy + by))


def read_tumour(path: Place, slide: SlideInfo, settings: SlideSettings = DEFAULTS) -> DrawnTumour:
    """Read the tumour from QuPath GeoJSON, ASAP XML or ImageScope XML.

    If some shapes are named as tumour, only those are taken. Lines are the invasive front if
    they are named so, or if nothing else was drawn. A file without shapes says that there is none.
    """
    annotations = read_annotations(path)
    shown = (one for one in annotations.shapes if not one.core)
    drawn = [one for one in shown if one.polygons or one.lines or one.points is not None]
    lines = [one for one in drawn if not one.detection and any(map(_has_length, one.lines))]
    area = excluded = shapely.MultiPolygon()
    if any(one.polygons for one in drawn) or (drawn and not lines):
        shapes, outlines, _ = drawn_areas(path, drawn)
        is_cut = np.array([one.is_excluded(settings) for one in shapes])
        names = [one.class_name or one.name for one in shapes]
        if not (is_kept := ~is_cut & list(map(is_tumour, names))).any():
            is_kept = ~is_cut & [not _HOST.search(name) for name in names]
        area, excluded = (shapely.union_all(outlines[own]) for own in (is_kept, is_cut))
        if area.is_empty and not lines:
            classes = ", ".join(sorted(set(names))[:5])
            raise SlideError(
                f"{path}: it has areas of {classes}, but none of tumour. Give the tumour's "
                "outline the class Tumor."
            )
    fronts = [one for one in lines if _FRONT.search(f"{one.class_name} {one.name}")]
    chosen = fronts or lines * area.is_empty
    front = shapely.MultiLineString(
        [own for one in chosen for own in one.lines if _has_length(own)]
    )
    if front.length > MAX_LENGTH_PX:
        raise SlideError(f"{path}: its lines are over {MAX_LENGTH_PX:,} px long. Redraw them.")
    tumour = DrawnTumour(area, front, excluded).moved(np.array(annotations.corner(slide, settings)))
    shape = tumour.area or tumour.front
    if shape and not shape.intersects(shapely.box(0, 0, slide.width_px, slide.height_px)):
        left, top, right, bottom = shape.bounds
        raise WrongChoice(
            f"{path}: the tumour misses the tissue. It lies at x {left:.0f} to {right:.0f}, y "
            f"{top:.0f} to {bottom:.0f}, and the slide is {slide.width_px} × {slide.height_px} px. "
            "Check that it was drawn on this slide, in pixels."
        )
    return tumour


def _has_length(vertices: np.ndarray) -> bool:
    return bool(np.diff(vertices, axis=0).any())
