import numpy as np
import pytest
from scipy import stats

from wsi_pipeline.report.cohort_evidence import Feature, find_factor, variance_explained
from wsi_pipeline.report.cohort_outliers import explain, find_outliers


def feature(values):
    return Feature("key", "Size", False, np.reshape(values, (len(values), -1)).astype(float))


@pytest.mark.parametrize("effect", [0.0, 0.4, 3.0])
def test_the_share_and_its_test_agree_with_analysis_of_variance(effect):
    rng = np.random.default_rng(4)
    group = rng.integers(3, size=60)
    values = rng.normal(10 + effect * group)
    entries = [*map(str, group), "", "1"]
    found = variance_explained(feature([*values, 99, np.nan]), find_factor("site", entries))
    f, p_value = stats.f_oneway(*(values[group == each] for each in range(3)))
    assert found.share == pytest.approx(max((f - 1) / (f + 57 / 2), 0))
    assert found.p_value == pytest.approx(p_value, abs=0.07)


def test_nothing_is_explained_without_variance_or_replicates():
    factor = find_factor("site", list("aabb"))
    assert variance_explained(feature([1, 1, 1, 1]), factor) is None
    assert variance_explained(feature([1, np.nan, 2, np.nan]), factor) is None
    assert variance_explained(feature([1, 2, np.nan, np.nan]), factor) is None


def test_columns_become_groups():
    assert find_factor("id", list("abcd")) is None
    assert find_factor("constant", ["a", "a", ""]) is None
    assert find_factor("grade", ["10", "9", "9"]).groups == ["9", "10"]
    assert find_factor("grade", ["10", "unknown", "9,5", "9,5"]).groups == ["9,5", "10", "unknown"]
    assert find_factor("site", ["North", "north ", "South"]).codes.tolist() == [0, 0, 1]
    assert len(find_factor("patient_id", [str(n // 2) for n in range(24)]).groups) == 12
    age = find_factor("age", [*map(str, range(41, 53)), "unknown", ""])
    assert age.groups == ["41 to 43", "44 to 46", "47 to 49", "50 to 52"]
    assert age.codes.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, -1, -1]


def test_outliers_are_far_from_slides_that_were_analysed_alike():
    rng = np.random.default_rng(0)
    sizes = np.concatenate([rng.normal(30, 1, 20), [60, np.nan], rng.normal(60, 0.01, 9), [61]])
    found = find_outliers([feature(sizes)], ["one"] * 22 + ["other"] * 10)
    assert list(found) == [20]
    assert "Size is 60" in found[20][0]

    angles = np.radians([*rng.normal(40, 1, 12), 60])
    vectors = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    assert find_outliers([feature(vectors)], [""] * 13) == {12: ["Size is 20° from the median"]}


@pytest.mark.parametrize(
    ("slides", "odd", "gap"),
    [(8, 3, 4), (14, 1, 20), (14, 3, 4), (14, 3, 20), (40, 9, 20), (1000, 150, 4)],
)
def test_any_number_of_odd_slides_is_named_and_hides_no_effect(slides, odd, gap):
    grades = np.arange(slides) % 2
    sizes = np.random.default_rng(1).normal(30 + gap * grades, 0.3)
    sizes[:odd] = np.linspace(110, 125, odd)
    sizes[1:odd:3] = 9  # Some are odd the other way.
    size, grade = feature(sizes), find_factor("grade", list(map(str, grades)))
    assert sorted(find_outliers([size], [""] * slides, [grade])) == list(range(odd))
    ((found, left_out),) = explain(size, [""] * slides, [grade])
    assert found.share > 0.9 and left_out == odd


@pytest.mark.parametrize(("members", "named"), [(3, [0, 1, 2]), (12, [0])])
def test_a_small_lab_that_differs_is_shown_as_a_lab_effect(members, named):
    labs = ["small"] * members + ["large"] * 60
    sizes = np.random.default_rng(2).normal([45] * members + [30] * 60, 0.5)
    sizes[0] *= 3 if members > 3 else 1
    size, lab = feature(sizes), find_factor("lab", labs)
    assert sorted(find_outliers([size], [""] * len(labs), [lab])) == named
    ((found, _),) = explain(size, [""] * len(labs), [lab])
    assert found.share > 0.9 and found.p_value < 0.05


@pytest.mark.parametrize("slides", [10, 30, 300])
def test_ordinary_spread_and_scores_make_next_to_no_outliers(slides):
    rng = np.random.default_rng(3)
    cohorts = [feature(rng.lognormal(8, 0.4, slides)) for _ in range(3000 // slides)]
    assert sum(len(find_outliers([one], [""] * slides)) for one in cohorts) < 0.01 * 3000
    score = feature([0.0] + [0.9] * (slides - 1))._replace(is_score=True)
    assert not find_outliers([score], [""] * slides)


def test_slides_of_another_stain_hide_no_effect():
    stains, grades = np.arange(40) // 20, np.arange(40) % 2
    size = feature(np.random.default_rng(5).normal(30 + 30 * stains + 3 * grades, 0.3))
    factors = [find_factor("column", list(map(str, codes))) for codes in (grades, stains)]
    (grade, _), (stain, _) = explain(size, list(map(str, stains)), factors)
    assert grade.share > 0.9 and stain.share > 0.9
