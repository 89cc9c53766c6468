"""The detector as a whole: known truth, bounded reach, and real tissue."""

import pickle
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, stats

import wsi_pipeline
from tests.cases import nucleus_cases as cases
from tests.nuclei import crops
from tests.nuclei.crops import assert_crops_agree
from wsi_pipeline import DetectionSettings, Tile, UsageError, detect_nuclei, fit_stains
from wsi_pipeline.core.grid import Box
from wsi_pipeline.evaluation.scoring import Score, labels_at, match_labels, score_labels
from wsi_pipeline.nuclei.built_in import Sgms
from wsi_pipeline.nuclei.detector import Scanner
from wsi_pipeline.nuclei.sgms.evidence import Features
from wsi_pipeline.nuclei.sgms.naive_bayes import Judge
from wsi_pipeline.nuclei.sgms.population import PAPER_FEATURES
from wsi_pipeline.stain.unmix import unmix_fixed
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import EOSIN, Specimen

ROOT = Path(__file__).parents[3]
PAPER = wsi_pipeline.load_settings(ROOT / "conf" / "paper.toml").detection
SpotDetector = runpy.run_path(str(ROOT / "workflows" / "custom_detector.py"))["SpotDetector"]

find_nuclei = partial(cases.find_nuclei, detector="sgms")
score_field = partial(cases.score_field, detector="sgms")


def fit(rgb, detector=None, mpp=0.5):
    return crops.fit(rgb, detector or Sgms(), mpp)


@pytest.mark.parametrize(
    "detector",
    [
        Sgms(),
        Sgms(PAPER),
        Sgms(DetectionSettings(max_length_um=9)),
        SpotDetector(),
    ],
    ids=["default", "paper", "short reach", "plug-in"],
)
def test_crops_agree_along_a_chain_longer_than_the_reach(detector):
    chain = tuple((20 + 12 * step, 250 + 20 * np.sin(step / 3)) for step in range(56))
    specimen = Specimen(shape=(500, 720), density_per_mm2=7000, centres=chain, noise=4)
    model, tile = fit(render_image(specimen).rgb, detector)
    assert_crops_agree(
        model, tile, [Box(203, 301, 290, 388), Box(230, 640, 277, 720), Box(0, 0, 61, 50)]
    )


def test_the_pipeline_takes_the_detector_for_a_scanner():
    model, _ = fit(render_image(Specimen(shape=(200, 200))).rgb)
    assert isinstance(model, Scanner)


@pytest.mark.parametrize(("mpp", "length_um"), [(0.5, 36), (0.55, 10), (0.3, 12), (1.1, 36)])
def test_crops_agree_on_crowded_real_tissue(shared_data, mpp, length_um):
    rgb = cases.annotated_fields(shared_data / "nuclei" / "crchisto_points", every=7)[1].rgb
    rgb = np.pad(rgb, ((0, 200), (0, 200), (0, 0)), "symmetric")
    model, tile = fit(rgb, Sgms(DetectionSettings(max_length_um=length_um)), mpp)
    assert_crops_agree(
        model, tile, [Box(at, at + 5, at + 77, at + 90) for at in (0, 101, 212, 399)]
    )


@pytest.mark.parametrize(
    "name", ["usual", "40x, JPEG", "crowded lymphocytes", "sparse, pale", "16 µm nuclei"]
)
def test_rendered_nuclei_are_found_with_their_size(name):
    field = cases.rendered_field(name)
    nuclei = find_nuclei(field)
    score = field.truth.score(cases.paint_nuclei(field, nuclei))
    assert score.f1 > 0.97
    assert score.panoptic_quality > 0.88
    true_area = np.count_nonzero(field.truth.labels) * field.mpp**2
    assert nuclei["area_um2"].to_numpy().sum() == pytest.approx(true_area, rel=0.04)


def test_giant_nuclei_survive_among_usual_ones():
    field = cases.giant_field()
    matches = match_labels(
        detect_nuclei(field.rgb, mpp=field.mpp, detector="sgms"), field.truth.labels
    )
    areas = np.bincount(field.truth.labels.ravel()) * field.mpp**2
    assert np.sum(areas[1:] > 200) == 16 == np.sum(areas[matches.truth] > 200)


