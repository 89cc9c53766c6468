"""A folder of annotated images."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.cohort.spreadsheet import NUMBER, read_sheet
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.evaluation.raster import paint_polygons
from wsi_pipeline.evaluation.truth import TRUTH_SUFFIXES, Truth, read_truth
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.pipeline.classifiers import ClassifierChoice
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.slide.discover import is_slide_name, slide_id_of
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import analysis_grid

logger = logging.getLogger(__name__)

INDEX = "index.csv"
MAX_IMAGE_PX = 64_000_000

_LAYOUT = "Put NAME.labels.png, NAME.points.csv or NAME.geojson beside each image NAME.png."


class Example(NamedTuple):
    """An image and the file of its annotations."""

    name: str
    image: Path
    annotations: Path
    mpp: float | None
    """The pixel size in the folder's index.csv, which overrides any other."""


class Comparison(NamedTuple):
    """Detections beside the truth, on the image's own pixels."""

    rgb: NDArray[np.uint8]
    found: NDArray[np.int32]
    truth: Truth
    called: Sequence[str] = ()
    """The cell type of label 1, 2, ..., if there are types."""


def find_examples(folder: Path) -> list[Example]:
    """The annotated images of a folder, by name. Images without annotations are left out."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give a folder of images and annotations.")
    images: dict[str, Path] = {}
    annotations: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if suffix := next(filter(path.name.lower().endswith, TRUTH_SUFFIXES), None):
            _add(annotations, path.name[: -len(suffix)], path)
        elif is_slide_name(path):
            _add(images, slide_id_of(path), path)
    if not annotations:
        raise UsageError(f"{folder} holds no annotations. {_LAYOUT}")
    if orphans := sorted(annotations.keys() - images.keys()):
        raise UsageError(f"{annotations[orphans[0]]} has no image. {_LAYOUT}")
    for name in sorted(images.keys() - annotations.keys()):
        logger.warning("%s has no annotations and is not scored.", images[name])
    sizes = _read_index(folder / INDEX, set(images)) if (folder / INDEX).exists() else {}
    if sizes and (unlisted := sorted(annotations.keys() - sizes.keys())):
        logger.warning("%s gives no pixel size for %s.", folder / INDEX, ", ".join(unlisted))
    return [
        Example(name, images[name], path, sizes.get(name)) for name, path in annotations.items()
    ]


def read_example(
    example: Example, settings: Settings, *, mpp: float | None = None
) -> tuple[NDArray[np.uint8], Truth, float]:
    """An image, its annotations, and the size of its pixels in µm."""
    settings, mpp = _with_own_size(example, settings, mpp)
    with open_slide(example.image, mpp=mpp, settings=settings.slide) as slide:
        if math.prod(slide.shape) > MAX_IMAGE_PX:
            raise SlideError(
                f"{example.image}: over the limit of {MAX_IMAGE_PX // 10**6} megapixels. "
                "Save each fully annotated field as an image of its own."
            )
        height_um, width_um = analysis_grid(slide, settings.slide).level_0_um
        truth = read_truth(example.annotations, slide.shape, (height_um, width_um))
        return slide.read(Box.of_shape(slide.shape)), truth, math.sqrt(height_um * width_um)


def compare(
    example: Example,
    settings: Settings,
    *,
    mpp: float | None = None,
    detector: Detector | None = None,
    classifier: ClassifierChoice = None,
) -> Comparison:
    """Analyse an image as ``run`` would, and paint the outlines on its own pixels."""
    rgb, truth, _ = read_example(example, settings, mpp=mpp)
    settings, mpp = _with_own_size(example, settings, mpp)
    nuclei = analyse_image(
        example.image, settings, mpp=mpp, detector=detector, classifier=classifier
    ).nuclei
    outlines = shapely.from_wkb(nuclei["geometry"].to_pylist())
    called = nuclei["cell_type"].to_pylist() if "cell_type" in nuclei.column_names else []
    return Comparison(rgb, paint_polygons(outlines, rgb.shape[:2]), truth, called)


def _with_own_size(
    example: Example, settings: Settings, mpp: float | None
) -> tuple[Settings, float | None]:
    if example.mpp is None:
        return settings, mpp
    return load_settings(settings, {"slide.force_mpp": True}), example.mpp


def _add(files: dict[str, Path], name: str, path: Path) -> None:
    if files.setdefault(name, path) != path:
        raise UsageError(f"{files[name]} and {path.name} both stand for {name!r}. Remove one.")


def _read_index(path: Path, names: set[str]) -> dict[str, float]:
    """Pixel sizes by image name. An index without the two columns gives none."""
    sheet = read_sheet(
        path, is_header=lambda entries: {"name", "mpp"} <= set(map(str.lower, entries))
    )
    if sheet is None:
        return {}
    sizes = {}
    for row in sheet.rows:
        entries = dict(zip(map(str.lower, sheet.header.entries), row.entries, strict=False))
        name, text = entries.get("name", ""), entries.get("mpp", "")
        if text and not (NUMBER.fullmatch(text) and float(text) > 0):
            raise UsageError(f"{path}, line {row.number}: mpp is {text!r}. Give µm, such as 0.25.")
        if text:
            sizes[name if name in names else slide_id_of(name)] = float(text)
    return sizes
