"""The public fields that the shipped weights are trained on, and those kept out for scoring."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.measure import regionprops

from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.training.fields import Field

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "nuclei"

SHARES = {
    "nuinsseg": 0.39,
    "consep": 0.17,
    "consep_more": 0.17,
    "tnbc": 0.18,
    "dsb2018_colour": 0.09,
}
"""The share of crops that each set gives. Only these sets' licences allow shipping the weights."""

LEFT_OUT = {
    "nuinsseg": ("human_bladder", "human_pylorus", "human_testis", "mouse_femur"),
    "consep": ("train_03",),
    "consep_more": ("train_08", "train_16"),
    "tnbc": ("05_",),
}
"""How the names of the fields begin that are never trained on."""

ORGAN_TYPES = {
    "spleen": "inflammatory",
    "thymus": "inflammatory",
    "liver": "epithelial",
    "kidney": "epithelial",
    "muscle": "stromal",
    "heart": "stromal",
    "umbilical cord": "stromal",
}
"""Model-labelled types for NuInsSeg, which has none: the commonest type of each organ."""
ORGAN_WEIGHT, ORGAN_DOUBT = 0.25, 0.1
SHAPE_WEIGHT = 0.7
TYPE_WEIGHTS = {"epithelial": 0.8, "inflammatory": 1.6, "stromal": 1.1}
"""They even out how much of CoNSeP each type covers."""


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def is_left_out(set_name: str, name: str) -> bool:
    return name.startswith(LEFT_OUT.get(set_name, ()))


def training_fields(data: Path) -> Iterator[tuple[Field, float]]:
    """Each field with its share of the crops. Fields with more nuclei are drawn more often."""
    for set_name, share in SHARES.items():
        rows = read_rows(data / set_name / "index.csv")
        rows = [row for row in rows if not is_left_out(set_name, row["name"])]
        weights = np.sqrt([10 + int(row["nuclei"]) for row in rows])
        for row, weight in zip(rows, weights / weights.sum(), strict=True):
            yield _field(data / set_name, row), share * weight


def _type_by_shape(area_um2: float, elongation: float) -> str | None:
    """Model-labelled types for the plainest of TNBC's nuclei, which are the only ones of breast."""
    if elongation > 2.4:
        return "stromal"
    if area_um2 > 42 and elongation < 1.7:
        return "epithelial"
    return "inflammatory" if 10 < area_um2 < 24 and elongation < 1.35 else None


def _field(folder: Path, row: dict[str, str]) -> Field:
    name = row["name"]
    rgb = np.asarray(Image.open(next(folder.glob(f"{name}.???"))).convert("RGB"))
    labels = np.asarray(Image.open(folder / f"{name}.labels.png"), np.int32)
    types = np.zeros((labels.max() + 1, len(CELL_TYPES)), np.float32)
    if (path := folder / "types" / f"{name}.csv").exists():
        for one in read_rows(path):
            if one["type"] in CELL_TYPES:
                types[int(one["label"]), CELL_TYPES.index(one["type"])] = TYPE_WEIGHTS[one["type"]]
    elif usual := ORGAN_TYPES.get(row.get("organ", "")):
        types[1:] = ORGAN_WEIGHT * np.where(np.equal(CELL_TYPES, usual), 1, ORGAN_DOUBT)
    elif folder.name == "tnbc":
        for nucleus in regionprops(labels, spacing=float(row["mpp"])):
            if kind := _type_by_shape(
                nucleus.area, nucleus.axis_major_length / max(nucleus.axis_minor_length, 0.1)
            ):
                types[nucleus.label, CELL_TYPES.index(kind)] = SHAPE_WEIGHT
    return Field.of(rgb, labels, mpp=float(row["mpp"]), types=types)
