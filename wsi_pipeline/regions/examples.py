"""Examples of cell types: points and painted areas, each with a class."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions.annotations import cell_type_of, read_annotations, shape_geometry
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.settings import SlideSettings

SLACK_UM = 2.0
"""A point this near a nucleus's outline marks it."""


class Marks(NamedTuple):
    """The examples that were marked on one slide, in level-0 pixels."""

    points: NDArray[np.float64]
    """The marked points' x and y, of shape (n, 2)."""
    point_classes: NDArray[np.str_]
    areas: Regions | None

    @property
    def bounds(self) -> NDArray[np.float64]:
        """Each mark's xmin, ymin, xmax and ymax, of shape (marks, 4)."""
        areas = [one.geometry.bounds for one in self.areas.regions] if self.areas else []
        return np.vstack([np.tile(self.points, 2), *areas])

    def classes_of(
        self, centres: NDArray[np.float64], radii_px: NDArray[np.float64], slack_px: float
    ) -> NDArray[np.object_]:
        """For nuclei with these centres (n, 2), their class, or "". A point overrules an area."""
        classes = np.full(len(centres), "", object)
        if self.areas is not None:
            names = np.array([*(one.class_name for one in self.areas.regions), ""], object)
            classes = names[self.areas.assign(*centres.T)]
        distances, nearest = KDTree(centres).query(self.points)
        hits = distances <= radii_px[nearest] + slack_px
        classes[nearest[hits]] = self.point_classes[hits]
        return classes


def slack_px(slide: SlideInfo) -> float:
    return SLACK_UM / min(slide.pixel_um or (1, 1))


def read_marks(path: Place, slide: SlideInfo, settings: SlideSettings) -> Marks:
    """Read QuPath GeoJSON, ASAP XML or ImageScope XML. What names no cell type is passed over.

    An exclusion is kept as an area without a class, so that it makes a hole in a painted area.
    """
    annotations = read_annotations(path)
    corner = np.array(annotations.corner(slide, settings), float)
    points: dict[str, list[NDArray[np.float64]]] = defaultdict(list)
    areas: list[Region] = []
    for shape in annotations.shapes:
        # QuPath's points are often named in place of a class. ASAP names each dot by its number.
        is_named = annotations.is_geojson and shape.points is not None
        label, is_cut = shape.class_name or shape.name, shape.is_excluded(settings)
        name = "" if is_cut else cell_type_of(label if is_named else shape.class_name)
        if name and shape.points is not None:
            points[name] += list(shape.points + corner)
        elif (name or is_cut) and (outline := shape_geometry(shape.nucleus or shape.polygons)).area:
            moved = shapely.transform(outline, lambda xy: xy + corner)
            areas.append(
                Region(str(len(areas)), name, shapely.make_valid(moved, method="structure"))
            )
    if not points and not any(one.class_name for one in areas):
        raise SlideError(
            f"{path}: it holds no point or area that has a class. Give each example its cell type "
            "as its class (in ASAP, its group), with no star at its end, and export them again."
        )
    classes = (
        np.repeat(list(points), list(map(len, points.values()))) if points else np.array([], str)
    )
    places = np.reshape([point for group in points.values() for point in group], (-1, 2))
    return Marks(places, classes, Regions(areas) if areas else None)
