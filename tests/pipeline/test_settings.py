import subprocess
import sys
from pathlib import Path

import pytest

from wsi_pipeline import Settings, UsageError, load_settings
from wsi_pipeline.pipeline.detectors import choose_detector
from wsi_pipeline.pipeline.plan import stamp_stages

CONF = Path(__file__).parents[2] / "conf"


def test_defaults_file_is_current_and_changes_nothing():
    script = CONF.parent / "scripts" / "write_defaults.py"
    assert (CONF / "defaults.toml").read_bytes() == subprocess.check_output(
        [sys.executable, script]
    )
    defaults = load_settings(CONF / "defaults.toml")
    assert defaults.model_dump() == Settings().model_dump()
    assert choose_detector(None, defaults).name == "network"


def test_later_sources_win(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("[measure]\r\nring_um = 3\r\nmax_radius_um = 40\r\n", encoding="utf-8-sig")
    settings = load_settings(file, ["measure.ring_um = 4", "execution.mode=threads"], stains="pas")
    assert (settings.measure.ring_um, settings.measure.max_radius_um) == (4, 40)
    assert (settings.execution.mode, settings.stain.preset) == ("threads", "pas")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("ring_um=3", r"did you mean measure\.ring_um"),
        ("Slide.Analysis_mpp=1", r"did you mean slide\.analysis_mpp"),
        ("measure.ring_um=-1", r"measure\.ring_um = -1: .*greater than 0"),
        ("measure.ring_um=nan", "finite"),
        ("measure.ring_um=2,5", "valid number"),
        ("measure.ring_um", "has no value"),
    ],
)
def test_mistakes_are_named(override, expected):
    with pytest.raises(UsageError, match=expected):
        load_settings(overrides=[override])


@pytest.mark.parametrize("text", ["[measure\n", "[mesure]\nring_um = 3\n", "measure = 3\n"])
def test_mistakes_in_a_file_name_the_file(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=r"mine\.toml"):
        load_settings(tmp_path / "mine.toml")


def digests(*overrides, detector="network"):
    stamps = stamp_stages(load_settings(None, overrides), detector)
    return [stamps[name].digest for name in ("fit", "detect", "measure", "score")]


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ("tissue.find_ink=false", 0),
        ("measure.max_radius_um=40", 1),
        ("measure.ring_um=3", 2),
        ("stain.positive_threshold_od=0.3", 3),
        ("measure.ring_um=2", 4),
        ("execution.tile_px=512", 4),
        ("output.images=false", 4),
        ("slide.fast_decode=false", 4),
    ],
)
def test_a_setting_changes_the_digests_from_its_stage_on(change, kept):
    same = [one == other for one, other in zip(digests(change), digests(), strict=True)]
    assert same == [True] * kept + [False] * (4 - kept)


def test_the_detector_changes_every_digest():
    assert not set(digests()) & set(digests(detector="mine"))
