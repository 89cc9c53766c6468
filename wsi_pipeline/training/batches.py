"""Batches of augmented crops, with what the network should say of them."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from wsi_pipeline.core.windows import grow
from wsi_pipeline.nuclei.network.layers import TYPE_PX, encode_offset
from wsi_pipeline.training.chance import log_uniform
from wsi_pipeline.training.clutter import add_dust, add_pigment, add_red_cells
from wsi_pipeline.training.fields import Crop, Field, Singles
from wsi_pipeline.training.figures import add_giant, add_mitosis
from wsi_pipeline.training.immunostain import immunostain
from wsi_pipeline.training.restain import restain, scan

_USUAL_AREA_PX = 120
_MOST_MITOSES = 3
_DRAWN_MARGIN_PX = 3


class Batch(NamedTuple):
    """Some crops and their truth. Each tensor has a first axis of crops."""

    inputs: Tensor
    """The crops (rows, columns, 3), as ``encode_density`` gives them."""
    uncluttered: Tensor
    """The inputs without the pigment, dust, red cells and DAB outside nuclei that were drawn."""
    has_dab: Tensor
    style: Tensor
    maps: Tensor
    """(rows, columns, 4): the true maps, the first two as probabilities."""
    weights: Tensor
    """(rows, columns): more for the pixels of small nuclei, and 0 outside nuclei."""
    types: Tensor
    """(rows, columns, types) in squares of ``TYPE_PX``: the types that a square may have."""
    is_drawn: Tensor
    """(rows, columns): in or beside a drawn mitosis or giant, where no teacher is believed."""

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    """A fixed series of random batches. Each depends only on its number."""

    fields: Sequence[Field]
    shares: NDArray[np.float64]
    """How often each field is drawn. They add up to 1."""
    count: int
    crops: int = 8
    side_px: int = 128
    clutter: float = 1.0
    """Multiplies how often pigment, dust and red cells are drawn."""
    figures: float = 0.0
    """The share of crops that get drawn mitoses. Half as many get a giant nucleus."""
    may_be_giant: NDArray[np.bool_] | bool = False
    """For each type, whether a much enlarged nucleus, or a drawn mitosis, is an example of it."""

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(self.count))

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng(number)
        chosen = rng.choice(len(self.fields), self.crops, p=self.shares)
        return Batch(*default_collate([self._example(self.fields[at], rng) for at in chosen]))

    def _example(self, field: Field, rng: np.random.Generator) -> tuple[object, ...]:
        enlarged = rng.random() < 0.16
        zoom = rng.uniform(1.3, 3.5) if enlarged else log_uniform(0.78, 1.3, rng)
        crop = field.crop(self.side_px, zoom, rng)
        first_drawn = crop.labels.max() + 1
        crop = self._with_figures(crop, field, rng) if self.figures and not enlarged else crop
        is_drawn = grow(crop.labels >= first_drawn, _DRAWN_MARGIN_PX)
        weights, squares = _weights(crop), (self.side_px // TYPE_PX, TYPE_PX) * 2
        known = field.types * self.may_be_giant if enlarged else field.types
        drawn_types = np.broadcast_to(self.may_be_giant, (_MOST_MITOSES + 1, known.shape[1]))
        known = np.vstack([known[:first_drawn], drawn_types])
        types = (known.take(crop.labels, axis=0) * weights[..., None]).reshape(*squares, -1)

        is_redrawn = not field.has_dab and rng.random() < 0.3
        if is_redrawn:
            plain, density = immunostain(crop, field.stains, rng)
        else:
            plain = density = restain(crop, field.stains, rng)
        has_dab = field.has_dab or is_redrawn
        density = self._with_clutter(density, crop, has_dab, rng)
        twin, inputs = deepcopy(rng), scan(density, rng)
        uncluttered = inputs if density is plain else scan(plain, twin)
        maps, types = _true_maps(crop), types.sum(1).sum(2) / TYPE_PX**2
        return inputs, uncluttered, has_dab, field.style, maps, weights, types, is_drawn

    def _with_figures(self, crop: Crop, field: Field, rng: np.random.Generator) -> Crop:
        if rng.random() < self.figures / 2:
            return add_giant(crop, field, rng)
        for _ in range(rng.integers(1, _MOST_MITOSES + 1) * (rng.random() < self.figures)):
            crop = add_mitosis(crop, rng)
        return crop

    def _with_clutter(
        self, density: Singles, crop: Crop, has_dab: bool, rng: np.random.Generator
    ) -> Singles:
        if rng.random() < 0.14 * self.clutter:
            density = add_dust(density, crop, rng)
        if not has_dab and rng.random() < 0.06 * self.clutter:
            density = add_red_cells(density, crop, rng)
        if rng.random() < 0.12 * self.clutter:
            density = add_pigment(density, crop, rng, may_be_brown=not has_dab)
        return density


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
