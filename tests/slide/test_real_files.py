"""What becomes of every file in ../shared/data/slides and regions, whole and spoilt."""

import csv
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import openslide
import pytest

from tests.slide.slide_files import view_of, whole
from wsi_pipeline.cli.main import main
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.regions.files import read_regions
from wsi_pipeline.slide.discover import find_slides, slide_id_of
from wsi_pipeline.slide.slide import Slide, open_slide

NO_SIZE = ("failed", "no pixel size.*--mpp")
OUTCOMES = {
    "CMU-1-Small-Region": ("ok", ""),
    "OS-1-detail": ("ok", ""),
    "luna-1065626": ("ok", ""),
    "small": ("no_tissue", ""),
    "sm_image": ("no_tissue", ""),
    "CMU-0-small": ("failed", "3.195 µm a pixel it is too coarse"),
    "multi_frame_jpeg_camelyon_challenge_image": ("failed", "28.97 µm a pixel it is too coarse"),
    "boxes": ("failed", "352.78 µm, is not a microscope's.*--mpp"),
    "Mirax2-Fluorescence-2": ("failed", "fluorescence"),
    "test3-DAPI-2-(387)": ("failed", "fluorescence"),
    "tcga-cr-7395-01a-01-ts1": NO_SIZE,
    "high-nuclei-score-red-pen-level1": NO_SIZE,
    "tcga-green-pen": NO_SIZE,
    "tcga-red-pen": NO_SIZE,
    "wsi-blue-pen": NO_SIZE,
}
MIRAX = "Mirax2-Fluorescence-2"


@pytest.fixture(scope="module")
def slides(shared_data):
    return {slide_id_of(path): path for path in find_slides(shared_data / "slides")}


def run(folder, results, *options):
    assert main(["run", str(folder), "-o", str(results), *options]) == 1
    with (results / "slides.csv").open(encoding="utf-8-sig") as table:
        return {row["slide_id"]: row for row in csv.DictReader(table)}


def test_each_slide_gives_a_result_or_its_cause_and_nothing_private(
    shared_data, slides, tmp_path, capfd
):
    rows = run(shared_data / "slides", tmp_path)

    assert rows.keys() == OUTCOMES.keys()
    for slide_id, (status, cause) in OUTCOMES.items():
        assert rows[slide_id]["run_status"] == status, rows[slide_id]["reason"]
        assert re.search(cause, rows[slide_id]["reason"])
        assert (int(rows[slide_id]["nuclei"] or 0) > 200) == (status == "ok")

    said = "".join(capfd.readouterr()).encode()
    written = said + b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    private = {
        "CMU-1-Small-Region": ["aperio.User", "aperio.Date", "aperio.ScanScope ID"],
        "sm_image": ["dicom.PatientName", "dicom.PatientID", "dicom.SeriesInstanceUID"],
    }
    for slide_id, keys in private.items():
        properties = openslide.OpenSlide(slides[slide_id]).properties
        # Within quotes, tags or spaces: a short id turns up by chance in pictures and numbers.
        for key in keys:
            value = properties[key].encode()
            pattern = re.escape(value) if len(value) > 7 else rb"[\"'> ,]%b[\"'< ,]" % value
            assert not re.search(pattern, written), key


