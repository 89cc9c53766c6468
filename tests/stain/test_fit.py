import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage

from tests.cases.stain_cases import (
    CASES,
    H_E_SETS,
    MACENKO,
    jpeg,
    real_images,
    rendered,
)
from wsi_pipeline.stain.colour import angle_deg, unit
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import PRESETS
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.swapped import SWAPPED
from wsi_pipeline.stain.unmix import render, unmix
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

SMALL = {"shape": (384, 384)}
H_DAB = StainSettings(preset="h-dab")


@pytest.mark.parametrize("name", CASES)
def test_known_vectors_and_glass_are_found(name):
    settings = StainSettings(preset=CASES[name].get("preset", "h-e"))
    errors = []
    for seed in (100, 101):
        rgb, specimen = rendered(seed, **CASES[name])
        model = fit_stains(rgb, settings)
        errors.append(angle_deg(model.vectors, specimen.unit_vectors))
        assert all(model.present)
        np.testing.assert_allclose(model.background, specimen.glass, atol=1.5)
    assert np.median(errors) < 1.5
    assert np.max(errors) < 4


def test_vectors_ignore_stain_strength_and_anchors_follow_it():
    weak, strong = (fit_stains(rendered(1, strength=s, **SMALL)[0]) for s in (0.6, 1.5))
    assert angle_deg(weak.vectors, strong.vectors).max() < 1.5
    np.testing.assert_allclose(np.divide(strong.strengths, weak.strengths), 2.5, rtol=0.05)


def test_a_field_without_glass_does_not_take_pale_eosin_for_it():
    rgb, specimen = rendered(0, tissue_share=1, **SMALL)
    model = fit_stains(rgb)
    assert np.ptp(model.background) == 0
    assert angle_deg(model.vectors, specimen.unit_vectors).max() < 5


@pytest.mark.parametrize(("strength", "missing"), [((0, 1), 0), ((1, 0), 1)])
def test_a_lone_stain_is_reported_and_no_second_is_invented(strength, missing):
    rgb, specimen = rendered(2, strength=strength, **SMALL)
    model = fit_stains(rgb)
    assert model.present == tuple(map(bool, strength))
    assert model.vectors[missing] == StainSettings().priors[missing].vector
    assert model.strengths[missing] == 0
    assert angle_deg(model.vectors, specimen.unit_vectors)[1 - missing] < 1.5
    assert f"No {model.names[missing]} was found" in model.warnings[0]
    assumed = fit_stains(rgb, StainSettings(assume_present=True))
    assert (assumed.present, assumed.vectors) == ((True, True), model.vectors)


@pytest.mark.parametrize("share", [0, 0.02, 0.5])
def test_dab_is_found_however_few_nuclei_have_it(share):
    rgb, specimen = rendered(3, preset="h-dab", positive_share=share)
    model = fit_stains(rgb, H_DAB)
    assert (model.present, model.nuclear) == ((True, share > 0), (0, 1))
    assert model.positive_threshold_od == model.automatic_threshold_od("dab")
    assert angle_deg(model.vectors, specimen.unit_vectors)[list(model.present)].max() < 4


def test_a_wrong_preset_is_reported_and_the_right_one_is_not():
    h_e = rendered(1, **SMALL)[0]
    h_dab = rendered(1, preset="h-dab", positive_share=0.4, **SMALL)[0]
    assert fit_stains(h_e).warnings == fit_stains(h_dab, H_DAB).warnings == ()
    assert "--stains" in fit_stains(h_dab).warnings[0]
    assert "--stains" in fit_stains(h_e, H_DAB).warnings[0]


def test_hue_priors_guide_the_fit_of_unknown_stains():
    vectors = unit([(0.2, 0.8, 0.55), (0.85, 0.45, 0.25)])
    tissue = rendered(0, jpeg_quality=None)[0]
    depths = unmix(tissue, fit_stains(tissue))
    rgb = jpeg(render(depths, vectors, (240, 240, 240)), 85)
    model = fit_stains(rgb, StainSettings(names=("fast_red", "alcian_blue"), hues_deg=(350, 200)))
    assert model.names == ("fast_red", "alcian_blue")
    assert angle_deg(model.vectors, vectors).max() < 4


def test_fixed_vectors_are_kept_and_judged():
    rgb = rendered(0, **SMALL)[0]
    model = fit_stains(rgb, StainSettings(vectors=MACENKO))
    np.testing.assert_allclose(model.vectors, unit(MACENKO), atol=1e-5)
    assert model.confidence.residual > 3 * fit_stains(rgb).confidence.residual


