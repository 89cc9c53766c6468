"""The recipe of the shipped network, from its teacher to tuning, at toy size on rendered fields."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.training.pytorch import torch
from wsi_pipeline import Specimen
from wsi_pipeline.evaluation.scoring import labels_at, match_labels
from wsi_pipeline.nuclei.network.design import u_net
from wsi_pipeline.nuclei.network.weights import decode_weights, shipped_file
from wsi_pipeline.synthetic.render import render_image

FIELD = render_image(Specimen(shape=(200, 270), density_per_mm2=4000, touching_share=0))
CENTRES = np.column_stack([FIELD.nuclei.x_px, FIELD.nuclei.y_px])
TOY = ["--steps", "2", "--crops", "2", "--side", "64"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts" / "training")
    return importlib.import_module


@pytest.fixture
def recipe(script, tmp_path, monkeypatch):
    """Runs a step in a folder that has one outlined set, and one with centres only."""
    monkeypatch.chdir(tmp_path)
    for folder in map(Path, ("nuclei/tnbc", "model_labelled/brecahad")):
        (folder / "centres").mkdir(parents=True)
        (folder / "index.csv").write_text("name,mpp\nfield,0.5\n")
        Image.fromarray(FIELD.rgb).save(folder / "field.png")
    Image.fromarray(FIELD.labels.astype(np.uint16)).save("nuclei/tnbc/field.labels.png")
    rows = "".join(f"{at},{x},{y},stromal\n" for at, (x, y) in enumerate(CENTRES[:5], 1))
    (folder / "centres/field.csv").write_text(f"label,x,y,type\n{rows}")
    squares = '{"tnbc/field": {"side_px": 128, "rows": ["EN"]}}'
    Path("model_labelled/squares.json").write_text(squares)
    Path("shipped.npz").write_bytes(shipped_file())
    return lambda *words: script("network").main([*words, "--data", "."])


def test_a_teacher_is_trained_labels_and_is_distilled(recipe, script):
    from safetensors.torch import load_file, save_file

    backbone = script("teacher").Backbone().state_dict()
    save_file(backbone | {"head.fc.bias": torch.zeros(9)}, "convnext")
    recipe("teach", "--backbone", "convnext", "-o", "first", *TOY)
    change = load_file("first")["backbone.stem.0.weight"] - backbone["stem.0.weight"]
    assert 0 < change.abs().max() < 1e-3
    recipe("label", "first", "-o", "labels")
    recipe("teach", "--start", "first", "--labels", "labels", "-o", "second", *TOY)
    recipe("distil", "second", "--labels", "labels", "-o", "own.npz", *TOY, "--widths", *"8888")
    assert decode_weights(Path("own.npz").read_bytes()).design == u_net((8, 8, 8, 8))


def test_a_good_teachers_labels_are_true_and_take_the_centres_types(recipe, script):
    recipe("label", "shipped.npz", "-o", "labels")
    labels = np.asarray(Image.open("labels/brecahad/field.labels.png"))
    assert len(match_labels(labels, FIELD.labels).found) > 0.9 * len(CENTRES)
    assert labels_at(labels, CENTRES[:5]).tolist() == [1, 2, 3, 4, 5]

    (outlined, labelled), shares = script("public_sets").training_fields(
        Path(), Path("labels"), "student"
    )
    assert shares == pytest.approx([0.6, 0.4])
    assert np.argwhere(labelled.types).tolist() == [[label, 2] for label in range(1, 6)]
    x, y = CENTRES.T + 0.5
    assert np.array_equal(outlined.types[1:, 0] > 0.5, (x < 128.5) & (y < 128.5))
    assert not outlined.types[1:][y > 129].any()


def test_centres_split_add_and_remove_outlines(script):
    labels, foreground = np.zeros((40, 60), np.int32), np.zeros((40, 60), np.uint8)
    labels[5:15, 5:25], labels[25:35, 5:15], labels[25:35, 20:30] = 1, 2, 3
    foreground[7:14, 42:49] = 100
    centres = [{"label": at, "x": x, "y": 10} for at, x in ((1, 9), (2, 20), (3, 45))]
    is_sure = np.array([False, False, True, False])
    corrected = script("labelling").correct(labels, is_sure, foreground, centres)
    assert np.bincount(corrected.ravel())[1:].tolist() == [100, 100, 49, 0, 100]


def test_tuning_moves_a_network_only_a_little(recipe):
    recipe("tune", "shipped.npz", "--start", "shipped.npz", "-o", "tuned.npz", *TOY)
    start, tuned = map(decode_weights, (shipped_file(), Path("tuned.npz").read_bytes()))
    assert tuned.design == start.design
    before, after = (one.layers["middle"].weight_steps for one in (start, tuned))
    assert 0 < np.abs(after / before - 1).max() < 0.05


def test_a_blend_takes_its_share_of_the_other_network(recipe):
    words = "tune", "shipped.npz", "--start", "shipped.npz", "--rate", "0.1", "-o", "tuned.npz"
    recipe(*words, "--blend", "shipped.npz", "--blend-share", "1", *TOY)
    start, tuned = map(decode_weights, (shipped_file(), Path("tuned.npz").read_bytes()))
    assert np.array_equal(tuned.layers["middle"].weights, start.layers["middle"].weights)