@pytest.mark.parametrize("name", ["H-DAB", "H-DAB, pale blue"])
def test_brown_and_blue_nuclei_are_both_found(name):
    field, truth = cases.rendered_field(name), render_image(cases.RENDERED[name]).nuclei
    found = cases.paint_nuclei(field, find_nuclei(field))
    is_found = labels_at(found, np.column_stack([truth.x_px, truth.y_px]) - 0.5) > 0
    assert min(is_found[truth.positive].mean(), is_found[~truth.positive].mean()) > 0.96


@pytest.mark.parametrize("name", ["eosin only", "stroma only", "blood"])
def test_tissue_without_nuclei_gives_none(name):
    assert len(find_nuclei(cases.rendered_field(name))) == 0


def test_a_slide_without_clear_nuclei_is_warned_of():
    blood, usual = (fit(cases.rendered_field(name).rgb)[0] for name in ("blood", "usual"))
    assert "count is too low" in blood.describe()["warnings"][0]
    assert not usual.describe()["warnings"]


def test_green_ink_is_no_nucleus():
    model, _ = fit(rgb := render_image(Specimen()).rgb)
    dots = render_image(Specimen(vectors=((0.8, 0.35, 0.45), EOSIN))).rgb
    assert model.label(Tile(rgb, unmix_fixed(rgb, stains := fit_stains(rgb)))).any()
    assert not model.label(Tile(dots, unmix_fixed(dots, stains))).any()


def test_the_five_tests_are_two_sided_z_tests():
    random = np.random.default_rng(0)
    isolated = Features(*random.normal(1, 0.4, (len(Features._fields), 20_000)).astype(np.float32))
    judge = Judge(significance=0.05, has_one_colour=True, greenness=0)
    judge = judge.fit_weighted(isolated, np.ones(20_000))
    means, spreads = judge.population.means, judge.population.spreads
    assert [means[name] for name in PAPER_FEATURES] == pytest.approx([1] * 5, abs=0.02)
    each = [stats.norm(means[name], spreads[name]) for name in PAPER_FEATURES]
    tails = [np.minimum(one.cdf(x), one.sf(x)) for one, x in zip(each, isolated, strict=False)]
    passes, fits = judge.test(isolated)
    assert np.mean(passes == (2 * np.min(tails, axis=0) >= 0.05)) > 0.999
    likelihood = sum(one.logpdf(x) for one, x in zip(each, isolated, strict=False))
    assert np.ptp(fits - likelihood) < 1e-3


def test_the_papers_refinement_mends_the_watersheds_splits():
    rendering = render_image(Specimen(shape=(700, 700), diameter_um=13, density_per_mm2=1500))
    f1 = {}
    for refinement in ("none", "tests"):
        settings = PAPER.model_copy(update={"refinement": refinement, "smoothing_um": 0})
        labels = detect_nuclei(rendering.rgb, mpp=0.5, settings=settings)
        f1[refinement] = score_labels(labels, rendering.labels).f1
    assert f1["tests"] > max(f1["none"] + 0.02, 0.75)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 3), (9, 9), (64, 64)])
@pytest.mark.parametrize("settings", [DetectionSettings(), PAPER], ids=["default", "paper"])
def test_tiny_blank_and_random_images_give_valid_labels(shape, settings):
    stains = fit_stains(render_image(Specimen(shape=(128, 128))).rgb)
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert not detect_nuclei(
        np.full_like(noise, 245), mpp=0.5, stains=stains, settings=settings
    ).any()
    for rgb in (noise, np.zeros_like(noise), noise[::-1]):
        labels = detect_nuclei(rgb, mpp=0.5, stains=stains, settings=settings)
        assert labels.shape == shape
        assert all(ndimage.label(labels == n + 1)[1] == 1 for n in range(labels.max()))


