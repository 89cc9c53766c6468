"""Sliding windows over small maps. Shifted slices are several times as fast as SciPy's filters."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value", bound=np.generic)
Mask = NDArray[np.bool_]


def over_window(
    combine: np.ufunc, values: NDArray[Value], size: int, *, mirrored: bool = False
) -> NDArray[Value]:
    """``combine`` (minimum, maximum, add) over squares of ``size`` in the last two axes.

    Windows are cut short at the border. One of even size reaches further down and right, or, if
    ``mirrored``, further up and left.
    """
    after, before = size // 2, (size - 1) // 2
    if mirrored:
        before, after = after, before
    for _ in range(2):
        out = values.copy(order="K")
        for shift in range(1, after + 1):
            combine(out[..., :-shift], values[..., shift:], out=out[..., :-shift])
        for shift in range(1, before + 1):
            combine(out[..., shift:], values[..., :-shift], out=out[..., shift:])
        values = out.swapaxes(-1, -2)
    return values


def grow(mask: Mask, margin: int) -> Mask:
    """The mask and all within ``margin`` rows and columns of it."""
    return over_window(np.logical_or, mask, 2 * margin + 1) if mask.any() else mask


def cover(centres: Mask, size: int) -> Mask:
    """The mask of all that the windows at ``centres`` cover."""
    return over_window(np.logical_or, centres, size, mirrored=True) if centres.any() else centres


def spread(seeds: Mask, through: Mask, steps: int) -> Mask:
    """The seeds and what can be reached from them in ``steps`` steps through ``through``."""
    for _ in range(steps if seeds.any() else 0):
        seeds = seeds | (grow(seeds, 1) & through)
    return seeds


def window_mean(values: NDArray[np.int16], size: int) -> NDArray[np.int32]:
    """The mean over squares of ``size``, rounded down."""
    count = over_window(np.add, np.ones(values.shape[-2:], np.int32), size)
    return over_window(np.add, values.astype(np.int32), size) // count
