"""What makes a cell positive, for any chromogen and for each of two."""

import json

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import disk

import wsi_pipeline
from tests.cases.scenes import GRADE_OD, Scene
from tests.classification.scenes import true_classes, write_scene
from tests.runs import assert_same_result
from wsi_pipeline.classification.grades import list_scorings
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.measure.background import measure_background
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import DYES
from wsi_pipeline.stain.unmix import render
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

RED = DYES["fast_red"].vector


def scoring(strength_od, **overrides):
    stains = StainModel(
        names=("hematoxylin", "dab"),
        vectors=(HEMATOXYLIN, DAB),
        present=(True, True),
        anchors=(HEMATOXYLIN, (0, strength_od, 0)),
    )
    return list_scorings(["dab"], wsi_pipeline.load_settings(None, overrides).model_dump(), stains)[
        0
    ]


def test_a_positive_nucleus_stands_out_from_its_background_unless_it_is_strong():
    depths, backgrounds = np.array([[0.15, 0.3, 0.3, 0.7, 0.05], [0.03, 0.03, 0.3, 0.8, 0.0]])
    assert scoring(0.6).grade(depths, backgrounds).tolist() == [1, 1, 0, 3, 0]


def test_faint_stain_counts_on_a_pale_slide_but_not_beside_black_nuclei():
    depths = np.array([0.15, 0.3])
    assert scoring(0.5).grade(depths).tolist() == [1, 1]
    assert scoring(2.4).grade(depths).tolist() == [0, 1]


@pytest.mark.parametrize("strength_od", [0.5, 2.4])
def test_a_users_threshold_is_on_the_mean_depth_alone(strength_od):
    chosen = scoring(strength_od, **{"stain.positive_threshold_od": 0.2})
    assert chosen.grade(np.array([0.19, 0.21, 0.21]), np.array([0, 0, 1])).tolist() == [0, 1, 1]


@pytest.mark.parametrize("wrong", ["high", 0, 4])
def test_a_wrong_threshold_is_told_what_would_do(wrong):
    with pytest.raises(UsageError, match=r'up to 3, or "auto"\.$'):
        scoring(1, **{"stain.positive_threshold_od": wrong})


def test_a_tinge_in_every_nucleus_is_not_positive():
    specimen = Specimen(vectors=(HEMATOXYLIN, DAB), positive_share=0, strength=0.6)
    truth = render_image(specimen)
    haze = 0.3 * truth.depths[0] * (truth.labels > 0)
    rgb = render([truth.depths[0], haze], [HEMATOXYLIN, DAB], specimen.glass)
    settings = wsi_pipeline.load_settings(
        None, {"stain.vectors": (HEMATOXYLIN, DAB)}, stains="h-dab"
    )
    nuclei = wsi_pipeline.analyse_image(rgb, settings, mpp=0.5).nuclei.to_pandas()
    assert nuclei.dab_mean.median() > 0.12
    assert nuclei.positive.mean() < 0.01


def test_the_background_is_the_median_between_the_nuclei_near_by():
    depth = np.random.default_rng(0).integers(0, 60, (60, 80), np.uint8)
    occupied = np.zeros_like(depth)
    occupied[disk((10, 40), 6)] = occupied[disk((22, 46), 5)] = 1
    depth[occupied > 0] = 200
    found = measure_background(np.array([[5, 35, 16, 46]]), occupied, depth, pixel_um=(1, 1))
    near = np.s_[:24, 27:54]
    assert found == np.quantile(depth[near][occupied[near] == 0], 0.5, method="lower") / 100


@pytest.fixture(scope="module")
def dual(tmp_path_factory):
    """Its classes are the grades of DAB and of red, and no cell has both."""
    folder = tmp_path_factory.mktemp("dual")
    specimen = Specimen(
        shape=(900, 900), vectors=(HEMATOXYLIN, DAB), positive_share=0, strength=0.6
    )
    truth, rng = render_image(specimen), np.random.default_rng(0)
    marker = rng.choice(3, truth.labels.max(), p=[0.5, 0.35, 0.15])
    grades = rng.integers(1, 4, len(marker))[:, None] * (marker[:, None] == [1, 2])
    stained = (np.append(0, GRADE_OD[own])[truth.labels] for own in grades.T)
    depths = ndimage.gaussian_filter([truth.depths[0], *stained], (0, 0.4, 0.4))
    rgb = render(depths, [HEMATOXYLIN, DAB, RED], specimen.glass)
    scene = Scene(rgb, np.column_stack([truth.nuclei.x_px, truth.nuclei.y_px]), grades)
    named = {"hematoxylin": HEMATOXYLIN, "Warp Red": RED, "dab": DAB}
    stains = [{"name": name, "vector": vector} for name, vector in named.items()]
    (file := folder / "stains.json").write_text(json.dumps({"stains": stains}))
    return scene, write_scene(folder / "dual.tif", scene), file


