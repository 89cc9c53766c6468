import numpy as np
import openslide
import pytest
import tifffile
from skimage.transform import downscale_local_mean

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_channel_pyramid, write_pyramid


def read_level(slide, level):
    return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))[..., :3]


def test_blocks_in_any_order_with_gaps_give_every_level(tmp_path):
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (400, 720, 3), np.uint8)
    boxes = list(Box.of_shape(image.shape).tiles(128))
    random.shuffle(boxes)
    for gap in boxes[:5]:
        image[gap.slices] = (9, 8, 7)
    write_pyramid(
        tmp_path / "a.tiff",
        ((box, image[box.slices]) for box in boxes[5:]),
        shape=(400, 720),
        pixel_um=(0.25, 0.3),
        jpeg_quality=None,
        fill=(9, 8, 7),
        tile_px=64,
    )
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert slide.level_downsamples == (1, 4, 16)
        assert float(slide.properties["openslide.mpp-y"]) == pytest.approx(0.25)
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.3)
        for level in range(3):
            expected = downscale_local_mean(image, (4**level, 4**level, 1))
            assert np.abs(read_level(slide, level) - expected).max() <= level / 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.tiff"]


def test_jpeg_keeps_colours_up_to_the_edge(tmp_path):
    image = np.full((515, 601, 3), (200, 60, 120), np.uint8)
    blocks = [(Box.of_shape(image.shape), image)]
    write_pyramid(tmp_path / "a.tiff", blocks, shape=(515, 601), pixel_um=None)
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert "openslide.mpp-x" not in slide.properties
        for level in range(2):
            assert np.abs(read_level(slide, level) - np.array([200, 60, 120])).max() <= 2


def test_channels_keep_their_values_names_and_pixel_size(tmp_path):
    image = np.random.default_rng(0).random((300, 600, 2), np.float32)
    write_channel_pyramid(
        tmp_path / "a.ome.tiff",
        [(Box.of_shape(image.shape), image)],
        shape=(300, 600),
        pixel_um=(0.5, 0.46),
        names=["hematoxylin", "eosin"],
        colours=[(0, 0, 255), (255, 0, 0)],
    )
    with tifffile.TiffFile(tmp_path / "a.ome.tiff") as tiff:
        full, reduced = (np.moveaxis(level.asarray(), 0, -1) for level in tiff.series[0].levels)
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert np.array_equal(full, image)
    assert np.abs(reduced - downscale_local_mean(image, (4, 4, 1))).max() < 1e-6
    assert (pixels["PhysicalSizeY"], pixels["PhysicalSizeX"]) == (0.5, 0.46)
    assert [channel["Name"] for channel in pixels["Channel"]] == ["hematoxylin", "eosin"]


def test_a_block_that_splits_a_tile_is_refused(tmp_path):
    blocks = [(Box(0, 0, 100, 100), np.zeros((100, 100, 3), np.uint8))]
    with pytest.raises(ValueError, match="whole 256 px tiles"):
        write_pyramid(tmp_path / "a.tiff", blocks, shape=(300, 300), pixel_um=None)
