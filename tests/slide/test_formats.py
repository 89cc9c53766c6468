import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import wsi_pipeline
from tests.slide.slide_files import spoil, texture, view_of, whole, write_tiff
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

RGB = texture()
DEEP = RGB.astype(np.uint16)
PLANES = np.moveaxis(RGB, 2, 0)
STRIPS = {"tile": None}

LOSSLESS = {
    "tiles": (RGB, {"compression": "zlib", "predictor": True}),
    "raw tiles that OpenSlide fails on": (RGB, {"tile": (240, 240)}),
    "big-endian": (RGB, {"byteorder": ">", "compression": "lzw"}),
    "bigtiff": (RGB, {"bigtiff": True, "compression": "zstd"}),
    "webp": (RGB, {"compression": "webp", "compressionargs": {"lossless": True}}),
    "jpeg 2000": (RGB, {"compression": "jpeg2000"}),
    "tiled planes": (PLANES, {"planarconfig": "separate", "compression": "zlib"}),
    "one raw strip": (RGB, STRIPS),
    "raw planes": (PLANES, {**STRIPS, "planarconfig": "separate"}),
    "one packed strip": (RGB, {**STRIPS, "rowsperstrip": 10**6, "compression": "lzw"}),
    "strips of a row": (RGB, {**STRIPS, "rowsperstrip": 1, "compression": "packbits"}),
    "planes in strips": (
        PLANES,
        {**STRIPS, "planarconfig": "separate", "rowsperstrip": 7, "compression": "zlib"},
    ),
    "16 bits": (DEEP * 257, {"compression": "zlib"}),
    "16 bits, shifted": (DEEP << 8, {**STRIPS, "byteorder": ">"}),
    "12 bits in 16": (DEEP << 4, {}),
    "8 bits in 16": (DEEP, {}),
    "a spare sample": (np.dstack([RGB, RGB[..., 0] // 9]), {"extrasamples": ["unspecified"]}),
    "turned by a tag": (RGB, {"extratags": [(274, "H", 1, 3)]}),
}


@pytest.mark.parametrize("layout", LOSSLESS)
def test_every_layout_of_a_tiff_gives_its_pixels(tmp_path, layout):
    pixels, options = LOSSLESS[layout]
    path = write_tiff(tmp_path / "a.tif", pixels, **options)
    np.testing.assert_array_equal(whole(path), RGB)
    slide = open_slide(path)
    assert slide.pixel_um == (0.5, 0.5)
    assert bool(slide.info.warnings) == layout.endswith("in 16")


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "png-by-content.svs"])
def test_plain_images_give_their_pixels_and_no_pixel_size(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name, "bmp" if "bmp" in name else "png", dpi=(50800,) * 2)
    np.testing.assert_array_equal(whole(tmp_path / name), RGB)
    assert open_slide(tmp_path / name).pixel_um is None


def test_16_bit_png_gives_its_pixels(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP * 257))
    np.testing.assert_array_equal(whole(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 1), (2, 2)])
def test_the_fast_path_gives_openslides_very_pixels(tmp_path, subsampling):
    path = write_tiff(tmp_path / "a.tif", RGB, compression="jpeg", subsampling=subsampling)
    with openslide.OpenSlide(path) as oracle:
        expected = np.asarray(oracle.read_region((0, 0), 0, oracle.dimensions))[..., :3]
    assert open_slide(path).source.is_fast
    np.testing.assert_array_equal(whole(path), expected)


