import numpy as np
import pytest
from scipy import stats

from wsi_pipeline.report.cohort_evidence import (
    Feature,
    find_factor,
    find_outliers,
    variance_explained,
)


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