def test_spread_shows_uneven_staining():
    patches = [rendered(seed, shape=(192, 192), tissue_share=1)[0] for seed in (0, 1)]
    even, uneven = (fit_stains(sample).confidence for sample in (patches[:1] * 2, patches))
    assert even.spread_deg < 1 < 4 < uneven.spread_deg


def test_the_papers_settings_fit_well_but_leave_the_cone_too_wide():
    paper = tomllib.loads((Path(__file__).parents[2] / "conf" / "paper.toml").read_text())["stain"]
    rgb, specimen = rendered(1, shape=(256, 256))
    model = fit_stains(rgb, StainSettings(**paper))
    assert model.confidence.residual < 0.03
    assert model.confidence.separation_deg > angle_deg(*specimen.unit_vectors) + 1


@given(
    st.tuples(st.integers(0, 40), st.integers(0, 40)),
    arrays(np.uint8, (4, 3)),
    st.sampled_from(list(PRESETS)),
)
def test_any_image_gives_a_usable_model(shape, palette, preset):
    choice = np.random.default_rng(0).integers(0, 4, (5, 5)).repeat(8, 0).repeat(8, 1)
    rgb = palette[choice[: shape[0], : shape[1]]]
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        model = fit_stains(rgb, StainSettings(preset=preset))
    assert StainModel.model_validate_json(model.model_dump_json()) == model
    np.testing.assert_allclose(np.linalg.norm(model.vectors, axis=1), 1, atol=1e-4)
    assert np.isfinite(unmix(rgb, model)).all()


@pytest.mark.parametrize("sample", [[], np.full((64, 64, 3), 240, np.uint8)])
def test_nothing_stained_means_no_stain(sample):
    model = fit_stains(sample)
    assert model.present == (False, False)
    assert "Too little is stained" in model.warnings[0]


def test_real_h_e_is_named_rightly_and_its_halves_agree(shared_data):
    angles = []
    for rgb in (rgb for folder in H_E_SETS for rgb in real_images(shared_data / folder, step=4)):
        model, top, bottom = map(fit_stains, (rgb, *np.array_split(rgb, 2)))
        assert all(model.present)
        assert model.vectors[0][0] > model.vectors[1][0] + 0.15
        angles.append(angle_deg(top.vectors, bottom.vectors))
    # Macenko's rule gives 1.1° and 1.5° on these sets.
    assert (np.median(angles, axis=0) < (1.1, 1.5)).all()


def test_the_number_of_hue_bins_hardly_matters(shared_data):
    images = real_images(shared_data / H_E_SETS[0], step=5)
    usual, few, many = (
        np.array([fit_stains(rgb, StainSettings(hue_bins=bins)).vectors for rgb in images])
        for bins in (360, 90, 720)
    )
    between = np.abs(usual - np.roll(usual, 1, axis=0)).mean(0)
    for other in (few, many):
        assert (np.abs(other - usual).mean(0) < between / 10).all()


@pytest.mark.parametrize(
    ("folder", "preset"),
    [("h_dab", "h-dab"), ("pas", "pas"), ("giemsa_blood", "giemsa"), ("trichrome", "trichrome")],
)
def test_presets_explain_real_slides(shared_data, folder, preset):
    for rgb in real_images(shared_data / f"stains/{folder}"):
        model = fit_stains(rgb, StainSettings(preset=preset))
        assert all(model.present)
        assert model.confidence.residual < 0.06
        assert not any("preset" in warning for warning in model.warnings)


def test_carbon_is_no_stain():
    rgb = render_image(Specimen()).rgb
    grains = np.random.default_rng(0).random(rgb.shape[:2]) < 0.0004
    soot = ndimage.gaussian_filter(1.1 * ndimage.binary_dilation(grains, iterations=7), 0.7)
    sooty = (rgb * 10 ** -soot[..., None]).astype(np.uint8)
    assert angle_deg(*(np.array(fit_stains(one).vectors) for one in (rgb, sooty))).max() < 1.5


def test_swapped_red_and_blue_is_found_in_real_tissue_and_never_imagined(shared_data):
    folder = shared_data / "nuclei"
    paths = [*folder.glob("monuseg_train/*[0-9A-Z].png"), *folder.glob("consep/*.jpg")]
    fields = [np.array(Image.open(path).convert("RGB").reduce(2)) for path in sorted(paths)[::3]]
    assert not any(SWAPPED in fit_stains(rgb).warnings for rgb in fields)
    assert np.mean([SWAPPED in fit_stains(rgb[..., ::-1].copy()).warnings for rgb in fields]) > 0.9
