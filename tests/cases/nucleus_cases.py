"""Images for judging the detector, in the benchmarks and the tests."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

from wsi_pipeline.evaluation.raster import paint_polygons
from wsi_pipeline.evaluation.scoring import Score
from wsi_pipeline.evaluation.truth import Truth, read_truth
from wsi_pipeline.pipeline.detectors import DetectorChoice
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, EOSIN, HEMATOXYLIN, Specimen

Rgb = NDArray[np.uint8]

SETS = ("monuseg_train", "tnbc", "consep", "crchisto_points")
OUTLINED_SETS = SETS[:3]
NO_NUCLEI = Truth(np.empty((0, 2)))


class Field(NamedTuple):
    """An image and what is known of its nuclei."""

    name: str
    rgb: Rgb
    mpp: float
    truth: Truth = NO_NUCLEI
    stains: str = "h-e"


def annotated_fields(folder: Path, every: int = 1) -> list[Field]:
    """The images that a folder's index.csv lists, or every so many of them."""
    fields = []
    with (folder / "index.csv").open() as index:
        for row in list(csv.DictReader(index))[::every]:
            rgb = np.array(Image.open(next(folder.glob(f"{row['name']}.???"))).convert("RGB"))
            marks, mpp = next(folder.glob(f"{row['name']}.*.*")), float(row["mpp"])
            fields.append(
                Field(row["name"], rgb, mpp, read_truth(marks, rgb.shape[:2], (mpp, mpp)))
            )
    return fields


def find_nuclei(
    field: Field, settings: Settings | None = None, *, detector: DetectorChoice = None
) -> pa.Table:
    """The table that ``run`` would give."""
    settings = load_settings(settings, stains=field.stains)
    return analyse_image(field.rgb, settings, mpp=field.mpp, detector=detector).nuclei


def paint_nuclei(field: Field, nuclei: pa.Table) -> NDArray[np.int32]:
    """Outlines on the field's own pixels, as ``evaluate`` paints them."""
    return paint_polygons(shapely.from_wkb(nuclei["geometry"].to_pylist()), field.rgb.shape[:2])


def score_field(
    field: Field, settings: Settings | None = None, *, detector: DetectorChoice = None
) -> Score:
    return field.truth.score(paint_nuclei(field, find_nuclei(field, settings, detector=detector)))


def mosaic(fields: list[Field]) -> Field:
    """Square fields side by side, as one slide at the finest of their pixel sizes."""
    mpp = min(field.mpp for field in fields)
    images: list[Rgb] = []
    labels: list[NDArray[np.int32]] = []
    centres = []
    for field in fields:
        # A coarser field is enlarged, and cut into as many squares of the usual size.
        zoom, side = round(field.mpp / mpp), len(field.rgb)
        for row, column in np.ndindex(zoom, zoom):
            part = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
            if field.truth.labels is None:
                centres.append(field.truth.centres + np.array([len(images) * side, 0]))
            else:
                own = field.truth.labels.repeat(zoom, 0).repeat(zoom, 1)[part]
                labels.append(np.where(own, own + 10_000 * len(labels), 0))
            images.append(field.rgb.repeat(zoom, 0).repeat(zoom, 1)[part])
    truth = Truth.of_labels(np.hstack(labels)) if labels else Truth(np.vstack(centres))
    return Field("mosaic", np.hstack(images), mpp, truth)


def _to_bytes(values: NDArray) -> Rgb:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _restain(change: Callable[[NDArray, NDArray], NDArray]) -> Callable[[Field], Field]:
    """Apply ``change(densities, stain vectors)`` to a field's optical densities."""

    def apply(field: Field) -> Field:
        stains = fit_stains(field.rgb)
        glass = np.array(stains.background, np.float32)
        density = np.log(glass / np.maximum(field.rgb, np.float32(0.5)))
        changed = change(density, np.array(stains.vectors, np.float32))
        return field._replace(rgb=_to_bytes(glass * np.exp(-changed)))

    return apply


def _turn(degrees: float) -> Callable[[NDArray, NDArray], NDArray]:
    """Turn both stains within their plane, eosin's side towards haematoxylin's if positive."""

    def turn(density: NDArray, vectors: NDArray) -> NDArray:
        axis = np.cross(vectors[1], vectors[0])
        rotation = Rotation.from_rotvec(degrees * axis / np.linalg.norm(axis), degrees=True)
        return density @ rotation.as_matrix().T.astype(np.float32)

    return turn


def _dim_glass(field: Field) -> Field:
    glass = np.array(fit_stains(field.rgb).background, np.float32)
    return field._replace(
        rgb=_to_bytes(field.rgb * (np.array([225, 218, 220], np.float32) / glass))
    )


def _compress(field: Field) -> Field:
    return field._replace(rgb=imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(field.rgb, 70)))


def _blur(field: Field) -> Field:
    sigma = 0.25 / field.mpp
    return field._replace(
        rgb=_to_bytes(ndimage.gaussian_filter(field.rgb, (sigma, sigma, 0), output=np.float32))
    )


