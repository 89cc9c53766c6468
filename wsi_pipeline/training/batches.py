"""Batches of augmented crops, with what the network should say of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.nuclei.network.layers import CELL_TYPES, TYPE_PX, encode_offset
from wsi_pipeline.training.chance import log_uniform
from wsi_pipeline.training.clutter import add_dust, add_pigment, add_red_cells
from wsi_pipeline.training.fields import Crop, Field, Singles
from wsi_pipeline.training.immunostain import immunostain
from wsi_pipeline.training.restain import restain, scan

CROP_PX = 128
CROPS = 8

_USUAL_AREA_PX = 120


class Batch(NamedTuple):
    """Each array has a first axis of crops."""

    inputs: NDArray[np.uint8]
    """(rows, columns, 3), as ``encode_density`` gives them."""
    has_dab: NDArray[np.bool_]
    maps: Singles
    """(rows, columns, 4): the true maps, the first two as probabilities."""
    weights: Singles
    """(rows, columns): more for the pixels of small nuclei, and 0 outside nuclei."""
    types: Singles
    """(rows, columns, types) in squares of ``TYPE_PX``: the weight of each true type."""


def draw_batch(fields: Sequence[Field], shares: Sequence[float], rng: np.random.Generator) -> Batch:
    """``shares`` say how often each field is drawn, and add up to 1."""
    examples = [_example(fields[index], rng) for index in rng.choice(len(fields), CROPS, p=shares)]
    return Batch(*map(np.stack, zip(*examples, strict=True)))


def _example(field: Field, rng: np.random.Generator) -> Batch:
    enlarged = rng.random() < 0.16
    zoom = rng.uniform(1.3, 3.5) if enlarged else log_uniform(0.78, 1.3, rng)
    crop = field.crop(CROP_PX, zoom, rng)
    weights = _weights(crop)
    known = field.types.copy()
    if enlarged:  # Size is much of what tells the other types from this one.
        known[:, np.not_equal(CELL_TYPES, "epithelial")] = 0
    squares = (CROP_PX // TYPE_PX, TYPE_PX) * 2
    types = (known.take(crop.labels, axis=0) * weights[..., None]).reshape(*squares, -1)
    density, has_dab = _appearance(crop, field, rng)
    types = types.sum(1).sum(2) / TYPE_PX**2
    return Batch(scan(density, rng), np.array(has_dab), _true_maps(crop), weights, types)


def _appearance(crop: Crop, field: Field, rng: np.random.Generator) -> tuple[Singles, bool]:
    """Optical density, and whether the slide would be said to have DAB."""
    has_dab = field.has_dab
    if not has_dab and rng.random() < 0.3:
        density, has_dab = immunostain(crop, field.stains, rng), True
    else:
        density = restain(crop, field.stains, rng)
    if rng.random() < 0.07:
        density = add_dust(density, crop, rng)
    if not has_dab and rng.random() < 0.06:
        density = add_red_cells(density, crop, rng)
    if rng.random() < 0.12:
        density = add_pigment(density, crop, rng, may_be_brown=not has_dab)
    return density, has_dab


def _true_maps(crop: Crop) -> Singles:
    """A nucleus that the crop cuts is centred on the part that shows, as at a slide's edge."""
    labels = crop.labels.ravel()
    area = np.maximum(np.bincount(labels), 1)
    offsets = [
        (np.bincount(labels, place.ravel()) / area).take(crop.labels) - place
        for place in np.indices(crop.labels.shape)
    ]
    encoded = encode_offset(np.array(offsets, np.float32))
    return np.stack([crop.coverage, crop.inner, *encoded], axis=-1)


def _weights(crop: Crop) -> Singles:
    weights = np.sqrt(_USUAL_AREA_PX / np.maximum(np.bincount(crop.labels.ravel()), 40))
    weights[0] = 0
    return weights.astype(np.float32).take(crop.labels)
