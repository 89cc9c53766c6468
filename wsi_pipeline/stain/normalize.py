"""Stain normalisation: the same tissue, in the stains of a reference."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.stain.colour import Floats, as_vectors, optical_density, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import read_only_rows

MAX_GAIN = 5.0
"""No stain is made stronger or weaker by more than this factor."""

_MIN_SINGULAR_VALUE = 0.05


class Normalizer:
    """Turns pixels with the stains of ``source`` into pixels with those of ``target``.

    Each stain takes the target's vector and strength, and glass its colour. Whatever the stains
    do not explain, such as the red of blood, is kept. A pixel's result depends on it alone, so
    patches join without seams. Threads may share a normalizer, and it can be pickled.

    Args:
        source: The stains of the pixels that it will be given.
        target: The stains that they should have.
    """

    def __init__(self, source: StainModel, target: StainModel) -> None:
        if source.names != target.names:
            raise UsageError(
                f"The slide's stains ({', '.join(source.names)}) are not the reference's "
                f"({', '.join(target.names)}). Give the reference's with --stains."
            )
        self.source, self.target = source, target
        density = optical_density(np.arange(256)[:, None], source.background).T[..., None]
        # Light beyond that of glass is no stain: mixing it would tint the scanner's white filler.
        moved = np.maximum(density, 0) * _density_map(source, target)[:, None]
        moved += np.minimum(density, 0) * np.eye(3)[:, None]
        light = 10**-moved
        light[0] *= target.background
        self._table = np.ascontiguousarray(light, np.float32)

    def __call__(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Normalise a patch, or a batch of them.

        Args:
            rgb: uint8 pixels of shape (..., 3).
        """
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.shape[-1:] != (3,):
            raise UsageError(
                f"Patches must be uint8 with R, G and B last, not {rgb.dtype} with the shape "
                f"{rgb.shape}. Normalise before converting to floats or moving the channels."
            )
        result = np.empty(rgb.shape, np.uint8)
        _recolour(read_only_rows(rgb.reshape(1, -1, 3))[0], self._table, result.reshape(-1))
        return result

    def __repr__(self) -> str:
        gains = zip(self.source.names, _gains(self.source, self.target), strict=True)
        return f"<Normalizer: {', '.join(f'{name} x{gain:.2f}' for name, gain in gains)}>"


def median_model(models: Sequence[StainModel]) -> StainModel:
    """The median vector and strength of each stain, over the fits that found it, and glass."""
    if len({model.names for model in models}) != 1:
        raise UsageError("A median needs one or more fits, all of the same stains.")
    found = np.array([model.strengths for model in models]) > 0
    vectors, anchors = np.array(models[0].vectors), np.zeros((found.shape[1], 3))
    for stain in np.flatnonzero(found.any(0)):
        having = list(compress(models, found[:, stain]))
        vectors[stain] = unit(np.median([model.vectors[stain] for model in having], axis=0))
        direction = np.median(unit([model.anchors[stain] for model in having]), axis=0)
        anchors[stain] = unit(direction) * np.median([model.strengths[stain] for model in having])
    return StainModel(
        names=models[0].names,
        vectors=as_vectors(vectors),
        background=as_vectors([np.median([model.background for model in models], axis=0)])[0],
        nuclear=models[0].nuclear,
        present=tuple(map(bool, found.sum(0))),
        anchors=as_vectors(anchors),
        positive_threshold_od=models[0].positive_threshold_od,
    )


def _is_fitted(model: StainModel) -> tuple[bool, ...]:
    """Which stains were seen, and not just assumed. A bare list of vectors is taken on trust."""
    return tuple(map(bool, model.strengths)) if model.anchors else model.present


def _both_anchored(source: StainModel, target: StainModel) -> NDArray[np.bool_]:
    return np.minimum(source.strengths, target.strengths) > 0


def _gains(source: StainModel, target: StainModel) -> Floats:
    """The factor on each stain's depth; 1 where either fit has no strength for it."""
    gains = np.ones(len(source.names))
    np.divide(target.strengths, source.strengths, out=gains, where=_both_anchored(source, target))
    return gains.clip(1 / MAX_GAIN, MAX_GAIN)


def _density_map(source: StainModel, target: StainModel) -> Floats:
    """The matrix T for which a density (a row) d becomes d T. Only stains in both fits move."""
    vectors, goals = (
        np.where(
            _both_anchored(source, target)[:, None], unit(one.anchors or one.vectors), one.vectors
        )
        for one in (source, target)
    )
    change = _gains(source, target)[:, None] * goals - vectors
    change *= np.logical_and(_is_fitted(source), _is_fitted(target))[:, None]
    # A damped pseudo-inverse: where stains are hard to tell apart, depths are mostly noise.
    left, singular, right = np.linalg.svd(vectors.T, full_matrices=False)
    inverse = (left * singular / np.maximum(singular, _MIN_SINGULAR_VALUE) ** 2) @ right
    return (np.eye(3) + inverse @ change).round(6)


@kernel
def _recolour(
    pixels: NDArray[np.uint8], table: NDArray[np.float32], result: NDArray[np.uint8]
) -> None:
    """A linear map of density is a product of light: one factor from each input channel."""
    for pixel in range(len(pixels) // 3):
        red, green, blue = pixels[3 * pixel], pixels[3 * pixel + 1], pixels[3 * pixel + 2]
        for channel in range(3):
            light = table[0, red, channel] * table[1, green, channel] * table[2, blue, channel]
            result[3 * pixel + channel] = np.int32(min(light, np.float32(255)) + np.float32(0.5))
