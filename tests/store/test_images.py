import numpy as np
import pytest

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.store.ome_zarr import images


@pytest.mark.parametrize("shape", [(3, 5), (1025, 1539), (70, 34_000)])
def test_zarr_reads_back_the_shards_that_we_encode(tmp_path, shape):
    folder, grid = Folder(tmp_path), Grid(shape=shape, step=(1, 1), pixel_um=(0.5, 0.5))
    rng = np.random.default_rng(0)
    layers = {
        "depths": rng.integers(0, 256, (3, *shape), np.uint8),
        "nuclei": rng.integers(0, 2**32, shape, np.uint32),
    }
    layers["depths"][1, :512] = layers["nuclei"][:, 512:1024] = 0
    writer = images.ImageWriter(folder, grid, 1024)
    writer.create_depths([(name, (1, 0, 0)) for name in "abc"])
    writer.create_labels({})
    for layer, pixels in layers.items():
        for shard in grid.box.tiles(1024):
            writer.write_shard(layer, shard, pixels[..., *shard.slices])
        assert np.array_equal(images.open_level(folder, layer, 0)[...], pixels)
    box = grid.box.grown(-1)
    assert np.array_equal(writer.read_depths(box, 3), layers["depths"][:, *box.slices])
    for level in range(images.OWNED_LEVELS, writer.levels):
        for shard in writer.upper_shards(layers, level, grid.box.tiles(1024)):
            writer.write_upper_shard(shard)
    for level in range(1, writer.levels):
        picked = layers["nuclei"][:: 2**level, :: 2**level]
        assert np.array_equal(images.open_level(folder, "nuclei", level)[...], picked)
