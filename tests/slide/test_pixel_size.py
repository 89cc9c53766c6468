import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsi_pipeline
from tests.cases import nucleus_cases as cases
from tests.slide.slide_files import texture, view_of, write_tiff
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import Slide, open_slide
from wsi_pipeline.slide.view import analysis_grid
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

RGB = texture(100, 130)


@pytest.mark.parametrize("stated", [None, 25_400 / 72, 25_400 / 96, 25_400 / 600, 1000, 0.00025])
def test_a_missing_or_implausible_size_is_refused_with_the_fix(tmp_path, stated):
    path = write_tiff(tmp_path / "a.tif", RGB, mpp=stated)
    with pytest.raises(
        SlideError, match="not a microscope's.*--mpp" if stated else "no pixel size"
    ):
        view_of(path)
    assert analysis_grid(open_slide(path), need_mpp=False).step == (1, 1)
    info = view_of(path, mpp=0.25).slide.info
    assert (info.pixel_um, info.pixel_um_source, info.warnings) == ((0.25, 0.25), "given", ())


def test_a_slide_that_contradicts_mpp_keeps_its_own_unless_forced(tmp_path):
    path = write_tiff(tmp_path / "a.tif", RGB, mpp=0.25)
    own, forced = (view_of(path, mpp=0.5, force_mpp=force).slide for force in (False, True))
    assert own.pixel_um == (0.25, 0.25) and "slide.force_mpp" in own.info.warnings[0]
    assert forced.pixel_um == (0.5, 0.5) and "0.25" in forced.info.warnings[0]
    assert not open_slide(path, mpp=0.252).info.warnings


def test_a_coarse_slide_is_refused_unless_no_size_is_needed(tmp_path):
    path = write_tiff(tmp_path / "a.tif", RGB, mpp=4)
    with pytest.raises(SlideError, match=r"too coarse.*force_mpp"):
        view_of(path, mpp=0.5)
    assert analysis_grid(open_slide(path), need_mpp=False).pixel_um == (4, 4)


def test_a_size_that_does_not_suit_the_objective_is_reported(tmp_path):
    path = write_tiff(tmp_path / "a.svs", RGB, description="Aperio x\n|AppMag = 40|MPP = 1.0")
    assert "unusual for a 40x scan" in open_slide(path).info.warnings[0]


def test_imagej_states_its_unit_in_its_description(tmp_path):
    options = {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}, "tile": None}
    assert open_slide(write_tiff(tmp_path / "a.tif", RGB, mpp=None, **options)).pixel_um == (
        0.5,
        0.25,
    )


@pytest.mark.parametrize("mpp", [0, -1, 250, float("nan")])
def test_an_impossible_given_size_is_a_wrong_call(mpp):
    with pytest.raises(UsageError, match="pixel size"):
        Slide.from_array(RGB, mpp=mpp)


@given(mpp=st.floats(0.05, 1.2), target=st.floats(0.5, 1.0))
def test_the_grid_lands_on_the_target(mpp, target):
    grid = analysis_grid(Slide.from_array(RGB, mpp=mpp), SlideSettings(analysis_mpp=target))
    assert grid.mpp == pytest.approx(target, rel=0.0201 if grid.step[0].is_integer() else 0.01)
    assert grid.step[0] == grid.step[1]
    assert grid.pixel_um[0] == pytest.approx(mpp * grid.step[0])
    assert -1e-9 <= 130 - grid.shape[1] * grid.step[1] < grid.step[1]


@pytest.mark.parametrize(("mpp", "analysed"), [(0.23, 0.25), (0.27, 0.25), (0.4, 0.4), (0.6, 0.5)])
def test_a_finer_target_does_not_enlarge_a_slide_much(mpp, analysed):
    grid = analysis_grid(Slide.from_array(RGB, mpp=mpp), SlideSettings(analysis_mpp=0.25))
    assert grid.mpp == pytest.approx(analysed, rel=0.005)


def test_scanners_agree_on_real_tissue(shared_data):
    fields = cases.annotated_fields(shared_data / "nuclei" / "monuseg_train", 10)
    scans = [[cases.CHANGES[f"{mpp} µm/px"](one) for one in fields] for mpp in (0.23, 0.46, 0.55)]
    areas = [np.concatenate([cases.find_nuclei(one)["area_um2"] for one in scan]) for scan in scans]
    for measure in (len, np.median):
        values = list(map(measure, areas))
        assert max(values) / min(values) < 1.025


def test_unequal_sizes_give_right_areas(tmp_path):
    rgb = render_image(Specimen(shape=(400, 400), mpp=0.5)).rgb
    square = write_tiff(tmp_path / "square.tif", rgb)
    oblong = write_tiff(tmp_path / "oblong.tif", rgb.repeat(2, axis=1), mpp=(0.5, 0.25))
    results = wsi_pipeline.run([square, oblong], tmp_path / "results", summarize=False)
    one, other = results["square"].nuclei(), results["oblong"].nuclei()
    assert len(one) > 50 and one.area_um2.equals(other.area_um2)
    assert other.x_px.to_numpy() == pytest.approx(2 * one.x_px.to_numpy(), abs=0.05)
    assert results["oblong"].summary.analysed_mm2 == pytest.approx(0.04)
