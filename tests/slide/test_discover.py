import shutil

import numpy as np
import pydicom
import pytest

from tests.slide.slide_files import texture, whole
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slide.discover import find_slides, fingerprint, slide_id_of
from wsi_pipeline.slide.slide import open_slide


def touch(folder, *names, text="x"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def found(folder):
    return [path.relative_to(folder).as_posix() for path in find_slides(folder)]


def write_dicom(path, rgb, series, reduction=1):
    """One level of a whole-slide series, as a single uncompressed frame."""
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.VLWholeSlideMicroscopyImageStorage
    data.SeriesInstanceUID, data.PatientName = f"1.2.{series}", "Roe^Jane"
    data.set_pixel_data(np.ascontiguousarray(rgb[::reduction, ::reduction]), "RGB", 8)
    data.SOPInstanceUID = f"1.2.{series}.{reduction}"
    data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE" if reduction == 1 else "RESAMPLED"]
    data.ImageType[0] = "ORIGINAL" if reduction == 1 else "DERIVED"
    data.NumberOfFrames, data.DimensionOrganizationType = 1, "TILED_FULL"
    data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = data.Rows, data.Columns
    measures, group = pydicom.Dataset(), pydicom.Dataset()
    measures.PixelSpacing = [0.0005 * reduction, 0.00025 * reduction]
    group.PixelMeasuresSequence, data.SharedFunctionalGroupsSequence = [measures], [group]
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize(
    ("name", "slide_id"),
    [("A.1.svs", "A.1"), ("b/c.OME.TIFF", "c"), ("TCGA-X.0a1b.svs", "TCGA-X.0a1b"), ("1.2", "1.2")],
)
def test_an_id_is_the_name_without_its_format(name, slide_id):
    assert slide_id_of(name) == slide_id


def test_a_folder_yields_each_slide_once_and_nothing_else(tmp_path):
    touch(tmp_path, "a.SVS", "deep/er/b.ome.tif", "m.mrxs", "v-0.jpg", "v-macro.jpg", "v-own.jpg")
    touch(tmp_path, "notes.txt", "README", "._a.svs", ".cache/c.svs", "m/Slidedat.ini", "m/x.jpg")
    touch(tmp_path, "out/a/summary.json", "out/a/thumbnail.jpg", "out/x.zarr/0.png")
    touch(
        tmp_path, "v.vms", text="[Virtual]\r\nImageFile(0,0)=v-0.jpg\r\nMacroImage=v-macro.jpg\r\n"
    )
    touch(tmp_path, "deep/summary.json")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert found(tmp_path) == ["a.SVS", "deep/er/b.ome.tif", "m.mrxs", "v-own.jpg", "v.vms"]


def test_a_dicom_series_is_one_slide_also_beside_another(tmp_path):
    rgb = texture(128, 128)
    write_dicom(tmp_path / "both" / "a-low.dcm", rgb, series=1, reduction=4)
    write_dicom(tmp_path / "both" / "b-full.dcm", rgb, series=1)
    write_dicom(tmp_path / "both" / "IM0001", 255 - rgb, series=2)
    write_dicom(tmp_path / "one" / "x.dcm", rgb, series=3)
    assert found(tmp_path) == ["both/IM0001", "both/b-full.dcm", "one/x.dcm"]

    low = tmp_path / "both" / "a-low.dcm"
    for path in (low, tmp_path / "one"):
        np.testing.assert_array_equal(whole(path), rgb)
    slide = open_slide(low)
    assert slide.pixel_um == (0.5, 0.25) and "Roe" not in slide.info.model_dump_json()
    with pytest.raises(SlideError, match="a folder, not a slide"):
        open_slide(tmp_path / "both")
    before = fingerprint(low)
    write_dicom(tmp_path / "both" / "b-full.dcm", rgb[::-1], series=1)
    assert fingerprint(low) != before


def test_the_fingerprint_follows_content_not_names(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, 20_000_000, np.uint8)
    data.tofile(tmp_path / "a.svs")
    before = fingerprint(tmp_path / "a.svs")
    assert fingerprint(shutil.copy(tmp_path / "a.svs", tmp_path / "b.svs")) == before
    data[9_000_000:9_200_000] = 0
    data.tofile(tmp_path / "a.svs")
    assert fingerprint(tmp_path / "a.svs") != before


def test_the_fingerprint_covers_a_mirax_folder(tmp_path):
    touch(tmp_path, "m.mrxs", "m/Slidedat.ini", "m/Data0001.dat")
    before = fingerprint(tmp_path / "m.mrxs")
    touch(tmp_path, "m/Data0001.dat", text="y")
    assert fingerprint(tmp_path / "m.mrxs") != before