def write_jpeg_called_rgb(path, **options):
    """YCbCr tiles with a JFIF header, in a file that calls them RGB."""
    write_tiff(path, RGB, compression="jpeg", subsampling=(1, 1), **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(2)
    return path


def test_the_fast_path_stands_down_where_openslide_differs(tmp_path):
    path = write_jpeg_called_rgb(tmp_path / "a.svs", description="Aperio x\n|MPP = 0.5")
    assert not open_slide(path).source.is_fast
    np.testing.assert_array_equal(whole(path), whole(path, fast_decode=False))


def test_jpeg_tiles_that_a_plain_tiff_mislabels_have_their_true_colours(tmp_path):
    assert np.abs(whole(write_jpeg_called_rgb(tmp_path / "a.tif")) - DEEP.astype(int)).mean() < 6


def test_jpeg_strips_are_read_and_a_spoilt_one_is_damage(tmp_path):
    path = write_tiff(tmp_path / "a.tif", RGB, tile=None, rowsperstrip=32, compression="jpeg")
    np.testing.assert_array_equal(whole(path), tifffile.imread(path))
    spoil(path, 2)
    view = view_of(path)
    assert np.flatnonzero(view.read(view.grid.box).damaged.any(axis=1)).tolist() == [4, 5]


def write_ome(path, rgb, **sizes):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(np.zeros((40, 90, 3), np.uint8), metadata={"Name": "label of Jane Roe"})
        options = {"tile": (64, 64), "compression": "zlib", "photometric": "rgb"}
        tiff.write(rgb, subifds=1, metadata={"Name": "Jane Roe", **sizes}, **options)
        tiff.write(rgb[::4, ::4], subfiletype=1, **options)
    return path


def test_ome_tiff_has_its_pyramid_and_pixel_size_and_never_its_label(tmp_path):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    slide = open_slide(write_ome(tmp_path / "a.ome.tif", RGB, **sizes))
    assert slide.pixel_um == (0.5, 0.25) and slide.info.pixel_um_source == "OME-XML"
    assert [level.shape for level in slide.source.levels] == [(300, 420), (75, 105)]
    assert "Roe" not in slide.info.model_dump_json()
    np.testing.assert_array_equal(whole(slide.path), RGB)


def test_one_tissue_in_four_formats_gives_the_same_nuclei(tmp_path):
    rgb = render_image(Specimen(shape=(640, 700), mpp=0.25, tissue_share=0.6)).rgb
    folder = tmp_path / "slides"
    folder.mkdir()
    write_tiff(folder / "tiled.tif", rgb, mpp=0.25, compression="zlib")
    write_tiff(folder / "deep.tif", rgb * np.uint16(257), mpp=0.25, tile=None)
    write_ome(folder / "ome.ome.tif", rgb, PhysicalSizeX=0.25, PhysicalSizeY=0.25)
    Image.fromarray(rgb).save(folder / "plain.png")
    results = wsi_pipeline.run(folder, tmp_path / "results", mpp=0.25, summarize=False)
    first, *others = (results[name].nuclei() for name in ("tiled", "deep", "ome", "plain"))
    assert len(first) > 20
    assert all(first.equals(other) for other in others)


GREY = {"photometric": "minisblack"}
REFUSED = {
    "a grey image": (RGB[..., 0], GREY),
    "3 separate grey channels": (PLANES, GREY),
    "5 grey channels": (np.zeros((5, 64, 64), np.uint16), {**GREY, "ome": True, "metadata": {}}),
    "2 images of one size": (np.stack([RGB, RGB]), {}),
    "not unsigned": (RGB.astype(np.float32), {}),
    "not stored as RGB": (np.dstack([RGB, RGB[..., 0]]), {"photometric": "separated"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_one_rgb_image_is_refused_as_such(tmp_path, cause):
    pixels, options = REFUSED[cause]
    with pytest.raises(SlideError, match=cause):
        open_slide(write_tiff(tmp_path / "a.tif", pixels, **options))


def test_grey_png_is_refused(tmp_path):
    Image.fromarray(RGB[..., 0]).save(tmp_path / "a.png")
    with pytest.raises(SlideError, match="grey"):
        open_slide(tmp_path / "a.png")


def overwrite_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
    return path


def test_an_unknown_codec_is_refused_at_once(tmp_path):
    with pytest.raises(SlideError, match="cannot be decoded"):
        open_slide(overwrite_tags(write_tiff(tmp_path / "a.tif", RGB), Compression=60_000))


def huge_png(path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    Image.fromarray(RGB).save(path, "png")
    data = path.read_bytes()
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    return path


def huge_tiff(path):
    return overwrite_tags(write_tiff(path, RGB), ImageWidth=2_000_000, ImageLength=2_000_000)


def huge_strip(path):
    write_tiff(path, RGB, tile=None, rowsperstrip=300, compression="zlib")
    return overwrite_tags(path, ImageWidth=60_000, ImageLength=60_000, RowsPerStrip=60_000)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [huge_png, huge_tiff, huge_strip])
def test_images_past_the_limits_are_refused_before_memory_is_taken(tmp_path, write):
    path = write(tmp_path / "a")

    def refused():
        with pytest.raises(SlideError, match="past the limit"):
            open_slide(path)

    assert peak_bytes(refused) < 20e6


@pytest.mark.parametrize("options", [{"tile": (256, 256), "compression": "zlib"}, STRIPS])
def test_memory_is_bounded_without_a_pyramid(tmp_path, options):
    rgb = np.broadcast_to(np.uint8(200), (5000, 5000, 3))
    view = view_of(write_tiff(tmp_path / "a.tif", rgb, **options))
    view.overview(Box(0, 0, 1, 1))  # Loads the compiled code.
    assert peak_bytes(lambda: view.overview(view.grid.squares)) < rgb.size / 10
