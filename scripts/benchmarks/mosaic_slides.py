"""Large JPEG slides of real tissue for the benchmarks, pieced together from MoNuSeg's fields."""

import csv
import itertools
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from shared_data import DATA

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid

FIELDS = DATA / "nuclei" / "monuseg_train"
BLOCK_PX = 2048
GLASS = (243, 243, 243)
SIDE_PX, TILE_PX = 14336, 256
"""Of the square slides without a pyramid: 206 Mpx, all tissue."""


class Mosaic(NamedTuple):
    """Round sections of tissue on glass, in squares of ``BLOCK_PX``."""

    squares: int
    shape: tuple[int, int]
    mpp: float = 0.25
    sections: int = 1

    @property
    def tissue_px(self) -> int:
        return self.squares * BLOCK_PX**2

    def tissue(self) -> list[Box]:
        """The squares nearest to the centres of the sections, row by row."""
        boxes = [b for b in Box.of_shape(self.shape).tiles(BLOCK_PX) if b.area == BLOCK_PX**2]
        middles = np.array(boxes)[:, None, :2] + BLOCK_PX / 2
        across = (np.arange(self.sections) + 0.5) / self.sections * self.shape[1]
        centres = np.stack([np.full(self.sections, self.shape[0] / 2), across], axis=1)
        distances = np.linalg.norm(middles - centres, axis=2).min(axis=1)
        return sorted(boxes[i] for i in np.argsort(distances, kind="stable")[: self.squares])

    def build(self, folder: Path) -> Path:
        """The slide's file, which is written unless it is there already."""
        name = f"{self.shape[1]}x{self.shape[0]}-{self.squares}-{self.sections}-{self.mpp}"
        path = folder / f"{name.replace('.', '_')}.tiff"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".partial")
            options = {"pixel_um": (self.mpp, self.mpp), "jpeg_quality": 80, "fill": GLASS}
            write_pyramid(unfinished, self._blocks(), shape=self.shape, **options)
            unfinished.replace(path)
        return path

    def _blocks(self) -> Iterator[tuple[Box, NDArray[np.uint8]]]:
        fields, rng = _fields(round(self.mpp / 0.25)), np.random.default_rng(0)
        for box in self.tissue():
            field = np.rot90(fields[rng.integers(len(fields))], rng.integers(4))
            padding = (0, BLOCK_PX - len(field))
            yield box, np.pad(field, (padding, padding, (0, 0)), mode="symmetric")


def repeated(path: Path, picture: Path, *, mpp: float, jpeg2000: bool = False) -> Path:
    """An SVS file without a pyramid, that shows one picture mirrored over and over."""
    if not path.exists():
        rgb = np.asarray(Image.open(picture).convert("RGB"))[:768, :768]
        rgb = np.pad(rgb, ((0, 768), (0, 768), (0, 0)), mode="symmetric")
        encode = partial(imagecodecs.jpeg8_encode, level=80)
        if jpeg2000:
            encode = partial(imagecodecs.jpeg2k_encode, level=38, codecformat="j2k")
        tiles = [encode(rgb[box.slices].copy()) for box in Box.of_shape(rgb.shape).tiles(TILE_PX)]
        places = itertools.product(range(SIDE_PX // TILE_PX), repeat=2)
        tifffile.imwrite(
            path,
            (tiles[row % 6 * 6 + column % 6] for row, column in places),
            shape=(SIDE_PX, SIDE_PX, 3),
            dtype=np.uint8,
            tile=(TILE_PX, TILE_PX),
            compression=33005 if jpeg2000 else "jpeg",
            description=f"Aperio Image Library\n|MPP = {mpp}",
            metadata=None,
        )
    return path


@cache
def _fields(reduction: int) -> list[NDArray[np.uint8]]:
    with (FIELDS / "index.csv").open() as index:
        names = [row["name"] for row in csv.DictReader(index) if float(row["mpp"]) == 0.25]
    images = (Image.open(FIELDS / f"{name}.png").convert("RGB") for name in names)
    return [np.asarray(image.reduce(reduction)) for image in images]
