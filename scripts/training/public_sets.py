"""The public fields that the shipped weights are trained on, with all that is known of types."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.measure import regionprops

from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.training.fields import Field, Singles

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"

MODEL_STYLE = 6


class Source(NamedTuple):
    """A set's shares of the teacher's crops and of a student's, and its style of annotation."""

    teacher: float
    student: float
    style: int = MODEL_STYLE


# Only these sets' licences allow shipping the weights.
OUTLINED = {
    "nuinsseg": Source(0.2, 0.14, 1),
    "consep": Source(0.11, 0.085, 2),
    "consep_more": Source(0.11, 0.085, 2),
    "tnbc": Source(0.09, 0.06, 3),
    "dsb2018_colour": Source(0.025, 0.025, 4),
}
MODEL_LABELLED = {
    "brca_m2c": Source(0.2, 0.22, 5),
    "brecahad": Source(0.025, 0.04),
    "hpa-organs": Source(0.045, 0.055),
    "hpa-kidney": Source(0.01, 0.01),
    "openslide-os": Source(0.012, 0.012),
    "skimage-ihc": Source(0.002, 0.002),
    "endonuke": Source(0.02, 0.025),
    "oral-rahman": Source(0.03, 0.04),
    "oral-ocdc": Source(0.025, 0.035),
    "lc25000": Source(0.035, 0.05),
    "crc-val-7k": Source(0.015, 0.025),
    "kather-2016": Source(0.012, 0.012),
    "osteosarcoma": Source(0.015, 0.04),
    "aidpath-kidney": Source(0.012, 0.025),
    "gtex-tcga": Source(0.004, 0.004),
    "rings": Source(0.005, 0.005),
    "puma": Source(0.002, 0.002),
}

TYPE_WEIGHTS = {"epithelial": 0.8, "inflammatory": 1.4, "stromal": 1.1}
"""The weights of annotated types, which even out how common they are."""
MAY_BE = {"E": (0.7, 0.02, 0.03), "S": (0, 0.05, 1), "L": (0, 1.1, 0.2), "N": (0, 1, 1)}
"""The types that a nucleus may have in epithelium, stroma, lymphoid tissue, or no epithelium."""
LETTERS = {
    "E": ("TUM", "TUMOR"),
    "S": ("muscle", "heart", "umbilical cord", "MUS"),
    "L": ("spleen", "thymus", "LYM", "LYMPHO"),
    "N": ("fat", "STR", "STROMA", "ADI", "ADIPOSE"),
}
"""Model-labelled letters for whole images, by their organ or their tissue class."""
WHOLE_IMAGE_WEIGHT = 0.7

Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    """The rows of a table; none if there is no such file."""
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def read_image(folder: Path, row: Row) -> tuple[NDArray[np.uint8], StainSettings]:
    """The image that a row of a folder's index.csv names, and its stains."""
    rgb = np.asarray(Image.open(next(folder.glob(f"{row['name']}.???"))).convert("RGB"))
    return rgb, StainSettings(preset="h-dab" if "DAB" in row.get("stain", "") else "h-e")


def training_fields(
    data: Path, labels: Path | None, learner: str
) -> tuple[list[Field], NDArray[np.float64]]:
    """The fields, and how often the "teacher" or a "student" draws each.

    ``labels`` holds the outlines of the model-labelled sets. Without it they are left out.
    """
    places = {name: (data / "nuclei" / name,) * 2 for name in OUTLINED}
    if labels is not None:
        places |= {name: (data / "model_labelled" / name, labels / name) for name in MODEL_LABELLED}
    squares = json.loads((data / "model_labelled" / "squares.json").read_text())
    fields, shares = [], []
    for name, (folder, outlines) in places.items():
        source, rows = (OUTLINED | MODEL_LABELLED)[name], read_rows(folder / "index.csv")
        for row in rows:
            rgb, stain = read_image(folder, row)
            own = np.asarray(Image.open(outlines / f"{row['name']}.labels.png"), np.int32)
            types = _types(own, outlines, row, squares.get(f"{name}/{row['name']}"))
            options = {"stain": stain, "types": types, "style": source.style}
            fields.append(Field.of(rgb, own, mpp=float(row["mpp"]), **options))
        weights = np.array([field.weight for field in fields[len(shares) :]])
        shares += list(getattr(source, learner) * weights / weights.sum())
    return fields, np.divide(shares, sum(shares))


def _types(labels: NDArray[np.int32], outlines: Path, row: Row, squares: dict | None) -> Singles:
    """The types that each label may have. Annotated types overrule the model-labelled letters."""
    types = np.zeros((labels.max() + 1, len(CELL_TYPES)), np.float32)
    tissue = row.get("tissue_class") or row.get("organ")
    for letter in (letter for letter, names in LETTERS.items() if tissue in names and not squares):
        types[1:] = np.multiply(MAY_BE[letter], WHOLE_IMAGE_WEIGHT)
    for nucleus in regionprops(labels) if squares else ():
        down, across = (int(place // squares["side_px"]) for place in nucleus.centroid)
        letter = "".join(squares["rows"][down : down + 1])[across : across + 1]
        types[nucleus.label] = MAY_BE.get(letter, 0)
    for folder in ("types", "centres"):
        for one in read_rows(outlines / folder / f"{row['name']}.csv"):
            if one["type"] in CELL_TYPES and int(one["label"]) < len(types):
                weight = TYPE_WEIGHTS[one["type"]]
                types[int(one["label"])] = np.equal(CELL_TYPES, one["type"]) * weight
    return types
