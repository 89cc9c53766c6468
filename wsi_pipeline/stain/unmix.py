"""Exact non-negative stain depths of each pixel, and pixels from depths."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.stain.colour import Floats, optical_density, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import Vector

DEPTH_SCALE = 1000
"""Fixed-point depths per unit of base-10 optical density."""
STORED_SCALE = 100
"""Steps per unit of optical density, in the 8-bit depths that are stored and measured."""

Singles = NDArray[np.float32]
_ZERO, _MAX_FIXED = np.float32(0), np.float32(np.iinfo(np.uint16).max)


def unmix_fixed(rgb: NDArray[np.uint8], model: StainModel) -> NDArray[np.uint16]:
    """Depths (stains, rows, columns) of an image (rows, columns, 3), in thousandths of OD.

    They are the non-negative least-squares solution of eq. 3, rounded. Each depends on its own
    pixel alone, and is the same on any processor.
    """
    pixels = read_only_rows(rgb)
    depths = np.empty((len(model.vectors), *rgb.shape[:2]), np.uint16)
    _unmix(pixels, *_tables(model.vectors, model.background), depths)
    return depths


def unmix(rgb: NDArray[np.uint8], model: StainModel) -> Singles:
    """Separate an image into depths (stains, rows, columns), in optical density.

    Args:
        rgb: The image, as uint8 (rows, columns, 3).
        model: Its stains, from `fit_stains` or `stains`.
    """
    return np.divide(unmix_fixed(rgb, model), DEPTH_SCALE, dtype=np.float32)


def solve_depths(density: Floats, vectors: Floats) -> Floats:
    """Non-negative least-squares depths (stains, colours) of densities (3, colours)."""
    depths = np.empty(density.shape, np.float32)
    _solve(np.ascontiguousarray(density, np.float32), _matrices(vectors), depths)
    return depths[: len(vectors)].astype(float)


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
def _tables(vectors: tuple[Vector, ...], background: Vector) -> tuple[Singles, Floats]:
    """Fixed-point density by channel and value, and the solver's matrices.

    Rounding hides the last bits, in which one machine's logarithm may differ from another's.
    """
    density = optical_density(np.arange(256)[:, None], background).T * DEPTH_SCALE
    return np.ascontiguousarray(density.round(3), np.float32), _matrices(vectors)


def _matrices(vectors: ArrayLike) -> Floats:
    """The unit stain vectors and the rows of their pseudo-inverse, as (2, stains, 3)."""
    matrix = unit(vectors)
    return np.array([matrix, np.linalg.pinv(matrix.T, rcond=1e-6).round(7)])


@kernel
def _unmix(
    pixels: NDArray[np.uint8], table: Singles, stains: Floats, depths: NDArray[np.uint16]
) -> None:
    density = np.empty((3, depths.shape[2]), np.float32)
    solved = np.empty((3, depths.shape[2]), np.float32)
    for row in range(depths.shape[1]):
        for column in range(depths.shape[2]):
            density[0, column] = table[0, pixels[row, 3 * column]]
            density[1, column] = table[1, pixels[row, 3 * column + 1]]
            density[2, column] = table[2, pixels[row, 3 * column + 2]]
        _solve(density, stains, solved)
        for stain in range(depths.shape[0]):
            for column in range(depths.shape[2]):
                depth = min(solved[stain, column], _MAX_FIXED)
                depths[stain, row, column] = np.int32(depth + np.float32(0.5))


@kernel
def _solve(density: Singles, stains: Floats, depths: Singles) -> None:
    if stains.shape[1] == 2:
        _solve_two(density, stains[0], stains[1], depths)
    else:
        _solve_three(density, stains[0], stains[1], depths)


@subkernel
def _solve_two(density: Singles, m: Floats, inverse: Floats, depths: Singles) -> None:
    """Outside the cone one free depth is negative, and the other stain alone fits best.

    That stain's projection is then less than its free depth, and otherwise it is not.
    """
    for stain in range(2):
        mr, mg, mb = np.float32(m[stain, 0]), np.float32(m[stain, 1]), np.float32(m[stain, 2])
        row = inverse[stain]
        ir, ig, ib = np.float32(row[0]), np.float32(row[1]), np.float32(row[2])
        for column in range(density.shape[1]):
            r, g, b = density[0, column], density[1, column], density[2, column]
            free, alone = ir * r + ig * g + ib * b, mr * r + mg * g + mb * b
            depths[stain, column] = max(min(free, alone), _ZERO)


@subkernel
def _on_face(first: float, second: float, cosine: float) -> tuple[float, float]:
    """Non-negative depths of two stains, from the projections on them."""
    scale = 1 / (1 - cosine * cosine)
    return (
        max(min((first - cosine * second) * scale, first), 0.0),
        max(min((second - cosine * first) * scale, second), 0.0),
    )


@subkernel
def _solve_three(density: Singles, m: Floats, inverse: Floats, depths: Singles) -> None:
    """Outside the cone the solution is on a face: the one whose third stain would not help.

    This takes double precision, since three real stains lie nearly in one plane.
    """
    c01 = m[0, 0] * m[1, 0] + m[0, 1] * m[1, 1] + m[0, 2] * m[1, 2]
    c02 = m[0, 0] * m[2, 0] + m[0, 1] * m[2, 1] + m[0, 2] * m[2, 2]
    c12 = m[1, 0] * m[2, 0] + m[1, 1] * m[2, 1] + m[1, 2] * m[2, 2]
    for column in range(density.shape[1]):
        r, g, b = density[0, column], density[1, column], density[2, column]
        d0 = inverse[0, 0] * r + inverse[0, 1] * g + inverse[0, 2] * b
        d1 = inverse[1, 0] * r + inverse[1, 1] * g + inverse[1, 2] * b
        d2 = inverse[2, 0] * r + inverse[2, 1] * g + inverse[2, 2] * b
        if min(d0, min(d1, d2)) < 0.0:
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
                d0, d1, d2 = a0, a1, 0.0
            elif gain1 <= gain0:
                d0, d1, d2 = b0, 0.0, b2
            else:
                d0, d1, d2 = 0.0, e1, e2
        depths[0, column] = d0
        depths[1, column] = d1
        depths[2, column] = d2