def test_each_of_two_chromogens_has_its_own_grades_and_scores(dual, tmp_path):
    scene, slide, stains = dual
    options = {"stains": stains, "settings": {"score.hotspot_nuclei": 100}}
    results = wsi_pipeline.run(slide, tmp_path / "first", **options)
    row, nuclei = results.slides.iloc[0], results["dual"].nuclei()
    assert results["dual"].summary.warnings == ()
    assert row.detector == "network"
    truth = true_classes(scene, nuclei)
    for at, (stain, prefix) in enumerate([("dab", ""), ("warp_red", "warp_red_")]):
        assert (nuclei[f"{prefix}positive"] == (truth[:, at] > 0)).mean() > 0.97
        assert row[f"{prefix}h_score"] == pytest.approx(100 * nuclei[f"{stain}_grade"].mean(), 1e-5)
        assert row[f"{prefix}h_score"] == pytest.approx(100 * scene.classes[:, at].mean(), abs=10)
        assert row[f"{stain}_grade_2_nuclei"] == (nuclei[f"{stain}_grade"] == 2).sum()
        assert row[f"{prefix}hotspot_positive_fraction"] > row[f"{prefix}positive_fraction"]
    assert row.allred_score > row.warp_red_allred_score
    wsi_pipeline.export(tmp_path / "first/dual", tmp_path / "dual.geojson")
    features = json.loads((tmp_path / "dual.geojson").read_text())["features"]
    classes = [feature["properties"]["classification"].get("name") for feature in features]
    assert classes.count("Warp red") == (nuclei.warp_red_positive & ~nuclei.positive).sum() > 0

    options["settings"] |= {"score.second_threshold_od": 0.6, "score.second_compartment": "nucleus"}
    again = wsi_pipeline.run(slide, tmp_path / "first", **options)
    assert again.slides.h_score[0] == row.h_score
    assert again.slides.warp_red_positive_threshold_od[0] == 0.6
    assert again.slides.warp_red_positive_nuclei[0] == (nuclei.warp_red_mean >= 0.6).sum()
    options["settings"] |= {"execution.shard_px": 512, "execution.tile_px": 256}
    wsi_pipeline.run(slide, tmp_path / "fresh", **options)
    assert_same_result(tmp_path / "first/dual", tmp_path / "fresh/dual")


def test_a_second_chromogen_can_be_scored_in_another_compartment(dual):
    scene, _, stains = dual
    overrides = {"score.second_compartment": "cytoplasm"}
    settings = wsi_pipeline.load_settings(None, overrides, stains=stains)
    nuclei = wsi_pipeline.analyse_image(scene.rgb, settings, mpp=0.5).nuclei.to_pandas()
    assert "cytoplasm_od" not in nuclei
    assert nuclei.positive.mean() == pytest.approx(0.35, abs=0.06)
    assert nuclei.warp_red_cytoplasm_od.max() < 0.2
    assert not nuclei.warp_red_positive.any()


def test_a_second_chromogen_that_was_not_named_is_warned_of(dual):
    (warning,) = wsi_pipeline.stains(dual[1], stains="h-dab").warnings
    assert "third colour" in warning


@pytest.mark.parametrize(
    ("entry", "chromogens"),
    [
        ('name = "Alcian blue"', ()),
        ('name = "BCIP"', ("bcip",)),
        ('name = "BCIP", role = "tissue"', ()),
        ('name = "Alcian blue", role = "chromogen"', ("alcian_blue",)),
    ],
)
def test_a_stain_is_scored_unless_it_is_a_dye_of_tissue(tmp_path, entry, chromogens):
    text = f'stains = [{{name = "fast red", hue_deg = 350}}, {{{entry}, hue_deg = 200}}]'
    (file := tmp_path / "stains.toml").write_text(text)
    assert wsi_pipeline.load_settings(stains=file).stain.chromogens == chromogens