def test_truncated_and_empty_copies_are_refused_or_reported(slides, tmp_path):
    folder = tmp_path / "copies"
    folder.mkdir()
    for path in slides.values():
        data = path.read_bytes()
        for name, size in (("empty", 0), ("stub", 40), ("half", len(data) // 2)):
            (folder / f"{name}-{path.name}").write_bytes(data[:size])

    rows = run(folder, tmp_path / "results", "--mpp", "0.5", "--set", "slide.force_mpp=true")

    assert len(rows) == 3 * len(slides)
    for slide_id in ("boxes", "luna-1065626"):  # These have lost only their pyramid.
        row = rows.pop(f"half-{slide_id}")
        assert row["run_status"] != "failed" and "cut short" in row["warnings"]
    np.testing.assert_array_equal(whole(folder / "half-boxes.tiff"), whole(slides["boxes"]))
    for slide_id, row in rows.items():
        cause = "cut short|cannot open|cannot be decoded|Slidedat|not a slide|damaged"
        assert row["run_status"] == "failed", slide_id
        assert re.search("empty" if slide_id.startswith("empty") else cause, row["reason"])


@pytest.mark.parametrize("suffix", [".svs", ".png", ".ndpi", ""])
def test_renamed_copies_are_read_by_their_content(slides, tmp_path, suffix):
    for slide_id, path in slides.items():
        (tmp_path / slide_id).mkdir()
        copy = shutil.copy(path, tmp_path / slide_id / f"é (1){suffix}")
        if slide_id == MIRAX:  # Without its folder and suffix, it is its own small preview.
            assert open_slide(copy).pixel_um is None
            continue
        original, renamed = open_slide(path), open_slide(copy)
        assert renamed.info == original.info and not original.info.warnings
        np.testing.assert_array_equal(*(s.read((0, 0, 99, 99)) for s in (original, renamed)))


@pytest.mark.parametrize(
    ("slide_id", "is_fast"),
    [("CMU-1-Small-Region", True), ("CMU-0-small", True), ("tcga-cr-7395-01a-01-ts1", True)]
    + [(name, False) for name in ("luna-1065626", "test3-DAPI-2-(387)", "sm_image")],
)
def test_the_pixels_are_openslides(slides, slide_id, is_fast):
    slide = open_slide(slides[slide_id])
    rows, columns = slide.shape
    box = Box(rows // 3, columns // 2, rows // 3 + 700, columns).clipped(Box.of_shape(slide.shape))
    box = box._replace(right=min(box.right, box.left + 1200))
    expected = openslide.OpenSlide(slide.path).read_region((box.left, box.top), 0, box.shape[::-1])
    np.testing.assert_array_equal(slide.read(box), np.asarray(expected)[..., :3])
    assert slide.info.levels == openslide.OpenSlide(slide.path).level_count
    assert getattr(slide.source, "is_fast", False) == is_fast


def test_a_scanners_profile_is_not_applied_nor_in_the_way_of_a_crop(slides, tmp_path):
    path, crop = slides["luna-1065626"], tmp_path / "crop.png"
    openslide.OpenSlide(path).read_region((0, 0), 0, (50, 50)).save(crop)
    assert open_slide(path).info.icc == open_slide(crop).info.icc == "not applied"
    np.testing.assert_array_equal(whole(crop), open_slide(path).read((0, 0, 50, 50)))


def test_mirax_bounds_gaps_and_lost_files(slides, tmp_path):
    path = tmp_path / "m.mrxs"
    shutil.copy(slides[MIRAX], path)
    with pytest.raises(SlideError, match="folder 'm' beside it"):
        open_slide(path)
    folder = shutil.copytree(
        slides[MIRAX].with_suffix(""), tmp_path / "m", copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    index = folder / "Slidedat.ini"
    index.write_bytes(index.read_bytes().replace(b"TYPE_FLUORESCENCE", b"TYPE_BRIGHTFIELD"))
    with pytest.raises(SlideError, match=r"lacks Data000[56]\.dat"):
        open_slide(path)
    for name in ("Data0005.dat", "Data0006.dat"):
        (folder / name).touch()

    view = view_of(path, analysis_mpp=1.5 * 0.3225)
    bounds, square = view.slide.info.bounds, view.grid.step[0] * SQUARE_PX
    assert bounds == Box(102664, 9153, 102664 + 7641, 9153 + 10439)
    rows, columns = np.nonzero(~view.overview(view.grid.squares, 4).missing)
    scanned = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]) * 4 * square
    assert np.abs(scanned - bounds).max() <= 4 * square
    row, column = 4 * SQUARE_PX * rows[len(rows) // 2], 4 * SQUARE_PX * columns[len(rows) // 2]
    assert view.read(Box(row, column, row + 64, column + 64)).damaged.all()
    assert view.read(Box(0, 0, 2000, 2000)).missing.all()


REGIONS = {
    "dlup-qupath05.geojson": ["Unclassified"] * 3,
    "histoqc-geojson_example.json": ["Tumor", "Invborder"],
    "histoqc-holed.geojson": ["Unclassified"],
    "histoqc-TCGA-EJ-5518-01Z-00-DX1.xml": ["CaP", "CaP", "Layer 3", "Layer 4"],
    "wsiprocess-CMU-1_classification.xml": ["malignant", "malignant", "benign", "benign"],
    "luna-cells.geojson": "2 detections, such as cells, but no annotations",
    "SOURCE.md": "not valid QuPath GeoJSON, ASAP XML or ImageScope XML",
}
LARGE = np.broadcast_to(np.uint8(255), (250_000, 150_000, 3))


def test_each_region_file_gives_its_regions_or_its_cause(shared_data, slides, tmp_path):
    large, small = Slide.from_array(LARGE), open_slide(slides["CMU-1-Small-Region"])
    assert {path.name for path in (shared_data / "regions").iterdir()} == REGIONS.keys()
    for name, expected in REGIONS.items():
        path, copy = shared_data / "regions" / name, tmp_path / "renamed.txt"
        if isinstance(expected, str):
            with pytest.raises(SlideError, match=expected):
                read_regions(path, large.info)
            continue
        regions = read_regions(path, large.info)
        assert [region.class_name for region in regions.regions] == expected
        assert read_regions(shutil.copyfile(path, copy), large.info).to_json() == regions.to_json()
        with pytest.raises(SlideError, match="miss the slide"):
            read_regions(path, small.info)
        for size, cause in ((0, "empty"), (path.stat().st_size // 2, "not valid")):
            copy.write_bytes(path.read_bytes()[:size])
            with pytest.raises(SlideError, match=cause):
                read_regions(copy, large.info)


def test_areas_agree_with_those_that_imagescope_wrote(shared_data):
    path = shared_data / "regions" / "histoqc-TCGA-EJ-5518-01Z-00-DX1.xml"
    stated = [float(region.get("Area")) for region in ElementTree.parse(path).iter("Region")]
    found = [
        region.geometry.area for region in read_regions(path, Slide.from_array(LARGE).info).regions
    ]
    assert found == pytest.approx(stated, rel=2e-3)
