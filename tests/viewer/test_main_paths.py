"""Whole reviews in Chromium and in Firefox, from the picture to the tables."""

import numpy as np
import pytest
import shapely

import wsi_pipeline
from tests.classification.scenes import true_classes
from tests.microarrays import POSITIVE
from tests.viewer.study import HOT_SPOT, ODD, SCENES, centres_of, saved, table, verdicts


def test_a_cohort_is_reviewed_with_the_mouse(anyone, viewer, results):
    before, area = wsi_pipeline.open_results(results / "a").nuclei(), shapely.box(100, 60, 300, 260)
    user = anyone.start(viewer)
    user.sees("#figures", f"Nuclei {len(before):,}")
    user.click("[value=exclusion]")
    user.drag(area.exterior.coords)
    user.sees("#figures", "Excluded 0.01 mm²")

    for name in ("Tumor", "Lymphocyte"):
        centres = centres_of(name)
        user.teach(name, *centres[~shapely.contains_xy(area.buffer(10), *centres.T)][::2][:10])
    user.wait().sees("#types", "Lymphocyte 10 10 (20 wanted) Tumor 10 10 (20 wanted)")
    user.click("#learn")
    user.sees("#said", "Learnt from")
    user.wait().sees("#legend", "Cell type Lymphocyte Tumor")
    user.click("#accepted")

    user.press("/")
    user.type("<b")
    user.click("#found button")
    user.click("#reason")
    user.type("=folded")
    user.click("#rejected")
    user.wait().sees("#progress", "2 judged")

    nuclei = wsi_pipeline.open_results(results / "a").nuclei()
    ((_, drawn),) = saved(results, "exclusions")
    assert drawn.hausdorff_distance(area) < 1.5
    assert len(nuclei) == (~shapely.contains_xy(drawn, before.x_px, before.y_px)).sum()
    truth = true_classes(SCENES["a"], nuclei)
    assert (nuclei.cell_type == truth)[truth != "Stroma"].mean() > 0.95
    assert verdicts(results) == {"a": ("accepted", ""), ODD: ("rejected", "'=folded")}
    patient = table(results, "patients", "patient_id").loc["p1"]
    assert (patient.nuclei, patient.slides_pooled) == (len(nuclei), 1)
    assert patient.excluded_mm2 == pytest.approx(0.01, rel=0.02)


def test_a_ki67_slide_and_a_microarray_are_reviewed_by_keyboard_alone(
    anyone, marker_viewer, scored
):
    user, row = anyone.start(marker_viewer, "ki67"), table(scored, "slides").loc["ki67"]
    figures = user.text("#figures")
    assert f"Ki-67 index {row.positive_fraction:.1%}" in figures
    assert f"Hot spot {row.hotspot_positive_fraction:.1%} H-score {row.h_score:.0f}" in figures
    assert "Negative 1+ weak 2+ moderate 3+ strong" in user.text("#legend")
    user.press("h")
    place = [float(user.address()[name]) for name in "xy"]
    assert place == pytest.approx([row.hotspot_x_px, row.hotspot_y_px], abs=0.1)
    assert np.hypot(*np.subtract(place, HOT_SPOT[:2])) < HOT_SPOT[2]

    user.look_at(200, 400, 1)
    user.press("2 Enter ArrowRight ArrowDown Enter Enter 1 a")
    user.wait()
    ((_, drawn),) = saved(scored, "exclusions", "ki67")
    assert drawn.equals(shapely.box(200, 400, 320, 520))

    user.press("/")
    user.type("p")
    user.press("ArrowDown 4")
    user.sees("#found", "array, core B4 patient P4 array, core C4 patient P4")
    user.press("ArrowDown ArrowDown Enter")
    user.sees("#judged", "Verdict on core C4 of patient P4")
    user.press("e")
    user.type("no tumour")
    user.press("Enter r k k a")
    user.wait().sees("#judged", "core C1")
    assert verdicts(scored, "cores", "core") == {
        "C1": ("accepted", ""),
        "C4": ("rejected", "no tumour"),
    }
    assert verdicts(scored) == {"ki67": ("accepted", "")}

    cores = table(scored, "cores", "core").positive_fraction
    assert cores["B4"] == pytest.approx(POSITIVE["P4"], abs=0.1)
    assert f"✗ C4 P4 {cores['C4']:.1%} {cores['B4']:.1%}" in user.text("#cores")
    user.press("Control+z Control+z")
    user.wait().sees("#judged", "core C4")
    assert verdicts(scored, "cores", "core") == {}
