import json

import numpy as np
import pytest

from wsi_pipeline import UsageError, load_settings
from wsi_pipeline.stain import files
from wsi_pipeline.stain.colour import density_to_hsv

H, E = {"name": "Hematoxylin", "vector": [6, 7, 3]}, {"name": "Eosin", "vector": [0.1, 0.9, 0.2]}


def settings_from(tmp_path, content, name="stains.json"):
    text = content if isinstance(content, str) else json.dumps({"stains": content})
    (tmp_path / name).write_text(text)
    return load_settings(stains=tmp_path / name).stain


def test_vectors_from_a_file_are_scaled_and_the_nuclear_stain_comes_first(tmp_path):
    priors = settings_from(tmp_path, [E, H]).priors
    assert [(p.name, p.nuclear) for p in priors] == [("hematoxylin", True), ("eosin", False)]
    np.testing.assert_allclose(priors[0].vector, np.divide([6, 7, 3], 94**0.5), atol=1e-5)


def test_hues_from_toml_give_typical_colours_of_that_hue(tmp_path):
    text = 'stains = [{name = "Methyl green", hue_deg = 160}, {name = "DAB", hue_deg = 25}]'
    priors = settings_from(tmp_path, text, "stains.toml").priors
    assert [(p.name, p.nuclear) for p in priors] == [("methyl_green", True), ("dab", True)]
    hues = density_to_hsv(0.4 * np.array([prior.vector for prior in priors]))[0]
    np.testing.assert_allclose(np.degrees(hues), [160, 25], atol=5)


def test_a_preset_on_the_command_line_replaces_a_configurations_vectors(tmp_path):
    (tmp_path / "c.toml").write_text("[stain]\nvectors = [[1, 1, 0], [0, 1, 1]]")
    stain = load_settings(tmp_path / "c.toml", stains="H-DAB").stain
    assert (stain.preset, stain.vectors) == ("h-dab", ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "Expecting"),
        ("[" * 100_000, "recursion"),
        ('{"nuclei": 3}', "stains Field required"),
        ([], "lists no stains"),
        ([H], "two or three"),
        ([H, H], "different stains"),
        ([H, E | {"vector": [12, 14, 6]}], "mixture of the others"),
        ([H, E | {"vector": [0, 0, 0]}], "zero"),
        ([H, E | {"vector": [-0.1, 1, 0]}], "negative"),
        ([H, E | {"vector": [float("nan"), 1, 0]}], "finite"),
        ([H, E | {"vector": [1, 0]}], "stains.1.vector"),
        ([H, E | {"name": "=1+1"}], "names become columns"),
        ([H, E | {"name": "hematoxylin_ring"}], "names become columns"),
        ([H, {"name": "eosin", "hue_deg": 320}], "for each of the 2 stains"),
        ([{"name": "a"}, {"name": "b"}], "give hues_deg or vectors"),
        ([{"name": "a", "hue_deg": 0}, {"name": "b", "hue_deg": 360}], "different hue"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"^[^\n]*stains.json[^\n]*{cause}[^\n]*$"):
        settings_from(tmp_path, content)


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "slide.svs").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(UsageError, match="over 64 MB"):
        load_settings(stains=tmp_path / "slide.svs")


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(UsageError, match="h-e, h-dab, h-red"):
        load_settings(stains="hx")
    with pytest.raises(UsageError, match="h-e, h-dab, h-red"):
        load_settings(overrides=["stain.preset=he"])