def test_wrong_arrays_and_pixel_sizes_are_refused():
    with pytest.raises(UsageError, match="Give µm per pixel"):
        detect_nuclei(np.zeros((9, 9, 3), np.uint8), mpp=0)
    with pytest.raises(UsageError, match="Give uint8"):
        detect_nuclei(np.zeros((9, 9)), mpp=0.5)


def test_a_model_survives_pickling():
    model, tile = fit(render_image(Specimen(shape=(200, 200))).rgb)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).label(tile), model.label(tile))


def test_the_example_plug_in_runs(tmp_path):
    truth = write_slide(tmp_path / "slide.tiff", Specimen(touching_share=0))
    wsi_pipeline.run(tmp_path / "slide.tiff", tmp_path / "results", detector=SpotDetector())
    summary = wsi_pipeline.open_results(tmp_path / "results" / "slide").summary
    assert summary.nuclei == pytest.approx(truth.total, rel=0.05)


@pytest.mark.parametrize(
    ("name", "f1", "quality"),
    [("monuseg_train", 0.820, 0.590), ("tnbc", 0.840, 0.597), ("consep", 0.524, 0.344)],
)
def test_accuracy_on_real_tissue_has_not_dropped(shared_data, name, f1, quality):
    """The floors are 0.01 under what a third of each set scores."""
    score = sum(
        map(score_field, cases.annotated_fields(shared_data / "nuclei" / name, every=3)),
        Score(),
    )
    assert score.f1 >= f1
    assert score.panoptic_quality >= quality


def test_counts_hold_still_on_real_tissue(shared_data):
    fields = [
        one
        for name in cases.OUTLINED_SETS
        for one in cases.annotated_fields(shared_data / "nuclei" / name, 9)
    ]

    def areas(fields):
        return np.concatenate([find_nuclei(one)["area_um2"].to_numpy() for one in fields])

    before = areas(fields)
    for name in ("stain ×0.6", "JPEG quality 70", "0.55 µm/px"):
        after = areas(map(cases.CHANGES[name], fields))
        assert len(after) == pytest.approx(len(before), rel=0.03), name
        assert np.median(after) == pytest.approx(np.median(before), rel=0.05), name


@pytest.mark.parametrize("gain", [0.4, 1.6])
def test_a_section_has_its_own_nuclei_beside_one_stained_otherwise(shared_data, gain):
    field = cases.annotated_fields(shared_data / "nuclei" / "crchisto_points", every=7)[1]
    other = np.rint(250 * (np.minimum(field.rgb, 250) / 250) ** gain).astype(np.uint8)
    alone = len(find_nuclei(field._replace(rgb=other)))
    both = find_nuclei(field._replace(rgb=np.hstack([field.rgb, other])))
    assert (both["x_px"].to_numpy() > len(other)).sum() == pytest.approx(alone, rel=0.1)


@pytest.mark.parametrize("colour", [(0.58, 0.58, 0.58), (0.42, 0.58, 0.70)], ids=["black", "brown"])
def test_pigment_is_no_nucleus_and_hides_none(colour):
    rendering = render_image(Specimen(density_per_mm2=1500))
    clumps = render_image(Specimen(density_per_mm2=400, seed=9)).labels
    clumps[np.isin(clumps, clumps[ndimage.binary_dilation(rendering.labels, iterations=3)])] = 0
    rgb = (rendering.rgb * 10 ** (-2.0 * (clumps > 0)[..., None] * colour)).astype(np.uint8)
    found = detect_nuclei(rgb, mpp=0.5, stains=fit_stains(rendering.rgb), detector="sgms")
    assert len(np.unique(clumps)) > 8
    assert np.mean(found[clumps > 0] > 0) < 0.02
    assert score_labels(found, rendering.labels).f1 > 0.95


def test_pale_blue_nuclei_are_found_beside_black_ones(shared_data):
    fields = cases.annotated_fields(shared_data / "nuclei" / "bcdata", every=3)
    found = [find_nuclei(field._replace(stains="h-dab"))["positive"].to_numpy() for field in fields]
    assert 0.35 < np.concatenate(found).mean() < 0.7
