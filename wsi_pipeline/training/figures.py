"""Mitoses and giant nuclei, drawn into crops. Annotated fields hold too few of either to learn."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.draw import ellipse

from wsi_pipeline.training.chance import between, blurred, log_uniform, texture
from wsi_pipeline.training.fields import Crop, Field, Singles

Mask = NDArray[np.bool_]

_BLUE_CHROMATIN, _DULL_CHROMATIN = (0.68, 0.69, 0.25), (0.54, 0.70, 0.47)
_LEAST_GIANT_PX = 1500
"""The area of a disc of 22 µm."""
_GIANT_TRIES = 4


def add_mitosis(crop: Crop, rng: np.random.Generator) -> Crop:
    """One mitotic figure, labelled as one nucleus: a plate, a rosette, two plates or three arms."""
    shape = crop.labels.shape
    centre, size = rng.uniform(8, np.subtract(shape, 8)), log_uniform(6, 14, rng)
    threads = np.zeros(shape, np.float32)
    for start, heading in _chromosomes(size, rng):
        bend = heading + rng.normal(0, 0.35, 16).cumsum() / 2
        steps = np.stack([np.sin(bend), np.cos(bend)], axis=1)[: rng.integers(3, int(5 + size))] / 2
        places = np.rint(centre + start + steps.cumsum(0)).astype(int)
        threads[*places[((places >= 0) & (places < shape)).all(axis=1)].T] = 1
    depth = np.minimum(blurred(threads, rng.uniform(0.55, 1.3)) * rng.uniform(1.1, 2.5), 1)
    mask = ndimage.binary_fill_holes((depth > 0.45) | (blurred(depth > 0.3, 2.0) > 0.45))

    body = ndimage.binary_dilation(mask, iterations=2)
    if rng.random() < 0.75:
        (row, column), (down, across) = centre, size * rng.uniform(1.1, 1.7, 2) + 3
        body[ellipse(row, column, down, across, shape=shape, rotation=rng.uniform(-3, 3))] = True
    depth *= log_uniform(0.55, 1.6, rng) * (1 + rng.uniform(0, 0.2) * texture(shape, 1.0, rng))
    density = _cytoplasm(crop, rng)
    density += depth[..., None] * between(_BLUE_CHROMATIN, _DULL_CHROMATIN, rng)
    return _pasted(crop, density, mask, body, rng)


def add_giant(crop: Crop, field: Field, rng: np.random.Generator) -> Crop:
    """One of the field's own nuclei, enlarged to 22 µm or more, among those of usual size."""
    for _ in range(_GIANT_TRIES):
        source = field.crop(len(crop.labels), rng.uniform(3, 7), rng)
        areas = np.bincount(source.labels.ravel())
        areas[[0, *source.labels[[0, -1]].ravel(), *source.labels[:, [0, -1]].ravel()]] = 0
        if areas.max() >= _LEAST_GIANT_PX:
            break
    else:
        return crop
    mask = blurred(source.labels == areas.argmax(), 2.0) > 0.5
    # Enlarging blurs chromatin, which in a real giant is as sharp as in its neighbours.
    grain = np.exp(rng.uniform(0, 0.22) * texture(mask.shape, rng.uniform(0.6, 1.6), rng))
    inside = blurred(mask, rng.uniform(0.5, 1.5))[..., None]
    around = source.density if rng.random() < 0.2 else _cytoplasm(crop, rng)
    density = inside * source.density * grain[..., None] + (1 - inside) * around
    reach = rng.uniform(2, 14) * np.exp(0.2 * texture(mask.shape, 8, rng))
    return _pasted(crop, density, mask, ndimage.distance_transform_edt(~mask) < reach, rng)


def _chromosomes(size: float, rng: np.random.Generator) -> list[tuple[NDArray[np.float64], float]]:
    """Where each arm starts, from the figure's centre, and the direction that it sets off in."""
    phase, turn, arms = rng.random(), rng.uniform(0, 2 * math.pi), []
    gap, hollow = rng.uniform(2, 3.5), rng.uniform(0, 0.5)
    for _ in range(round(size * rng.uniform(2, 5))):
        side, along, across, axis = rng.choice([-1, 1]), rng.uniform(-1, 1), 0.0, turn
        if phase < 0.3:  # Prometaphase, or a plate seen from its pole.
            axis, along = rng.uniform(0, 2 * math.pi), 0.7 * rng.uniform(hollow, 1)
        elif phase < 0.42:  # Anaphase.
            along, across = 0.8 * along, side * gap
        elif phase < 0.52:  # A tripolar plate.
            axis, along = turn + rng.integers(3) * 2 * math.pi / 3, 0.9 * abs(along)
        sine, cosine = math.sin(axis), math.cos(axis)
        start = size * along * np.array([sine, cosine]) + across * np.array([cosine, -sine])
        heading = axis + (phase >= 0.3) * side * math.pi / 2 + rng.normal(0, 0.6)
        arms.append((start + rng.normal(0, 0.8, 2), heading))
    return arms


def _cytoplasm(crop: Crop, rng: np.random.Generator) -> Singles:
    """Optical density like that between the crop's nuclei: pale or dense, smooth or grainy."""
    colour = crop.density[crop.labels == 0].mean(0) if not crop.labels.all() else np.zeros(3)
    colour = np.maximum(colour, 0.02) * log_uniform(0.35, 1.3, rng) * rng.uniform(0.7, 1.3, 3)
    grain = rng.uniform(0, 0.25) * texture(crop.labels.shape, rng.uniform(0.7, 3), rng)
    return (np.exp(grain)[..., None] * colour).astype(np.float32)


def _pasted(crop: Crop, density: Singles, mask: Mask, body: Mask, rng: np.random.Generator) -> Crop:
    """The crop with a cell's body laid over it, and the cell's nucleus as a label of its own."""
    if not mask.any():
        return crop
    share = np.maximum(blurred(body, rng.uniform(0.7, 2)), mask)[..., None]
    distance = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1].astype(np.float32)
    return Crop(
        density=share * density + (1 - share) * crop.density,
        labels=np.where(mask, np.int32(crop.labels.max() + 1), crop.labels * ~body),
        coverage=np.where(body, blurred(mask, 0.4), crop.coverage),
        inner=np.where(body, distance / distance.max(), crop.inner),
    )
