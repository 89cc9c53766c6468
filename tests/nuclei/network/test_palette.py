"""Other stains are redrawn for the network, and what only looks like a nucleus is left out."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import disk

import wsi_pipeline
from wsi_pipeline.nuclei.network.palette import is_redrawn, show, shown_stains
from wsi_pipeline.stain.presets import DYES
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.unmix import render
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

NEUTRAL_RED, X_GAL = (0.19, 0.76, 0.62), (0.85, 0.45, 0.27)
SHAPE = (512, 512)


def analyse(rgb, **stain):
    settings = wsi_pipeline.load_settings(None, {"stain": stain})
    return wsi_pipeline.analyse_image(rgb, settings, mpp=0.5, detector="network")


def test_depths_are_drawn_again_as_haematoxylin_and_dab():
    depths = np.random.default_rng(0).uniform(0, 0.6, (2, 100, 30))
    rgb = render(depths, [NEUTRAL_RED, X_GAL], (240, 235, 230))
    settings = StainSettings(names=("neutral_red", "x_gal"), vectors=(NEUTRAL_RED, X_GAL))
    stains = wsi_pipeline.fit_stains(rgb, settings, background=(240, 235, 230))
    known = [DYES[name].vector for name in ("hematoxylin", "dab")]
    expected = render(depths, known, shown_stains(stains).background)
    np.testing.assert_allclose(show(rgb, stains), expected, atol=3)


@pytest.mark.parametrize(("preset", "second"), [("h-e", DYES["eosin"].vector), ("h-dab", DAB)])
def test_familiar_stains_are_shown_as_they_are(preset, second):
    rgb = render_image(Specimen(shape=(256, 256), vectors=(HEMATOXYLIN, second))).rgb
    assert not is_redrawn(wsi_pipeline.fit_stains(rgb, StainSettings(preset=preset)))


@pytest.mark.parametrize(
    "stains",
    [
        {"neutral_red": NEUTRAL_RED, "x_gal": X_GAL},
        {"methyl_green": DYES["methyl_green"].vector, "dab": DAB},
    ],
    ids=" ".join,
)
def test_nuclei_are_found_in_any_counterstain(stains):
    vectors = tuple(stains.values())
    truth = render_image(Specimen(shape=SHAPE, vectors=vectors, positive_share=0.3))
    nuclei = analyse(truth.rgb, names=tuple(stains), vectors=vectors).nuclei
    assert len(nuclei) == pytest.approx(truth.labels.max(), rel=0.05)
    assert nuclei["positive"].to_numpy().mean() == pytest.approx(0.3, abs=0.07)


def red_cell(depth, place, rng):
    radius = rng.uniform(5.5, 7)
    depth[disk(place, radius)] = strength = rng.uniform(0.4, 0.9)
    depth[disk(place, 0.4 * radius)] = strength * rng.uniform(0.5, 0.7)


def clump(depth, place, rng):
    for centre in place + rng.normal(0, 2, (12, 2)):
        depth[disk(tuple(centre), 2)] = 0.7


@pytest.mark.parametrize(
    ("preset", "draw", "colour"),
    [
        ("h-dab", red_cell, DAB),
        ("h-dab", clump, (0.13, 0.45, 0.88)),
        ("h-red", clump, (0.42, 0.58, 0.70)),
    ],
    ids=["red cells", "haemosiderin", "melanin"],
)
def test_blood_and_pigment_are_not_positive_nuclei(preset, draw, colour):
    vectors = [prior.vector for prior in StainSettings(preset=preset).priors]
    truth = render_image(
        Specimen(shape=SHAPE, vectors=vectors, positive_share=0.2, density_per_mm2=2500)
    )
    room, depth = ndimage.distance_transform_edt(truth.labels == 0), np.zeros(SHAPE)
    places = [(y, x) for y in range(20, 500, 24) for x in range(20, 500, 24) if room[y, x] > 12]
    rng = np.random.default_rng(0)
    for place in places:
        draw(depth, place, rng)
    depth, cover = (
        ndimage.gaussian_filter(one, 0.7)[..., None] for one in (depth, 1.0 * (depth > 0))
    )
    light = (truth.rgb * (1 - cover) + 240 * cover) * 10 ** -(depth * colour)

    clean, spoilt = (analyse(rgb, preset=preset).nuclei for rgb in (truth.rgb, light.astype("u1")))
    added = spoilt["positive"].to_numpy().sum() - clean["positive"].to_numpy().sum()
    assert len(places) > 80
    assert abs(added) < 0.1 * len(places)


def test_a_real_smear_gives_its_epithelial_nuclei(shared_data):
    path = next((shared_data / "stains/papanicolaou").glob("5c64*.png"))
    settings = wsi_pipeline.load_settings(stains="papanicolaou")
    labels = wsi_pipeline.analyse_image(path, settings, mpp=0.25).labels
    # These places are model-labelled. Each lies in the nucleus of an epithelial cell.
    x = np.array([713, 713, 652, 707, 698, 682, 755, 911, 782, 785, 417, 347, 385, 404])
    y = np.array([186, 253, 306, 339, 424, 509, 578, 630, 670, 805, 496, 689, 756, 808])
    assert np.count_nonzero(labels[y // 2, x // 2]) >= 12
