"""The annotated nuclei of one image, from a label image, centre points or QuPath's GeoJSON."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from wsi_pipeline.cohort.spreadsheet import read_sheet
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.evaluation.raster import paint_polygons
from wsi_pipeline.evaluation.scoring import Score, label_centres, score_labels, score_points
from wsi_pipeline.regions.annotations import read_annotations, shape_geometry

logger = logging.getLogger(__name__)

TRUTH_SUFFIXES = (".labels.png", ".labels.tif", ".labels.tiff", ".points.csv", ".geojson")
MAX_NUCLEUS_UM2 = 2000
"""A larger outline is a drawn region, such as the frame of the annotated field."""


class Truth(NamedTuple):
    centres: NDArray[np.float64]
    """The centres' x and y (nuclei, 2), with the first pixel's centre at (0, 0)."""
    labels: NDArray[np.int32] | None = None
    """Numbered from 1 in the order of ``centres``; None if only centres were marked."""

    @classmethod
    def of_labels(cls, labels: NDArray[np.integer]) -> "Truth":
        dense = np.zeros(labels.shape, np.int32)
        dense[labels > 0] = np.unique(labels[labels > 0], return_inverse=True)[1] + 1
        return cls(label_centres(dense), dense)

    def score(self, found: NDArray[np.int32]) -> Score:
        if self.labels is None:
            return score_points(found, self.centres)
        return score_labels(found, self.labels)


def read_truth(path: Path, shape: tuple[int, int], pixel_um: tuple[float, float]) -> Truth:
    """Read the annotations of an image of ``shape``. The file's suffix tells their kind."""
    match path.suffix.lower():
        case ".csv":
            return _checked_points(path, _read_points(path), shape)
        case ".geojson":
            return _read_geojson(path, shape, pixel_um)
        case _:
            return Truth.of_labels(_read_labels(path, shape))


def _read_labels(path: Path, shape: tuple[int, int]) -> NDArray[np.integer]:
    try:
        with Image.open(path) as image:
            if image.size != shape[::-1]:
                raise UsageError(
                    f"{path} is {image.width} × {image.height} px, but its image is "
                    f"{shape[1]} × {shape[0]}. Export the labels at the image's size."
                )
            labels = np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"{path}: not a readable image. Export the labels again.") from error
    if labels.ndim != 2 or (labels.dtype.kind == "f" and np.any(labels % 1)):
        raise UsageError(
            f"{path}: not a label image. Save one channel of whole numbers, with 0 for the "
            "background and a number for each nucleus."
        )
    if len(np.unique(labels[labels > 0])) == 1:
        labels, count = ndimage.label(labels > 0)
        if count > 1:
            logger.warning("%s is a binary mask, so touching nuclei count as one.", path)
    return labels


def _read_points(path: Path) -> NDArray[np.float64]:
    sheet = read_sheet(path, is_header=lambda entries: {"x", "y"} <= set(map(str.lower, entries)))
    advice = "Give a header with the columns x and y, then a row of pixels for each nucleus."
    if sheet is None:
        raise UsageError(f"{path}: no header was found. {advice}")
    x, y = map([entry.lower() for entry in sheet.header.entries].index, "xy")
    try:
        return np.array([(row.entries[x], row.entries[y]) for row in sheet.rows], float).reshape(
            -1, 2
        )
    except (ValueError, IndexError) as error:
        raise UsageError(f"{path}: a row lacks two numbers ({error}). {advice}") from error


def _checked_points(path: Path, points: NDArray[np.float64], shape: tuple[int, int]) -> Truth:
    # Annotation tools let a click on a cut nucleus fall just off the image.
    inside = np.all((points >= -2) & (points <= np.add(shape[::-1], 1)), axis=1)
    if not inside.all():
        raise UsageError(
            f"{path}: {np.sum(~inside)} of {len(points)} points lie outside the image, which is "
            f"{shape[1]} × {shape[0]} px. Give them in that image's pixels."
        )
    return Truth(points)


def _read_geojson(path: Path, shape: tuple[int, int], pixel_um: tuple[float, float]) -> Truth:
    shapes = read_annotations(path).shapes
    drawn = np.array([shape_geometry(one.nucleus or one.polygons) for one in shapes], object)
    area_um2 = shapely.area(drawn) * pixel_um[0] * pixel_um[1]
    if regions := np.sum(area_um2 > MAX_NUCLEUS_UM2):
        logger.warning("%s: outlines too large for nuclei are ignored (%d).", path, regions)
    outlines = drawn[(area_um2 > 0) & (area_um2 <= MAX_NUCLEUS_UM2)]
    points = [one.points for one in shapes if one.points is not None]
    if points and len(outlines):
        raise UsageError(f"{path} has both points and outlines. Export only one of the two.")
    if points:
        return _checked_points(path, np.concatenate(points) - 0.5, shape)
    if missed := np.sum(~shapely.intersects(outlines, shapely.box(0, 0, shape[1], shape[0]))):
        raise UsageError(
            f"{path}: {missed} of {len(outlines)} outlines lie outside the image, which is "
            f"{shape[1]} × {shape[0]} px. Draw them on that image, not on the slide it came from."
        )
    return Truth.of_labels(paint_polygons(outlines, shape))
