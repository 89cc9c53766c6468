"""stains.ome.zarr: an OME-Zarr 0.5 pyramid of stain depths, with label images.

A shard is one file, and has one writer. The task that owns a level-0 shard also owns the shards
above it in the first ``OWNED_LEVELS`` levels, and each shard of a higher level is written by one
task from the finished level below.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.store.layout import DEPTH_STEP_OD
from wsi_pipeline.store.ome_zarr.ngff import image_attributes, label_attributes
from wsi_pipeline.store.ome_zarr.reduce import halve_by_mean
from wsi_pipeline.store.ome_zarr.shard_codec import ZSTD_LEVEL, decode_chunks, encode_shard

OWNED_LEVELS = 4
CHUNK_PX = 512
UPPER_SHARD_PX = 2048

LABEL_TYPES = {"nuclei": np.uint32, "tissue": np.uint8, "artefacts": np.uint8}


def open_level(folder: Folder, layer: str, level: int) -> zarr.Array:
    """One level of "depths" or of a label image, for reading."""
    store = (LocalStore if folder.is_local else FsspecStore.from_url)(folder.url, read_only=True)
    try:
        return zarr.open_array(store, path=_path(layer, level), mode="r", zarr_format=3)
    except FileNotFoundError as error:
        raise UsageError(f"{folder} has no level {level} of {layer}. Try a lower one.") from error


@dataclass(frozen=True)
class ImageWriter:
    """Writes one slide's store, from any number of tasks."""

    folder: Folder
    grid: Grid
    shard_px: int
    with_pyramid: bool = True

    @property
    def levels(self) -> int:
        """Levels halve until one fits in a chunk."""
        return 1 + self.with_pyramid * ((max(self.grid.shape) - 1) // CHUNK_PX).bit_length()

    def create_depths(self, stains: Sequence[tuple[str, Sequence[float]]]) -> None:
        """Write the metadata of the depths. ``stains`` pairs names with vectors."""
        attributes = image_attributes(self.grid, self.levels, stains, DEPTH_STEP_OD)
        self._create({"": attributes}, {"depths": np.uint8}, (len(stains),))

    def create_labels(self, artefacts: dict[int, str]) -> None:
        """Write the metadata of the label images. ``artefacts`` names the values of that one."""
        grid, levels = self.grid, self.levels
        groups = {
            "labels": {"ome": {"version": "0.5", "labels": list(LABEL_TYPES)}},
            "labels/nuclei": label_attributes("nuclei", grid, levels, {}),
            "labels/tissue": label_attributes("tissue", grid, levels, {1: "tissue"}),
            "labels/artefacts": label_attributes("artefacts", grid, levels, artefacts),
        }
        self._create(groups, LABEL_TYPES, ())

    def _create(
        self,
        groups: Mapping[str, dict[str, Any]],
        layers: Mapping[str, type],
        channels: tuple[int, ...],
    ) -> None:
        # Built in memory and then copied: Zarr's own overwriting would delete the shards.
        files = {
            f"{path}/zarr.json": json.dumps(
                {"zarr_format": 3, "node_type": "group", "attributes": own}
            ).encode()
            for path, own in groups.items()
        }
        for level, (layer, dtype) in product(range(self.levels), layers.items()):
            shape = channels + self.grid.box.coarser(1 << level).shape
            document = _array_document(shape, dtype, *self._division(level, channels))
            files[f"{_path(layer, level)}/zarr.json"] = document
        for name, document in files.items():
            (self.folder / name.lstrip("/")).write_bytes(document)

    def write_shard(self, layer: str, box: Box, pixels: NDArray[Any]) -> None:
        """Write a whole level-0 shard, and the levels above it that its task owns."""
        for level in range(min(OWNED_LEVELS, self.levels)):
            if level:
                box, pixels = box.coarser(2), _halve(layer, pixels)
            self._write(layer, level, box, pixels)

    def read_depths(self, box: Box, stains: int) -> NDArray[np.uint8]:
        """Level 0 as (stains, rows, columns), from the shards that are written so far."""
        depths = np.zeros((stains, *box.shape), np.uint8)
        shard, chunk = self._division(0, (stains,))
        side = chunk[-1]
        for part in box.tiles(self.shard_px):
            corner, pieces = part.aligned(self.shard_px), list(part.tiles(side))
            wanted = list(product(range(stains), pieces))
            places = [(stain, *one.relative_to(corner).coarser(side)[:2]) for stain, one in wanted]
            with suppress(FileNotFoundError), self._file("depths", 0, corner, shard).open() as file:
                blocks = decode_chunks(file, places, shard=shard, chunk=chunk)
                for (stain, piece), block in zip(wanted, blocks, strict=True):
                    if block is not None:
                        own = piece.relative_to(piece.aligned(side))
                        depths[stain, *piece.relative_to(box).slices] = block[0, *own.slices]
        return depths

    def upper_shards(
        self, layers: Iterable[str], level: int, written: Iterable[Box]
    ) -> list[tuple[str, int, Box]]:
        """Layer, level and box of the shards over any of the level-0 boxes ``written``."""
        side = UPPER_SHARD_PX
        boxes = {box.coarser(side << level).finer(side) for box in written}
        return [(layer, level, box) for layer in layers for box in sorted(boxes)]

    def write_upper_shard(self, shard: tuple[str, int, Box]) -> None:
        """Fill one of ``upper_shards`` from the level below."""
        layer, level, box = shard
        below = np.asarray(open_level(self.folder, layer, level - 1)[..., *box.finer(2).slices])
        if below.any():
            self._write(layer, level, box, _halve(layer, below))

    def _division(
        self, level: int, channels: tuple[int, ...]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape of a level's shards, and of their chunks."""
        shard = self.shard_px >> level if level < OWNED_LEVELS else UPPER_SHARD_PX
        chunk = min(CHUNK_PX, shard)
        whole = self.grid.box.coarser(chunk << level).finer(chunk)
        sides = tuple(min(shard, side) for side in whole.shape)
        return channels + sides, (1,) * len(channels) + (chunk, chunk)

    def _write(self, layer: str, level: int, box: Box, pixels: NDArray[Any]) -> None:
        shard, chunk = self._division(level, pixels.shape[:-2])
        with self._file(layer, level, box, shard).create() as file:
            encode_shard(pixels, file, shard=shard, chunk=chunk)

    def _file(self, layer: str, level: int, box: Box, shard: Sequence[int]) -> Folder:
        place = [0] * (len(shard) - 2) + [box.top // shard[-2], box.left // shard[-1]]
        return self.folder / "/".join([_path(layer, level), "c", *map(str, place)])


@lru_cache(maxsize=256)
def _array_document(
    shape: tuple[int, ...], dtype: type, shard: tuple[int, ...], chunk: tuple[int, ...]
) -> bytes:
    documents: dict[str, Any] = {}
    zarr.create_array(
        documents,
        shape=shape,
        dtype=dtype,
        chunks=chunk,
        shards=shard,
        compressors=ZstdCodec(level=ZSTD_LEVEL),
        dimension_names=["c", "y", "x"][-len(shape) :],
    )
    return documents["zarr.json"].to_bytes()


def _path(layer: str, level: int) -> str:
    return str(level) if layer == "depths" else f"labels/{layer}/{level}"


def _halve(layer: str, pixels: NDArray[Any]) -> NDArray[Any]:
    return halve_by_mean(pixels) if layer == "depths" else pixels[::2, ::2].copy()