def _resample(mpp: float) -> Callable[[Field], Field]:
    def apply(field: Field) -> Field:
        height, width = (round(side * field.mpp / mpp) for side in field.rgb.shape[:2])
        image = Image.fromarray(field.rgb).resize((width, height), Image.Resampling.LANCZOS)
        return Field(field.name, np.array(image), mpp)

    return apply


CHANGES: dict[str, Callable[[Field], Field]] = {
    "stain ×0.6": _restain(lambda density, _: 0.6 * density),
    "stain ×1.5": _restain(lambda density, _: 1.5 * density),
    "vectors turned +8°": _restain(_turn(8)),
    "vectors turned -8°": _restain(_turn(-8)),
    "glass (225, 218, 220)": _dim_glass,
    "JPEG quality 70": _compress,
    "blur, σ 0.25 µm": _blur,
    "0.23 µm/px": _resample(0.23),
    "0.27 µm/px": _resample(0.27),
    "0.46 µm/px": _resample(0.46),
    "0.55 µm/px": _resample(0.55),
}
"""What differs between labs and scanners, and should not change a count."""


def bare_fields(fields: list[Field], side_um: float = 45) -> Iterator[Field]:
    """Squares of real stroma, blood and fat in which no nucleus is annotated, each on its own."""
    for field in fields:
        side = round(side_um / field.mpp)
        margin = round(4 / field.mpp)
        free = ~ndimage.maximum_filter(np.asarray(field.truth.labels) > 0, side + 2 * margin)
        free &= ndimage.minimum_filter(np.ones_like(free), side, mode="constant")
        free &= ndimage.uniform_filter(np.float32(field.rgb.min(axis=2) < 205), side) > 0.05
        for _ in range(3):
            if free.any():
                top, left = np.argwhere(free)[0] - side // 2
                free[: top + side * 3 // 2, max(left - side // 2, 0) : left + side * 3 // 2] = False
                rgb = field.rgb[top : top + side, left : left + side].copy()
                yield Field(f"{field.name} at {left}, {top}", rgb, field.mpp, NO_NUCLEI)


_BLOOD = (0.22, 0.76, 0.61)

RENDERED = {
    "usual": Specimen(),
    "40x, JPEG": Specimen(mpp=0.25, shape=(800, 800), jpeg_quality=80, seed=1),
    "crowded lymphocytes": Specimen(diameter_um=5.5, density_per_mm2=12000, shape=(320, 320)),
    "sparse, pale": Specimen(density_per_mm2=300, strength=0.6, noise=3, seed=2),
    "16 µm nuclei": Specimen(diameter_um=16, density_per_mm2=900, shape=(768, 768), seed=3),
    "25 µm nuclei": Specimen(diameter_um=25, density_per_mm2=300, shape=(900, 900), seed=4),
    "H-DAB": Specimen(vectors=(HEMATOXYLIN, DAB), positive_share=0.3, seed=5),
    "H-DAB, pale blue": Specimen(
        vectors=(HEMATOXYLIN, DAB), positive_share=0.5, strength=(0.4, 1.3)
    ),
    "eosin only": Specimen(strength=(0, 1), jpeg_quality=80),
    "stroma only": Specimen(density_per_mm2=0, jpeg_quality=80),
    "blood": Specimen(vectors=(_BLOOD, EOSIN), diameter_um=6, density_per_mm2=8000),
}


def rendered_field(name: str) -> Field:
    specimen = RENDERED[name]
    rendering = render_image(specimen)
    is_bare = name in ("eosin only", "stroma only", "blood")
    truth = NO_NUCLEI if is_bare else Truth.of_labels(rendering.labels)
    stains = "h-e" if specimen.positive_share is None else "h-dab"
    return Field(name, rendering.rgb, float(np.mean(specimen.mpp)), truth, stains)


def giant_field() -> Field:
    """Usual nuclei among which lie round ones 18 to 35 µm across."""
    usual = Specimen(shape=(640, 640), density_per_mm2=2000, seed=6)
    rendering = render_image(usual)
    rgb, labels = rendering.rgb, rendering.labels
    for index, diameter in enumerate(np.linspace(18, 35, 16)):
        centre = 80 + 160 * (index % 4), 80 + 160 * (index // 4)
        changes = {"diameter_um": diameter, "density_per_mm2": 0, "centres": (centre,)}
        giant = render_image(usual.model_copy(update=changes))
        # Both have the same stroma, so the giant can replace the nuclei that are in its way.
        room = ndimage.binary_dilation(giant.labels > 0, iterations=3)
        room |= ndimage.binary_dilation(np.isin(labels, labels[room]) & (labels > 0), iterations=2)
        rgb[room], labels[room] = giant.rgb[room], giant.labels[room] * (10_000 + index)
    return Field(
        "giants among usual nuclei", rgb, float(np.mean(usual.mpp)), Truth.of_labels(labels)
    )
