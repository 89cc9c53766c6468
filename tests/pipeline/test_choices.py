"""Which detector a run takes, and files of weights from elsewhere."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import wsi_pipeline
from wsi_pipeline import UsageError, load_settings
from wsi_pipeline.nuclei.network.weights import decode_weights, encode_weights, shipped_file
from wsi_pipeline.pipeline.planning.choices import choose_detector

PAPER = Path(__file__).parents[2] / "conf" / "paper.toml"


@pytest.mark.parametrize(
    ("named", "options", "expected"),
    [
        (None, {}, "network"),
        (None, {"stains": "h-dab"}, "network"),
        (None, {"stains": "trichrome"}, "sgms"),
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
