import pickle

import numpy as np
import pytest

from tests.cases.stain_cases import (
    H_E_SETS,
    MACENKO,
    RUIFROK,
    colour_difference,
    real_images,
    two_labs,
)
from wsi_pipeline import UsageError, make_normalizer
from wsi_pipeline.stain.colour import angle_deg, as_vectors, unit
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.normalize import Normalizer, median_model
from wsi_pipeline.stain.presets import PRESETS
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.unmix import render
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

PIXELS = np.random.default_rng(0).integers(1, 256, (3, 9, 11, 3), dtype=np.uint8)


def model_of(vectors, strengths, glass=(240, 240, 240)):
    return StainModel(
        names=("hematoxylin", "eosin"),
        vectors=as_vectors(unit(vectors)),
        background=glass,
        present=tuple(strength > 0 for strength in strengths),
        anchors=as_vectors(unit(vectors) * np.array(strengths)[:, None]),
    )


SOURCE, TARGET = model_of(RUIFROK, (0.8, 0.4), (235, 230, 238)), model_of(MACENKO, (0.6, 0.5))


def test_pixels_follow_the_equation_and_keep_their_residual():
    pixels = PIXELS.clip(max=230)
    density = np.log10(np.divide(SOURCE.background, pixels)).reshape(-1, 3)
    depths = np.linalg.lstsq(np.transpose(SOURCE.anchors), density.T)[0].T
    moved = depths @ TARGET.anchors + (density - depths @ SOURCE.anchors)
    expected = np.minimum(240 * 10**-moved, 255).reshape(pixels.shape)
    assert np.abs(Normalizer(SOURCE, TARGET)(pixels) - expected).max() < 0.51


def test_glass_becomes_the_targets_and_filler_stays_white():
    glass, filler = Normalizer(SOURCE, TARGET)(np.array([SOURCE.background, (255,) * 3], np.uint8))
    assert (glass.tolist(), filler.tolist()) == ([240] * 3, [255] * 3)


def test_a_model_normalised_to_itself_changes_nothing():
    np.testing.assert_array_equal(Normalizer(SOURCE, SOURCE)(PIXELS), PIXELS)


def test_patches_crops_and_pickled_copies_agree():
    normalizer = Normalizer(SOURCE, TARGET)
    copy = pickle.loads(pickle.dumps(normalizer))
    np.testing.assert_array_equal(copy(PIXELS[1, 2:, 3:]), normalizer(PIXELS)[1, 2:, 3:])


def test_a_stain_that_the_target_lacks_is_left_alone():
    eosin = render(np.linspace(0, 0.6, 20)[None], SOURCE.vectors[1:], SOURCE.background)
    target = model_of(MACENKO, (0.6, 0), SOURCE.background)
    assert np.abs(Normalizer(SOURCE, target)(eosin).astype(int) - eosin).max() <= 1


@pytest.mark.parametrize("density_per_mm2", [100, 8000])
def test_tissue_unlike_the_reference_keeps_its_own_make_up(density_per_mm2):
    def image(**changes):
        return render_image(Specimen(tissue_share=0.6, noise=0, **changes)).rgb

    reference = image(vectors=MACENKO, seed=1)
    slide = image(vectors=RUIFROK, strength=(1.3, 0.7), density_per_mm2=density_per_mm2)
    truth = image(vectors=MACENKO, density_per_mm2=density_per_mm2)
    assert colour_difference(make_normalizer(slide, reference)(slide), truth) < 2
    assert colour_difference(slide, truth) > 5


def test_three_stains_are_normalised():
    vectors = np.array([dye.vector for dye in PRESETS["papanicolaou"]])
    first, second = (
        render_image(Specimen(vectors=as_vectors(v), strength=s, tissue_share=0.6)).rgb
        for v, s in ((vectors, 1.5), (np.add(vectors, (0, 0.1, -0.05)), (1, 2, 1)))
    )
    models = (fit_stains(rgb, StainSettings(preset="papanicolaou")) for rgb in (second, first))
    assert colour_difference(Normalizer(*models)(second), first) < 2
    assert colour_difference(second, first) > 3


def test_real_tissue_from_two_labs_is_brought_together(shared_data):
    for folder in H_E_SETS:
        first, second = two_labs(real_images(shared_data / folder, step=100)[0][:500, :500])
        assert colour_difference(make_normalizer(second, first)(second), first) < 2
        assert colour_difference(second, first) > 4


def test_the_median_ignores_an_odd_slide_and_absent_stains():
    odd, no_eosin = model_of(MACENKO, (3, 2)), model_of(RUIFROK, (0.7, 0))
    median = median_model([SOURCE, odd, no_eosin, SOURCE, no_eosin, no_eosin, SOURCE])
    assert angle_deg(median.vectors, SOURCE.vectors).max() < 0.01
    np.testing.assert_allclose(median.strengths, (0.8, 0.4), atol=1e-4)


def test_misuse_is_refused():
    with pytest.raises(UsageError, match="not the reference's"):
        Normalizer(SOURCE, TARGET.model_copy(update={"names": ("hematoxylin", "dab")}))
    with pytest.raises(UsageError, match="must be uint8"):
        Normalizer(SOURCE, TARGET)(PIXELS / 255)
