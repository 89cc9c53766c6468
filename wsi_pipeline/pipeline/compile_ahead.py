"""A second process for a first run, which compiles the later stages while the run does detection.

Numba compiles one kernel at a time, when it is first called. The two meet in its cache on disk.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
from dask.system import CPU_COUNT
from numba.core import event
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.nuclei.detector import Abilities, Findings, Tile, Traits
from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.stain.model import StainModel


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Start the second process once a kernel is missing from the cache. It ends with the block."""
    with ExitStack() as stack, event.install_listener("numba:compile", _Starter(stack)):
        yield


class _Starter(event.Listener):
    """Starts the second process when Numba begins to compile, which it does under a lock."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._is_due = stack, CPU_COUNT > 1

    def on_start(self, _: event.Event) -> None:
        if not self._is_due:
            return
        self._is_due = False
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="wsi-pipeline-"))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def on_end(self, _: event.Event) -> None:
        pass


class _Squares:
    """A `Scanner` that needs no kernel. It takes a lattice of squares for epithelial nuclei."""

    name, reach_px, alignment_px = "squares", 0, SQUARE_PX
    abilities = Abilities(types=CELL_TYPES)

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> Self:
        return self

    def label(self, tile: Tile) -> NDArray[np.int32]:
        return _lattice(tile.rgb)

    def scan(
        self, rgb: NDArray[np.uint8], window: Box, wanted: object, boxes: Sequence[Box], _: object
    ) -> Iterator[Findings]:
        labels = _lattice(rgb)
        levels = np.zeros((labels.max() + 1, len(CELL_TYPES)), np.uint8)
        traits = Traits(np.ones(len(levels), np.float32), levels, levels)
        return (Findings(window, labels, traits, np.uint8(255) * (labels > 0)) for _ in boxes)

    def describe(self) -> dict[str, Any]:
        return {}


def _lattice(rgb: NDArray[np.uint8]) -> NDArray[np.int32]:
    y, x = np.indices(rgb.shape[:2])
    labels = 1 + y // 16 * rgb.shape[1] + x // 16
    return np.where((y % 16 < 12) & (x % 16 < 12), labels, 0).astype(np.int32)


if __name__ == "__main__":
    from wsi_pipeline.pipeline.rehearsal import rehearse
    from wsi_pipeline.pipeline.settings import Settings

    rehearse(_Squares(), Settings())
