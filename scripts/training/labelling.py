"""The teacher's outlines of images that have none. Where centres are annotated, they correct it."""

import shutil
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from public_sets import MODEL_LABELLED, Row, read_image, read_rows
from scipy import ndimage
from scipy.spatial import KDTree
from torch import nn
from torch.nn import functional

from wsi_pipeline.nuclei.network import layers
from wsi_pipeline.nuclei.network.maps import Maps
from wsi_pipeline.nuclei.network.painting import paint_nuclei
from wsi_pipeline.nuclei.network.probability import nucleus_probability
from wsi_pipeline.nuclei.network.weights import decode_weights, shipped_file
from wsi_pipeline.stain.colour import optical_density
from wsi_pipeline.stain.fit import fit_stains

WINDOW_PX, WINDOW_STEP_PX = 192, 64
FULLY_MARKED = ("brca_m2c",)
LEAST_PROBABILITY, LEAST_IF_UNMARKED = 0.5, 0.73
"""An object without a centre, in a set whose every nucleus should have one, needs the second."""
NEAR_PX, MISSED_RADIUS_PX, MISSED_LEVELS = 2.5, 7, 14

Labels = NDArray[np.int32]


def label_sets(teacher: nn.Module, data: Path, output: Path) -> None:
    """Write SET/NAME.labels.png for each model-labelled image, and copy the sets' centres."""
    evidence = decode_weights(shipped_file()).evidence
    for name in MODEL_LABELLED:
        folder = data / "model_labelled" / name
        (output / name / "centres").mkdir(parents=True, exist_ok=True)
        for row in read_rows(folder / "index.csv"):
            rgb, stain = read_image(folder, row)
            stains, own = fit_stains(rgb, stain), tuple(map(slice, rgb.shape[:2]))
            inputs = layers.encode_density(optical_density(rgb, stains.background))
            painted = paint_nuclei(maps := predict(teacher, inputs, "dab" in stains.names))
            least = LEAST_IF_UNMARKED if name in FULLY_MARKED else LEAST_PROBABILITY
            is_sure, labels = nucleus_probability(painted, evidence) >= least, painted.labels[own]
            if centres := read_rows(file := folder / "centres" / f"{row['name']}.csv"):
                foreground = maps.pixels[own][..., layers.FOREGROUND]
                labels = correct(labels, is_sure, foreground, centres)
                shutil.copyfile(file, output / name / "centres" / file.name)
            else:
                labels = labels * is_sure[labels]
            image = Image.fromarray(labels.astype(np.uint16))
            image.save(output / name / f"{row['name']}.labels.png")


@torch.no_grad()
def predict(teacher: nn.Module, inputs: NDArray[np.uint8], has_dab: bool) -> Maps:
    """The maps of an image, blended from windows of the size that the teacher was trained on."""
    device, (rows, columns) = next(teacher.parameters()).device, inputs.shape[:2]
    shape = [max(side + -side % WINDOW_STEP_PX, WINDOW_PX) for side in (rows, columns)]
    image = torch.full((*shape, 3), layers.INPUT_ZERO, dtype=torch.uint8, device=device)
    image[:rows, :columns] = torch.from_numpy(inputs)
    windows = image.unfold(0, WINDOW_PX, WINDOW_STEP_PX).unfold(1, WINDOW_PX, WINDOW_STEP_PX)
    said = [
        teacher(row.permute(0, 2, 3, 1), torch.full((len(row),), has_dab, device=device)).maps
        for row in windows
    ]
    ramp = torch.hann_window(WINDOW_PX + 2, periodic=False, device=device)[1:-1] + 1e-3
    weighted = functional.pad(torch.cat(said), (0, 1), value=1) * ramp.outer(ramp)[..., None]
    sums = functional.fold(
        weighted.permute(3, 1, 2, 0).flatten(0, 2), shape, WINDOW_PX, stride=WINDOW_STEP_PX
    )
    levels = (sums[:-1] / sums[-1] / layers.OUTPUT_STEP + layers.OUTPUT_ZERO).round().clamp(0, 255)
    pixels = levels.permute(1, 2, 0).to(torch.uint8).contiguous().cpu().numpy()
    pixels[rows:] = pixels[:, columns:] = 0
    untyped = np.zeros((*(side // layers.TYPE_PX for side in shape), 1), np.uint8)
    return Maps(pixels, untyped, untyped)


def correct(
    labels: Labels, is_sure: NDArray[np.bool_], foreground: NDArray[np.uint8], centres: list[Row]
) -> Labels:
    """Outlines that agree with annotated centres, each of which gives its nucleus its label.

    An object with several centres is divided among them, one with none is kept only if it is
    sure, and a centre without an object gets the likeliest pixels around it.
    """
    places = np.array([(row["y"], row["x"]) for row in centres], float)
    numbers = np.array([row["label"] for row in centres], np.int32)
    at = tuple(np.rint(places).astype(int).clip(0, np.subtract(labels.shape, 1)).T)
    gaps, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    owners = (labels[*nearest] * (gaps <= NEAR_PX))[at]

    corrected = (labels + numbers.max()) * ((labels > 0) & is_sure[labels])
    for label in np.unique(owners[owners > 0]):
        inside, own = labels == label, owners == label
        corrected[inside] = numbers[own][KDTree(places[own]).query(np.argwhere(inside))[1]]

    distances, closest = KDTree(places).query(np.moveaxis(np.indices(labels.shape), 0, -1))
    for index in np.flatnonzero(owners == 0):
        free = (closest == index) & (distances <= MISSED_RADIUS_PX) & (corrected == 0)
        if (core := free & (distances <= NEAR_PX)).any():
            likely = free & (foreground >= np.median(foreground[core]) - MISSED_LEVELS)
            corrected[ndimage.binary_propagation(core, mask=core | likely)] = numbers[index]
    return corrected
