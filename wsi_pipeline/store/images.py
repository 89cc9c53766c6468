"""stains.ome.zarr: an OME-Zarr 0.5 pyramid of stain depths, with label images.

A shard is one file, and has one writer. So the task that owns a level-0 shard also owns
the shards above it in the first ``OWNED_LEVELS`` levels, and each shard of a higher level is
written by one task from the finished level below.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from wsi_pipeline.errors import UsageError
from wsi_pipeline.slide.grid import Box, Grid
from wsi_pipeline.store.folder import Folder
from wsi_pipeline.store.layout import DEPTH_STEP_OD
from wsi_pipeline.store.ngff import image_attributes, label_attributes
from wsi_pipeline.store.reduce import halve_by_mean
from wsi_pipeline.store.shard_codec import ZSTD_LEVEL, encode_shard

OWNED_LEVELS = 3
CHUNK_PX = 512
UPPER_SHARD_PX = 2048

LABEL_TYPES = {"nuclei": np.uint32, "tissue": np.uint8, "artefacts": np.uint8}
LAYERS = {"depths": np.uint8, **LABEL_TYPES}


def count_levels(grid: Grid) -> int:
    """Levels halve until one fits in a chunk."""
    return 1 + ((max(grid.shape) - 1) // CHUNK_PX).bit_length()


def _path(layer: str, level: int) -> str:
    return str(level) if layer == "depths" else f"labels/{layer}/{level}"


def create_images(
    folder: Folder,
    grid: Grid,
    stains: Sequence[tuple[str, Sequence[float]]],
    artefacts: dict[int, str],
    *,
    shard_px: int,
) -> None:
    """Write the metadata of an empty store. Shards that are already there are kept.

    ``stains`` pairs names with vectors; ``artefacts`` names the values of that label image.
    """
    levels = count_levels(grid)
    groups = {
        "": image_attributes(grid, levels, stains, DEPTH_STEP_OD),
        "labels": {"ome": {"version": "0.5", "labels": list(LABEL_TYPES)}},
        "labels/nuclei": label_attributes("nuclei", grid, levels, {}),
        "labels/tissue": label_attributes("tissue", grid, levels, {1: "tissue"}),
        "labels/artefacts": label_attributes("artefacts", grid, levels, artefacts),
    }
    # Built in memory and then copied: Zarr's own overwriting would delete the shards.
    documents: dict[str, Any] = {}
    for path, attributes in groups.items():
        zarr.create_group(documents, path=path, attributes=attributes)
    for level in range(levels):
        shape = grid.box.coarser(1 << level).shape
        shard = shard_px >> level if level < OWNED_LEVELS else UPPER_SHARD_PX
        chunk = min(CHUNK_PX, shard)
        shards = tuple(min(shard, -(-side // chunk) * chunk) for side in shape)
        for layer, dtype in LAYERS.items():
            channels = (len(stains),) if layer == "depths" else ()
            zarr.create_array(
                documents,
                name=_path(layer, level),
                shape=channels + shape,
                dtype=dtype,
                chunks=(1,) * len(channels) + (chunk, chunk),
                shards=channels + shards,
                compressors=ZstdCodec(level=ZSTD_LEVEL),
                dimension_names=["c"] * len(channels) + ["y", "x"],
            )
    for name, document in documents.items():
        (folder / name).write_bytes(document.to_bytes())


def open_level(folder: Folder, layer: str, level: int) -> zarr.Array:
    """One level of "depths" or of a label image."""
    store = (LocalStore if folder.is_local else FsspecStore.from_url)(folder.url, read_only=True)
    try:
        return zarr.open_array(store, path=_path(layer, level), mode="r", zarr_format=3)
    except FileNotFoundError as error:
        raise UsageError(f"{folder} has no level {level} of {layer}. Try a lower one.") from error


def _write(folder: Folder, layer: str, level: int, box: Box, pixels: NDArray[Any]) -> None:
    """Store the shard whose corner is that of ``box``."""
    array = open_level(folder, layer, level)
    assert array.shards is not None
    place = (0,) * (array.ndim - 2) + (box.top // array.shards[-2], box.left // array.shards[-1])
    with (folder / array.path / array.metadata.encode_chunk_key(place)).create() as file:
        encode_shard(pixels, file, shard=array.shards, chunk=array.chunks)


def _halve(layer: str, pixels: NDArray[Any]) -> NDArray[Any]:
    return halve_by_mean(pixels) if layer == "depths" else pixels[::2, ::2].copy()


def write_shard(folder: Folder, grid: Grid, layer: str, box: Box, pixels: NDArray[Any]) -> None:
    """Write a whole level-0 shard, and the levels above it that its task owns."""
    for level in range(min(OWNED_LEVELS, count_levels(grid))):
        if level:
            box, pixels = box.coarser(2), _halve(layer, pixels)
        _write(folder, layer, level, box, pixels)


def upper_shards(grid: Grid, level: int, written: Iterable[Box]) -> list[Box]:
    """The shards of an upper level that lie over any of the level-0 boxes ``written``."""
    whole = grid.box.coarser(1 << level)
    return sorted(
        {
            shard.clipped(whole)
            for box in written
            for shard in box.coarser(UPPER_SHARD_PX << level)
            .finer(UPPER_SHARD_PX)
            .tiles(UPPER_SHARD_PX)
        }
    )


def write_upper_shard(folder: Folder, layer: str, level: int, box: Box) -> None:
    """Fill one of ``upper_shards`` from the level below."""
    below = np.asarray(open_level(folder, layer, level - 1)[..., *box.finer(2).slices])
    if below.any():
        _write(folder, layer, level, box, _halve(layer, below))
