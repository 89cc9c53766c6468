"""The marks on one slide: what each tool does to them, and how many nuclei they teach."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import shapely

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.cohort.review import change_marks, read_marks
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.regions.annotations import cell_type_of
from wsi_pipeline.regions.examples import Marks, slack_px
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.viewer import marks
from wsi_pipeline.viewer.marks import Features
from wsi_pipeline.viewer.nuclei import nucleus_at

Kind = Literal["exclusion", "example", "tumour"]
Points = Sequence[tuple[float, float]]

_EXCLUDED = ("Ignore*", (180, 180, 180))
_TUMOUR = ("Tumor", (200, 0, 0))
_NEAR_UM = 30


class Change(NamedTuple):
    """The features that a step took from one file of marks, and those that it added."""

    kind: Kind
    removed: Features
    added: Features
    kept: Features
    """The features that the step left as they were."""


class MarkedSlide:
    """A slide that has a picture. Places are x and y in level-0 pixels."""

    def __init__(self, result: StoredSlide) -> None:
        if result.summary.grid is None:
            raise UsageError("This slide has no picture, so nothing can be marked on it.")
        self.result, self._info = result, SlideInfo.model_validate(result.summary.slide)
        origin = result.summary.settings["slide"]["geojson_origin"]
        self._corner = np.array(self._info.geojson_corner(origin))

    def parts(self, kind: Kind) -> list[tuple[str, shapely.Geometry]]:
        """The class and the shape of each point and area."""
        parts = marks.parts_of(read_marks(self.result, kind))
        return [(marks.class_of(feature), self._on_slide(part)) for feature, part in parts]

    def exclude(self, stroke: Points) -> Change:
        feature = marks.new_feature(self._area(stroke), *_EXCLUDED)
        return self._change("exclusion", lambda features: [*features, feature])

    def would_leave_nothing(self, stroke: Points) -> bool:
        """Whether no analysed tissue would be left if this area were excluded too."""
        result, info = self.result, self._info
        if not result.summary.analysed_mm2:
            return False
        gone = marks.area_of(read_marks(result, "exclusion")) | self._area(stroke)
        drawn = result.regions and result.regions.drawn
        whole = shapely.box(0, 0, info.width_px, info.height_px)
        before = shapely.union_all([one.geometry for one in drawn.regions]) if drawn else whole
        return not self._holds_tissue(before - self._on_slide(gone))

    def teach(self, name: str, points: Points) -> Change | None:
        """Mark one nucleus or an area, in place of the older marks there. None if none is hit."""
        ignored = map(str.casefold, self.result.summary.settings["slide"]["exclude_classes"])
        if not cell_type_of(name) or name.casefold() in ignored:
            raise UsageError(f"{name!r} is no cell type. Name one such as Tumor or Lymphocyte.")
        clear: Callable[[Features], Features]
        if len(points) > 1:
            shape = self._area(points)
            if not self._count([(name, self._on_slide(shape))])[0]:
                return None
            clear = partial(marks.without_area, area=shape)
        elif nucleus := nucleus_at(self.result, *points[0]):
            shape = shapely.Point(np.round([nucleus["x_px"], nucleus["y_px"]] - self._corner, 2))
            clear = partial(marks.without_points, is_gone=partial(self._is_on, nucleus))
        else:
            return None
        feature = marks.new_feature(shape, name, type_colours([name])[name])
        return self._change("example", lambda features: [*clear(features), feature])

    def erase(self, place: tuple[float, float], reach_px: float) -> Change | None:
        """Remove the example at a place, or else the exclusion. None if there is neither."""
        point = shapely.Point(place - self._corner)
        for kind in ("example", "exclusion"):
            if part := marks.part_at(read_marks(self.result, kind), point, reach_px):
                return self._change(kind, partial(marks.without_part, gone=part))
        return None

    def outline_tumour(self, how: str, stroke: Points) -> Change:
        """Add to the tumour, cut from it, replace it, or forget what was drawn of it.

        The file holds the whole tumour, so the first correction starts from the slide's own.
        """

        def changed(features: Features) -> Features:
            if how == "forget":
                return []
            area = self._area(stroke)
            if how != "replace":
                before = marks.area_of(features) if features else self._own_tumour()
                area = marks.valid_area(before | area if how == "add" else before - area)
            if not self._holds_tissue(self._on_slide(area)):
                if how != "cut":
                    raise UsageError("That area holds no tissue.")
                area = shapely.MultiPolygon()  # An empty shape says that there is no tumour.
            return [marks.new_feature(area, *_TUMOUR)]

        return self._change("tumour", changed)

    def take_back(self, change: Change) -> None:
        """Reverse a change, unless its marks have changed since, or newer ones lie in its way."""
        reach_px = _NEAR_UM / 3 / self.result.grid.level_0_um.min()
        restored = shapely.STRtree([part for _, part in marks.parts_of(change.removed)])

        def before(features: Features) -> Features:
            newer = [one for one in features if one not in change.kept + change.added]
            is_in_the_way = change.kind == "example" and any(
                restored.query(part, "dwithin", reach_px).size for _, part in marks.parts_of(newer)
            )
            if is_in_the_way or any(one not in features for one in change.added):
                raise UsageError(
                    "That mark has been changed since, elsewhere, so it stays as it is."
                )
            return [one for one in features if one not in change.added] + change.removed

        self._change(change.kind, before)

    def count_examples(self) -> tuple[Counter[str], int]:
        """The nuclei that each type would be learnt from, and the points that mark none."""
        return self._count([(cell_type_of(name), part) for name, part in self.parts("example")])

    def _count(self, parts: list[tuple[str, shapely.Geometry]]) -> tuple[Counter[str], int]:
        points = [(name, one) for name, one in parts if name and one.geom_type == "Point"]
        areas = [Region("", name, marks.valid_area(one)) for name, one in parts if one.area]
        places = shapely.get_coordinates([one for _, one in points])
        every = Marks(places, np.array([name for name, _ in points], str), Regions(areas) or None)
        if not parts or not self.result.summary.nuclei:
            return Counter(), len(points)
        pixel_um, rows = self.result.grid.level_0_um.min(), self._batches
        margin = np.array([-1, -1, 1, 1]) * _NEAR_UM / pixel_um
        counts, hits = Counter[str](), 0
        for index in {index for box in every.bounds for index in rows.near(box + margin)}:
            radii = rows.read(index, ["major_axis_um"])[0].to_numpy() / 2 / pixel_um
            nuclei = rows.positions_px(index).T, radii, slack_px(self._info)
            counts.update(filter(None, every.classes_of(*nuclei)))
            hits += sum(map(bool, every._replace(areas=None).classes_of(*nuclei)))
        return counts, max(len(points) - hits, 0)

    @cached_property
    def _batches(self) -> Batches:
        return Batches(table=self.result.folder / layout.TABLE)

    def _is_on(self, nucleus: dict[str, Any], point: shapely.Point) -> bool:
        """Whether a point of a file marks this nucleus."""
        place = self._on_slide(point)
        if place.distance(nucleus["geometry"]) * self.result.grid.level_0_um.min() > _NEAR_UM / 3:
            return False
        marked = nucleus_at(self.result, place.x, place.y)
        return marked is not None and marked["nucleus_id"] == nucleus["nucleus_id"]

    def _holds_tissue(self, area: shapely.Geometry) -> bool:
        if not area.area:
            return False
        is_tissue = self.result.mask() == Square.TISSUE.value
        return Regions([Region("", "", area)]).areas_mm2(is_tissue, self.result.grid)[0] > 0

    def _own_tumour(self) -> shapely.Geometry:
        found = self.result.tumour_map()
        outline = found.outline if found else shapely.Polygon()
        return marks.valid_area(shapely.transform(outline, lambda xy: xy - self._corner))

    def _area(self, stroke: Points) -> shapely.Geometry:
        return marks.area_within(np.reshape(stroke, (-1, 2)) - self._corner)

    def _on_slide(self, shape: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(shape, lambda xy: xy + self._corner)

    def _change(self, kind: Kind, change: Callable[[Features], Features]) -> Change:
        done = Change(kind, [], [], [])

        def noted(before: Features) -> Features:
            after = json.loads(json.dumps(change(before)))  # As they will be read back.
            done.removed.extend(one for one in before if one not in after)
            done.added.extend(one for one in after if one not in before)
            done.kept.extend(one for one in after if one in before)
            return after

        change_marks(self.result, kind, noted)
        return done
