"""Annotated cell types, and how those of detected nuclei compare."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.classification.cell_types import family_of
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.cohort.spreadsheet import read_sheet
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.evaluation.scoring import label_centres, labels_at
from wsi_pipeline.regions.annotations import cell_type_of, read_annotations, shape_geometry

_HEADINGS = ("type", "class", "cell_type")


class TypedCentres(NamedTuple):
    centres: NDArray[np.float64]
    """The centres' x and y (nuclei, 2), with the first pixel's centre at (0, 0)."""
    types: list[str]


def read_types(name: str, annotations: Path) -> TypedCentres:
    """Read an image's true types, if any, from types/NAME.csv or else from its annotations."""
    table = annotations.parent / "types" / f"{name}.csv"
    if table.exists() or annotations.suffix.lower() == ".csv":
        return _read_table(table if table.exists() else annotations, annotations)
    places: list[NDArray[np.float64]] = []
    types: list[str] = []
    has_classes = annotations.suffix.lower() == ".geojson"
    for shape in read_annotations(annotations).shapes if has_classes else ():
        centre = shapely.get_coordinates(shape_geometry(shape.nucleus or shape.polygons).centroid)
        own = list(centre if shape.points is None else shape.points)
        places += own
        types += [cell_type_of(shape.class_name)] * len(own)
    return TypedCentres(np.reshape(places, (-1, 2)) - 0.5, types)


def compare_types(
    truth: TypedCentres, found: NDArray[np.int32], called: Sequence[str], known: Sequence[str]
) -> Confusion:
    """Count how the marked nuclei were typed. ``called`` is the type of label 1, 2, ...

    True types that are none of the ``known``, such as "other", are left out.
    """
    names = {name: known_as(name, known) for name in set(truth.types)}
    pairs = zip(map(names.get, truth.types), labels_at(found, truth.centres), strict=True)
    return Confusion(Counter((true, called[label - 1]) for true, label in pairs if true and label))


def known_as(name: str, known: Sequence[str]) -> str | None:
    """The known type of the same name, or else the only one of the same family."""
    same = [one for one in known if one.casefold() == name.casefold()]
    akin = [one for one in known if family_of(name) and family_of(one) == family_of(name)]
    return (same or akin)[0] if len(same or akin) == 1 else None


def _read_table(path: Path, annotations: Path) -> TypedCentres:
    sheet = read_sheet(path, is_header=lambda row: bool({*map(str.lower, row)} & {*_HEADINGS}))
    if sheet is None:
        return TypedCentres(np.empty((0, 2)), [])
    rows = [
        dict(zip(map(str.lower, sheet.header.entries), row.entries, strict=False))
        for row in sheet.rows
    ]
    types = [next((row[one] for one in _HEADINGS if one in row), "") for row in rows]
    try:
        if rows and "x" not in rows[0]:
            labels = np.asarray(Image.open(annotations))
            centres = dict(
                zip(np.unique(labels[labels > 0]).tolist(), label_centres(labels), strict=True)
            )
            return TypedCentres(np.array([centres[int(row["label"])] for row in rows]), types)
        return TypedCentres(
            np.array([(row["x"], row["y"]) for row in rows], float).reshape(-1, 2), types
        )
    except (KeyError, ValueError, OSError) as error:
        raise UsageError(
            f"{path}: a row names no nucleus of {annotations.name}. "
            "Give each type beside the columns x and y, or beside a label of the label image."
        ) from error
