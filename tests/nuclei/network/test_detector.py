"""The network on rendered and on real tissue."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from tests.cases import nucleus_cases as cases
from tests.cases.figures import judge_figures
from tests.nuclei.crops import assert_crops_agree, fit
from wsi_pipeline import Specimen, analyse_image, detect_nuclei, fit_stains, load_settings
from wsi_pipeline.core.grid import Box
from wsi_pipeline.evaluation.scoring import Score, score_labels
from wsi_pipeline.nuclei.built_in import Network
from wsi_pipeline.synthetic.render import render_image


@pytest.mark.parametrize(
    "name",
    [
        "usual",
        "40x, JPEG",
        "crowded lymphocytes",
        "sparse, pale",
        "25 µm nuclei",
        "H-DAB",
        "H-DAB, pale blue",
    ],
)
def test_rendered_nuclei_are_found_with_their_size(name):
    field = cases.rendered_field(name)
    nuclei = cases.find_nuclei(field)
    score = field.truth.score(cases.paint_nuclei(field, nuclei))
    assert score.f1 > 0.96
    assert score.panoptic_quality > 0.88
    true_area = np.count_nonzero(field.truth.labels) * field.mpp**2
    assert nuclei["area_um2"].to_numpy().sum() == pytest.approx(true_area, rel=0.08)


@pytest.mark.parametrize("name", ["eosin only", "stroma only", "blood"])
def test_tissue_without_nuclei_gives_next_to_none(name):
    assert len(cases.find_nuclei(cases.rendered_field(name))) <= 2


@pytest.mark.parametrize("mpp", [0.12, 0.25, 1.0])
def test_other_pixel_sizes_are_taken_to_the_networks(mpp):
    side = round(150 / mpp) | 1
    rendering = render_image(Specimen(shape=(side, side), mpp=mpp, diameter_um=9))
    assert score_labels(detect_nuclei(rendering.rgb, mpp=mpp), rendering.labels).f1 > 0.93


@pytest.mark.parametrize("mpp", [0.25, 0.5, 1.0])
def test_crops_agree_wherever_they_start(mpp):
    rgb = render_image(Specimen(shape=(900, 1000), mpp=mpp, density_per_mm2=7000, noise=6)).rgb
    model, tile = fit(rgb, Network(), mpp)
    assert_crops_agree(
        model, tile, [Box(503, 601, 590, 688), Box(630, 890, 777, 1000), Box(0, 0, 261, 250)]
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 3), (9, 9), (67, 64)])
def test_tiny_blank_and_random_images_give_valid_labels(shape):
    stains = fit_stains(render_image(Specimen(shape=(128, 128))).rgb)
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert not detect_nuclei(np.full_like(noise, 245), mpp=0.5, stains=stains).any()
    for rgb in (noise, np.zeros_like(noise), noise[::-1]):
        labels = detect_nuclei(rgb, mpp=0.5, stains=stains)
        assert labels.shape == shape
        assert all(ndimage.label(labels == n + 1)[1] == 1 for n in range(labels.max()))


def test_a_model_survives_pickling():
    model, tile = fit(render_image(Specimen(shape=(200, 200))).rgb, Network())
    assert np.array_equal(pickle.loads(pickle.dumps(model)).label(tile), model.label(tile))


def test_only_our_cache_is_left_in_the_home_folder(tmp_path):
    """ONNX Runtime's telemetry would store a device id there."""
    code = "from wsi_pipeline.nuclei.network import session, weights\n"
    code += "session.open_convolutions(weights.shipped_file(), False)"
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))
    }
    subprocess.run([sys.executable, "-c", code], env=kept | {"HOME": str(tmp_path)}, check=True)
    left = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {(path.parent.name, path.suffix) for path in left} == {("wsi-pipeline", ".onnx")}


def test_a_higher_probability_keeps_a_subset_of_the_same_nuclei(shared_data):
    field = cases.annotated_fields(shared_data / "nuclei" / "monuseg_train", 30)[0]
    every = cases.find_nuclei(field).to_pandas()
    sure = cases.find_nuclei(
        field, load_settings(None, ["network.min_probability=0.8"])
    ).to_pandas()
    assert 0 < len(sure) < len(every)
    assert sure.geometry.tolist() == every.geometry[every.probability >= np.float32(0.8)].tolist()


@pytest.mark.parametrize(
    ("name", "f1", "quality"), [("monuseg_train", 0.845, 0.614), ("crchisto_points", 0.726, 0)]
)
def test_accuracy_on_unseen_tissue_has_not_dropped(shared_data, name, f1, quality):
    """The floors are 0.01 under what a third of each set scores."""
    fields = cases.annotated_fields(shared_data / "nuclei" / name, every=3)
    score = sum(map(cases.score_field, fields), Score())
    assert score.f1 >= f1
    assert (score.panoptic_quality or 0) >= quality


@pytest.mark.parametrize(("case", "least"), [("giant_nuclei", 0.85), ("mitoses", 0.6)])
def test_giants_and_mitoses_are_one_object_each(shared_data, case, least):
    figures = pd.concat(judge_figures(shared_data, case, seed) for seed in (6, 7))
    assert figures.is_whole.mean() >= least
    assert figures.iou[figures.is_whole].median() > 0.65
    assert (figures.cell_type == "inflammatory").mean() < 0.05


def test_counts_hold_still_on_real_tissue(shared_data):
    fields = cases.annotated_fields(shared_data / "nuclei" / "monuseg_train", 5)
    before = sum(len(cases.find_nuclei(field)) for field in fields)
    for name in ("stain ×0.6", "stain ×1.5", "JPEG quality 70", "0.46 µm/px"):
        after = sum(len(cases.find_nuclei(cases.CHANGES[name](field))) for field in fields)
        assert after == pytest.approx(before, rel=0.04), name


@pytest.mark.parametrize("detector", ["network", "sgms"])
@pytest.mark.parametrize("name", ["mouse_thymus_06", "human_oesophagus_10", "human_tongue_03"])
def test_neither_the_stain_fit_nor_the_mask_vetoes_real_nuclei(shared_data, name, detector):
    image = shared_data / "nuclei" / "nuinsseg" / f"{name}.jpg"
    assert len(analyse_image(image, mpp=0.25, detector=detector).nuclei) >= 3


def test_real_ki67_has_both_its_brown_and_its_blue_nuclei(shared_data):
    fields = cases.annotated_fields(shared_data / "nuclei" / "bcdata")
    found = [
        cases.find_nuclei(one._replace(stains="h-dab"))["positive"].to_numpy() for one in fields
    ]
    assert np.concatenate(found).mean() == pytest.approx(783 / 1525, abs=0.06)
