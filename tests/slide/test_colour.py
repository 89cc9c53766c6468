import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.slide.slide_files import texture, whole, write_tiff
from wsi_pipeline.slide.colour import choose_colours, convert
from wsi_pipeline.slide.slide import open_slide

RGB = texture()
SRGB, ADOBE = imagecodecs.cms_profile("srgb"), imagecodecs.cms_profile("adobergb")
SCANNER = ADOBE[:12] + b"scnr" + ADOBE[16:]


def littlecms(rgb, source, target):
    profiles = (ImageCms.ImageCmsProfile(io.BytesIO(one)) for one in (source, target))
    return np.array(ImageCms.profileToProfile(Image.fromarray(rgb), *profiles, renderingIntent=1))


@pytest.mark.parametrize("name", ["openslide.tif", "strips.tif", "plain.png"])
def test_an_image_saved_in_another_colour_space_reads_as_the_original(tmp_path, name):
    saved, path = littlecms(RGB, SRGB, ADOBE), tmp_path / name
    if name.endswith("png"):
        Image.fromarray(saved).save(path, icc_profile=ADOBE)
    else:
        write_tiff(path, saved, iccprofile=ADOBE, tile=None if "strips" in name else (64, 64))
    assert open_slide(path).info.icc == "converted to sRGB"
    assert (
        np.abs(whole(path) - RGB.astype(int)).mean()
        < 0.6
        < 5
        < np.abs(saved - RGB.astype(int)).mean()
    )
    np.testing.assert_array_equal(whole(path, icc="none"), saved)


@pytest.mark.parametrize(
    ("profile", "choice"),
    [(None, "none"), (SRGB, "already sRGB"), (SCANNER, "not applied"), (b"x" * 200, "unusable")],
    ids=["none", "srgb", "scanner", "broken"],
)
def test_other_profiles_leave_the_pixels_as_stored_and_are_recorded(tmp_path, profile, choice):
    path = write_tiff(tmp_path / "a.tif", RGB, iccprofile=profile)
    info = open_slide(path).info
    assert info.icc == choice and bool(info.warnings) == (choice == "unusable")
    np.testing.assert_array_equal(whole(path), RGB)


def test_in_dicom_a_colour_space_is_converted_although_it_is_marked_as_a_scanners():
    assert choose_colours(SCANNER, "colour-spaces", is_dicom=True)[0] == "converted to sRGB"


def test_the_table_follows_little_cms_over_the_whole_cube():
    rgb = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    rgb[0, 0], rgb[0, 1] = 0, 255
    expected = littlecms(rgb, ADOBE, SRGB).astype(int)
    convert(rgb, choose_colours(SCANNER, "all")[1])
    error = np.abs(rgb - expected)
    assert error.mean() < 0.3 and np.percentile(error, 99) <= 1 and not error[0, :2].any()
