import json

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

import wsi_pipeline
from tests.cases.stain_cases import MACENKO, RUIFROK, colour_difference
from wsi_pipeline.cli.main import main
from wsi_pipeline.stain.colour import angle_deg, unit
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import Specimen

# Wider than one block of the work, and no multiple of a tile.
SLIDE = Specimen(shape=(300, 2100), mpp=(0.5, 0.45), vectors=RUIFROK, tissue_share=0.6)
REFERENCE = SLIDE.model_copy(update={"vectors": MACENKO, "strength": (0.7, 1.3)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stains")
    write_slide(folder / "slide.tif", SLIDE)
    write_slide(folder / "reference.tif", REFERENCE)
    Image.fromarray(render_image(SLIDE).rgb[:, 900:1200]).save(folder / "field.png")
    Image.new("RGB", (300, 300), (240, 238, 241)).save(folder / "blank.png")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    slides = [folder / "slide.tif", folder / "reference.tif"]
    wsi_pipeline.run(slides, folder / "results", summarize=False)
    return folder / "results"


def command(*words):
    return main(list(map(str, words)))


def test_stains_prints_a_table_and_needs_no_pixel_size(folder, capsys):
    assert command("stains", folder / "field.png") == 0
    name, *vector = capsys.readouterr().out.splitlines()[2].split()[:4]
    assert name == "eosin"
    assert angle_deg(np.array(vector, float), RUIFROK[1]) < 1.5


def test_stains_json_is_the_summarys_and_both_serve_as_fixed_vectors(folder, results, capsys):
    assert command("stains", folder / "reference.tif", "--json") == 0
    (folder / "fit.json").write_text(capsys.readouterr().out)
    files = folder / "fit.json", results / "reference" / "summary.json"
    printed, stored = (json.loads(file.read_text())["stains"] for file in files)
    assert printed == stored
    for file in files:
        model = wsi_pipeline.stains(folder / "slide.tif", stains=file)
        np.testing.assert_allclose(model.vectors, [one["vector"] for one in printed], atol=2e-5)


def test_warnings_go_to_stderr_and_a_blank_slide_fails(folder, capsys):
    assert command("stains", folder / "field.png", "--stains", "h-dab", "--json") == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["stain_model"]["warnings"][0] in printed.err
    assert command("stains", folder / "blank.png") == 1
    assert "no tissue" in capsys.readouterr().err


def test_the_normalised_slide_opens_in_openslide_and_is_the_lazy_array(folder, tmp_path):
    slide, reference, output = folder / "slide.tif", folder / "reference.tif", tmp_path / "out.tif"
    assert command("normalize", slide, "--to", reference, "-o", output) == 0
    with openslide.OpenSlide(output) as opened:
        assert (opened.dimensions, opened.level_count) == ((2100, 300), 3)
        sizes = [float(opened.properties[f"openslide.mpp-{axis}"]) for axis in "yx"]
        written = np.asarray(opened.read_region((0, 0), 0, opened.dimensions))[..., :3]
    assert sizes == pytest.approx(SLIDE.mpp)
    assert colour_difference(written, render_image(REFERENCE).rgb) < 1
    np.testing.assert_allclose(written[:8, :8].mean((0, 1)), REFERENCE.glass, atol=1)
    whole = wsi_pipeline.make_normalizer(slide, reference)(render_image(SLIDE).rgb)
    np.testing.assert_array_equal(written, whole)
    np.testing.assert_array_equal(wsi_pipeline.open_normalized(slide, reference).compute(), whole)


def test_jpeg_output_of_an_image_records_the_given_pixel_size(folder, tmp_path):
    field = folder / "field.png"
    path = wsi_pipeline.normalize(field, field, tmp_path / "a.tiff", jpeg_quality=90, mpp=0.25)
    with wsi_pipeline.open_slide(path) as slide, tifffile.TiffFile(path) as tiff:
        assert tiff.pages[0].compression == tifffile.COMPRESSION.JPEG
        assert slide.pixel_um == pytest.approx((0.25, 0.25))
        assert colour_difference(slide.read((0, 0, 300, 300)), np.asarray(Image.open(field))) < 3


def test_every_kind_of_reference(folder, results, tmp_path):
    def target(to):
        return wsi_pipeline.make_normalizer(folder / "field.png", to).target

    fit = wsi_pipeline.stains(folder / "reference.tif")
    for saved in (results / "reference", str(results / "reference" / "summary.json"), fit):
        assert target(saved) == fit
    midway = unit(RUIFROK) + unit(MACENKO)
    assert angle_deg(target(results).vectors, midway).max() < 1.5
    (tmp_path / "bare.json").write_text(json.dumps({"stains": fit.named_vectors()}))
    lazy = wsi_pipeline.open_normalized(folder / "slide.tif", tmp_path / "bare.json")
    assert angle_deg(wsi_pipeline.stains(lazy.compute()).vectors, fit.vectors).max() < 1.5


@pytest.mark.parametrize(
    ("reference", "output", "options", "status", "cause"),
    [
        ("reference.tif", "slide.tif", ["--overwrite"], 2, "is an input"),
        ("reference.tif", "reference.tif", ["--overwrite"], 2, "is an input"),
        ("field.png", "reference.tif", [], 2, "--overwrite"),
        ("reference.tif", "new.svs", [], 2, ".tif or .tiff"),
        ("reference.tif", "new.tif", ["--jpeg-quality", "0"], 2, "1 to 100"),
        ("reference.tif", "slide.tif/new.tif", [], 2, "could not be written"),
        ("blank.png", "new.tif", [], 1, "no tissue"),
        ("missing.svs", "new.tif", [], 1, "missing.svs"),
        (".", "new.tif", [], 2, "no finished slide"),
        ("results", "new.tif", ["--stains", "pas"], 2, "no finished slide with hematoxylin and"),
    ],
)
def test_refusals_leave_every_file_as_it_was(
    folder, results, capsys, reference, output, options, status, cause
):
    def state():
        return {path: path.stat().st_mtime_ns for path in folder.iterdir()}

    before = state()
    words = folder / "slide.tif", "--to", folder / reference, "-o", folder / output, *options
    assert command("normalize", *words) == status
    assert cause in capsys.readouterr().err
    assert state() == before


def test_damage_is_reported_and_past_the_limit_leaves_no_file(folder, tmp_path, caplog):
    damaged, output = tmp_path / "damaged.tif", tmp_path / "out.tif"
    content = bytearray((folder / "slide.tif").read_bytes())
    with tifffile.TiffFile(folder / "slide.tif") as tiff:
        start = tiff.pages[0].dataoffsets[4]
    content[start : start + 64] = bytes(64)
    damaged.write_bytes(content)
    with pytest.raises(wsi_pipeline.SlideError, match="cannot be decoded"):
        wsi_pipeline.normalize(damaged, folder / "reference.tif", output)
    assert list(tmp_path.iterdir()) == [damaged]
    lenient = {"output.max_damaged_share": 0.5}
    wsi_pipeline.normalize(damaged, folder / "reference.tif", output, settings=lenient)
    assert "10.40% of it cannot be decoded" in caplog.text
