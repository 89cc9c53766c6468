"""Which detector a run takes, and files of weights from elsewhere."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import wsi_pipeline
from wsi_pipeline import Specimen, UsageError, load_settings
from wsi_pipeline.nuclei.network.design import u_net
from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.nuclei.network.weights import decode_weights, encode_weights, shipped_file
from wsi_pipeline.pipeline.detectors import choose_detector
from wsi_pipeline.synthetic.render import render_image

PAPER = Path(__file__).parents[2] / "conf" / "paper.toml"


@pytest.mark.parametrize(
    ("named", "options", "expected"),
    [
        (None, {}, "network"),
        (None, {"stains": "h-dab"}, "network"),
        (None, {"stains": "trichrome"}, "network"),
        (None, {"config": PAPER}, "sgms"),
        (None, {"overrides": ["detection.iterations=1"]}, "sgms"),
        ("SGMS", {}, "sgms"),
        ("network", {"stains": "giemsa"}, "network"),
    ],
)
def test_the_choice_follows_the_name_then_the_settings_then_the_stains(named, options, expected):
    assert choose_detector(named, load_settings(**options)).name == expected


@pytest.mark.parametrize(
    ("named", "setting"),
    [("network", "detection.bandwidth=1"), ("sgms", "network.min_probability=0.9")],
)
def test_a_setting_of_the_other_detector_is_not_passed_over(named, setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0]):
        choose_detector(named, load_settings(None, [setting]))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def archive(**changes):
    arrays, file = dict(np.load(io.BytesIO(shipped_file()))) | changes, io.BytesIO()
    np.savez(file, **{name: array for name, array in arrays.items() if array is not None})
    return file.getvalue()


def design_fields():
    return json.loads(np.load(io.BytesIO(shipped_file()))["design"].item())


def design(**changes):
    return np.array(json.dumps(design_fields() | changes).encode())


def test_a_files_own_types_name_the_cells(tmp_path):
    (tmp_path / "mine.npz").write_bytes(archive(design=design(types=["a", "b", "c"])))
    rgb = render_image(Specimen(shape=(300, 300))).rgb
    ours, theirs = (
        wsi_pipeline.analyse_image(rgb, mpp=0.5, detector=one).nuclei["cell_type"].to_pylist()
        for one in (None, tmp_path / "mine.npz")
    )
    assert ours
    assert theirs == ["abc"[CELL_TYPES.index(name)] for name in ours]


@pytest.mark.parametrize("widths", [(32, 48, 80), (48, 96, 160, 256)])
def test_a_file_without_a_design_is_known_by_its_widths(widths, tmp_path):
    """The first network's files were written so, and the large network's."""
    shape, arrays = u_net(widths), {"evidence": np.zeros(5, np.float32)}
    for layer in shape.stored_layers:
        kernel = (layer.channels, shape.channels[layer.source], layer.kernel, layer.kernel)
        arrays |= {
            f"{layer.name}.weights": np.zeros(kernel, np.int8),
            f"{layer.name}.weight_steps": np.ones(layer.channels, np.float32),
            f"{layer.name}.biases": np.full(layer.channels, -9, np.int32),
            f"{layer.name}.step": np.float32(1),
        }
    np.savez(tmp_path / "mine.npz", **arrays)
    read = decode_weights((tmp_path / "mine.npz").read_bytes()).design
    assert (read, read.reach_px) == (shape, 64 if len(widths) == 3 else 112)
    rgb = render_image(Specimen(shape=(100, 100))).rgb
    assert not wsi_pipeline.detect_nuclei(rgb, mpp=0.5, detector=tmp_path / "mine.npz").any()


def test_a_wrong_file_is_refused_by_name_and_runs_no_code(tmp_path):
    trap = Trap(tmp_path / "sprung")
    wrong = [
        b"",
        pickle.dumps(trap),
        shipped_file()[:100_000],
        archive(evidence=np.array([trap])),
        archive(evidence=None),
        archive(evidence=np.full(5, np.nan, np.float32)),
        archive(**{"fine.weights": np.zeros((32, 12, 5, 5), np.int8)}),
        archive(**{"fine.weights": np.full((32, 12, 3, 3), 127, np.int8)}),
        archive(design=np.array(b"[")),
        archive(design=design(reach_px=64)),
        archive(design=design(types=["tumour", "other"])),
        archive(design=design(layers=design_fields()["layers"][::-1])),
    ]
    for content in wrong:
        (tmp_path / "mine.npz").write_bytes(content)
        with pytest.raises(UsageError, match=r"mine\.npz is not a detector's weights.*train"):
            choose_detector(tmp_path / "mine.npz", load_settings())
    assert not trap.path.exists()
    with pytest.raises(UsageError, match=r"netwrok: No such file.*network, sgms"):
        choose_detector("netwrok", load_settings())


def test_a_folder_keeps_its_file_of_weights(slide, undisturbed, tmp_path):
    weights = decode_weights(shipped_file())
    strict = weights._replace(evidence=weights.evidence - np.float32([5, 0, 0, 0, 0]))
    (tmp_path / "mine").write_bytes(encode_weights(strict))
    (tmp_path / "m.csv").write_text(f"path,slide_id\n{slide},later\n")
    first = wsi_pipeline.run(slide, tmp_path / "results", detector=tmp_path / "mine")[
        "section"
    ].summary
    (tmp_path / "mine").unlink()
    later = wsi_pipeline.run(tmp_path / "m.csv", tmp_path / "results")["later"].summary
    assert (later.settings_digest, later.nuclei) == (first.settings_digest, first.nuclei)
    assert first.nuclei < wsi_pipeline.open_results(undisturbed).summary.nuclei
