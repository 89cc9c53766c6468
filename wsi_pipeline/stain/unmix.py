"""Exact non-negative stain depths of each pixel, and pixels from depths."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.compiled import kernel
from wsi_pipeline.stain.colour import optical_density
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import Vector

DEPTH_SCALE = 1000
"""Fixed-point depths per unit of base-10 optical density."""

Singles = NDArray[np.float32]
_ZERO = np.float32(0)


def unmix_fixed(rgb: NDArray[np.uint8], model: StainModel) -> NDArray[np.uint16]:
    """Depths (stains, rows, columns) of an image (rows, columns, 3), in thousandths of OD.

    They are the non-negative least-squares solution of eq. 3, rounded. Each depends on its own
    pixel alone, and is the same on any processor.
    """
    pixels = read_only_rows(rgb)
    depths = np.empty((len(model.vectors), *rgb.shape[:2]), np.uint16)
    solve = _unmix_two if len(model.vectors) == 2 else _unmix_three
    solve(pixels, *_tables(model.vectors, model.background), depths)
    return depths


def unmix(rgb: NDArray[np.uint8], model: StainModel) -> Singles:
    """Depths (stains, rows, columns) of an image (rows, columns, 3), in optical density."""
    return np.divide(unmix_fixed(rgb, model), DEPTH_SCALE, dtype=np.float32)


def render(depths: ArrayLike, vectors: ArrayLike, background: ArrayLike) -> NDArray[np.uint8]:
    """The image (..., 3) that depths (stains, ...) in optical density give (eq. 1)."""
    exponents = (-np.log(10) * np.asarray(vectors)).astype(np.float32)
    light = np.exp(np.tensordot(np.asarray(depths, np.float32), exponents, axes=(0, 0)))
    light *= np.asarray(background, np.float32)
    return np.rint(light, out=light).clip(0, 255, out=light).astype(np.uint8)


def read_only_rows(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGB image as (rows, 3 x columns), in the one array type that kernels are compiled for."""
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise ValueError(f"rgb must be uint8 (rows, columns, 3), not {rgb.dtype} {rgb.shape}")
    rows = np.ascontiguousarray(rgb).reshape(rgb.shape[0], 3 * rgb.shape[1])
    rows.flags.writeable = False
    return rows


@lru_cache(maxsize=16)
def _tables(vectors: tuple[Vector, ...], background: Vector) -> tuple[Singles, Singles, Singles]:
    """Fixed-point density by channel and value, the stain matrix, and its pseudo-inverse.

    Rounding hides the last bits, in which one machine's logarithm may differ from another's.
    """
    density = optical_density(np.arange(256)[:, None], background).T * DEPTH_SCALE
    matrix = np.array(vectors)
    return (
        np.ascontiguousarray(density.round(3), np.float32),
        np.ascontiguousarray(matrix, np.float32),
        np.ascontiguousarray(np.linalg.pinv(matrix).T.round(6), np.float32),
    )


@kernel
def _look_up(pixels: NDArray[np.uint8], table: Singles, density: Singles) -> None:
    for column in range(density.shape[1]):
        density[0, column] = table[0, pixels[3 * column]]
        density[1, column] = table[1, pixels[3 * column + 1]]
        density[2, column] = table[2, pixels[3 * column + 2]]


@kernel
def _fixed(depth: np.float32) -> np.uint16:
    return np.uint16(np.int32(min(max(depth, _ZERO), np.float32(65535)) + np.float32(0.5)))


@kernel
def _unmix_two(
    pixels: NDArray[np.uint8],
    table: Singles,
    matrix: Singles,
    inverse: Singles,
    depths: NDArray[np.uint16],
) -> None:
    """Outside the cone one free depth is negative, and the other stain alone fits best.

    That stain's projection is then less than its free depth, and otherwise it is not.
    """
    density = np.empty((3, depths.shape[2]), np.float32)
    for row in range(depths.shape[1]):
        _look_up(pixels[row], table, density)
        for stain in range(2):
            mr, mg, mb = matrix[stain, 0], matrix[stain, 1], matrix[stain, 2]
            ir, ig, ib = inverse[stain, 0], inverse[stain, 1], inverse[stain, 2]
            for column in range(depths.shape[2]):
                r, g, b = density[0, column], density[1, column], density[2, column]
                free, alone = ir * r + ig * g + ib * b, mr * r + mg * g + mb * b
                depths[stain, row, column] = _fixed(min(free, alone))


@kernel
def _on_face(
    first: np.float32, second: np.float32, cosine: np.float32
) -> tuple[np.float32, np.float32]:
    """Non-negative depths of two stains, from the projections on them."""
    scale = np.float32(1) / (np.float32(1) - cosine * cosine)
    return (
        max(min((first - cosine * second) * scale, first), _ZERO),
        max(min((second - cosine * first) * scale, second), _ZERO),
    )


@kernel
def _unmix_three(
    pixels: NDArray[np.uint8],
    table: Singles,
    m: Singles,
    inverse: Singles,
    depths: NDArray[np.uint16],
) -> None:
    """Outside the cone the solution is on a face: the one whose third stain would not help."""
    density = np.empty((3, depths.shape[2]), np.float32)
    c01 = m[0, 0] * m[1, 0] + m[0, 1] * m[1, 1] + m[0, 2] * m[1, 2]
    c02 = m[0, 0] * m[2, 0] + m[0, 1] * m[2, 1] + m[0, 2] * m[2, 2]
    c12 = m[1, 0] * m[2, 0] + m[1, 1] * m[2, 1] + m[1, 2] * m[2, 2]
    for row in range(depths.shape[1]):
        _look_up(pixels[row], table, density)
        for column in range(depths.shape[2]):
            r, g, b = density[0, column], density[1, column], density[2, column]
            d0 = inverse[0, 0] * r + inverse[0, 1] * g + inverse[0, 2] * b
            d1 = inverse[1, 0] * r + inverse[1, 1] * g + inverse[1, 2] * b
            d2 = inverse[2, 0] * r + inverse[2, 1] * g + inverse[2, 2] * b
            if min(d0, min(d1, d2)) < _ZERO:
                p0 = m[0, 0] * r + m[0, 1] * g + m[0, 2] * b
                p1 = m[1, 0] * r + m[1, 1] * g + m[1, 2] * b
                p2 = m[2, 0] * r + m[2, 1] * g + m[2, 2] * b
                a0, a1 = _on_face(p0, p1, c01)
                b0, b2 = _on_face(p0, p2, c02)
                e1, e2 = _on_face(p1, p2, c12)
                gain2 = p2 - c02 * a0 - c12 * a1
                gain1 = p1 - c01 * b0 - c12 * b2
                gain0 = p0 - c01 * e1 - c02 * e2
                if gain2 <= min(gain0, gain1):
                    d0, d1, d2 = a0, a1, _ZERO
                elif gain1 <= gain0:
                    d0, d1, d2 = b0, _ZERO, b2
                else:
                    d0, d1, d2 = _ZERO, e1, e2
            depths[0, row, column] = _fixed(d0)
            depths[1, row, column] = _fixed(d1)
            depths[2, row, column] = _fixed(d2)
