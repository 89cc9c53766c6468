import numpy as np
import pytest
from scipy import stats
from statsmodels.datasets import heart
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from tests.cases.cohorts import PLANTED, simulate_cohort
from wsi_pipeline.statistics.models import Cox, Untestable, difference, hazard_ratio
from wsi_pipeline.statistics.screen import (
    DRIFTING,
    FRAGILE,
    UNCONFIRMED,
    compare_groups,
    relate_to_survival,
)
from wsi_pipeline.statistics.study import Question, read_study

BOTH = Question("group", None, "months", "died")


def nothing(count):
    return np.empty((count, 0))


def test_hazard_ratios_agree_with_lifelines_on_the_stanford_heart_transplants():
    # lifelines 0.30.3: the ratio, its interval, p, and p of proportional_hazard_test.
    expected = {
        "age": [1.201426, 0.73926, 1.952527, 0.458904, 0.126885],
        "distance": [0.916933, 0.626429, 1.342158, 0.655514, 0.3408],
        "decade": [1.381175, 0.724669, 2.632435, 0.326424, 0.335459],
    }
    table = heart.load_pandas().data
    age = table["age"]
    table = table.assign(distance=(age - 45).abs(), decade=age // 10, older=age > 50)
    question = Question(None, None, "survival", "censors", ["older"], list(expected))
    found = relate_to_survival(read_study(table, question, None)).table.set_index("feature")
    found, theirs = found.loc[list(expected)], np.array(list(expected.values()))
    assert found[["hazard_ratio", "ci_low", "ci_high", "p"]].to_numpy() == pytest.approx(
        theirs[:, :4], rel=1e-5
    )
    assert found["q"].to_numpy() == pytest.approx(
        multipletests(theirs[:, 3], method="fdr_bh")[1], 1e-5
    )
    # lifelines ranks tied times apart.
    assert found["proportional_hazards_p"].to_numpy() == pytest.approx(theirs[:, 4], abs=0.01)
    assert found[["patients", "events"]].to_numpy().tolist() == [[69, 45]] * 3


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_cumulative_sums_give_statsmodels_own_likelihood(decimals):
    rng = np.random.default_rng(decimals)
    times, events = np.sort(rng.exponential(3, 80).round(decimals)), rng.integers(0, 2, 80)
    design, params = rng.normal(size=(80, 3)), np.array([0.7, -1.2, 0.1])
    ours, theirs = Cox(times, design, events), PHReg(times, design, events, ties="efron")
    for name in ("loglike", "score", "hessian"):
        assert getattr(ours, name)(params) == pytest.approx(getattr(theirs, name)(params))


def test_two_equal_groups_give_students_test():
    values, in_group = np.random.default_rng(0).normal(size=16), np.repeat([0.0, 1.0], 8)
    found, test = difference(values, in_group, nothing(16)), stats.ttest_ind(values[8:], values[:8])
    assert found[1:] == pytest.approx([*test.confidence_interval(), test.pvalue])


def test_the_adjusted_difference_is_that_of_least_squares_whatever_is_repeated():
    rng = np.random.default_rng(0)
    in_group, age, alone = rng.integers(0, 2, 50) * 1.0, rng.normal(6e8, 1e8, 50), np.eye(50)[0]
    values = rng.normal(size=50) + 2 * in_group + age / 1e8
    fit = OLS(values, np.column_stack([in_group, age / 1e8, alone, np.ones(50)])).fit()
    found = difference(values, in_group, np.column_stack([age, alone, 2 * age, np.ones(50)]))
    assert found.effect == pytest.approx(fit.params[0])
    assert fit.pvalues[0] * 0.999 <= found.p < 1e-6


def test_groups_that_share_one_patients_lab_still_have_an_interval():
    in_group, lab = np.array([0.0, 0, 0, 1, 1, 1, 1]), np.array([[0.0, 0, 1, 1, 2, 2, 2]]).T
    labs = 1.0 * (lab == [0, 1, 2])
    found = difference(np.array([1.0, 2, 3, 9, 5, 7, 6]), in_group, labs)
    fit = OLS([1, 2, 3, 9, 5, 7, 6], np.column_stack([in_group, labs])).fit()
    assert found == pytest.approx([6, *fit.conf_int()[0], fit.pvalues[0]])


def test_intervals_hold_when_the_small_group_varies_more():
    rng, in_group = np.random.default_rng(0), np.repeat([0.0, 1.0], [40, 5])
    found = [difference(rng.normal(0, 1 + 3 * in_group), in_group, nothing(45)) for _ in range(400)]
    assert 0.92 < np.mean([one.ci_low < 0 < one.ci_high for one in found]) < 0.98


def test_cohorts_with_no_effect_seldom_give_a_finding_and_intervals_cover_a_planted_one():
    question, found = BOTH._replace(adjust=["age"]), []
    for seed in range(200):
        table = simulate_cohort(seed, features=5)
        null = read_study(table, question, None)
        # The effects are planted afterwards, so that the table is read only once.
        planted = null._replace(
            features=null.features[[PLANTED]].add(4 * null.groups.cat.codes, axis=0),
            outcomes=simulate_cohort(seed, features=5, hazard_ratio=2)[["months", "died"]]
            .set_axis(["time", "event"], axis=1)
            .set_axis(null.table.index),
        )
        shift = compare_groups(planted).table.iloc[0]
        ratio = relate_to_survival(planted._replace(features=null.features[[PLANTED]])).table.iloc[
            0
        ]
        found.append(
            [
                len(compare_groups(null).findings) > 0,
                len(relate_to_survival(null).findings) > 0,
                shift.ci_low < 4 < shift.ci_high,
                ratio.ci_low < 2 ** (ratio.sd / 5) < ratio.ci_high,
            ]
        )
    # Each share of 200 has a standard error of 1.5%.
    assert np.mean(found, axis=0) == pytest.approx([0.05, 0.05, 0.95, 0.95], abs=0.035)


def test_a_feature_that_orders_the_deaths_has_no_hazard_ratio():
    times = np.arange(1.0, 13)
    with pytest.raises(Untestable, match="no finite estimate"):
        hazard_ratio(-times, times, np.ones(12), nothing(12))


def test_a_level_without_events_leaves_the_hazard_ratio_of_the_others():
    rng = np.random.default_rng(0)
    values, is_spared = rng.normal(size=60), np.arange(60) >= 50
    times, events = rng.exponential(np.exp(-values)), 1.0 * ~is_spared
    whole = hazard_ratio(values, times, events, 1.0 * is_spared[:, None])
    others = hazard_ratio(values[:50], times[:50], events[:50], nothing(50))
    assert whole.p == pytest.approx(others.p, rel=1e-3)


def test_hazards_that_cross_are_noted():
    rng = np.random.default_rng(0)
    table = simulate_cohort(0, sizes=(100, 100), features=5).assign(died=1)
    table["months"] = rng.weibull(np.where(table[PLANTED] > 40, 0.6, 3))
    found = relate_to_survival(read_study(table, BOTH, None)).table.set_index("feature")
    assert DRIFTING in found.loc[PLANTED, "note"]
    steady = simulate_cohort(0, sizes=(100, 100), features=5, hazard_ratio=2)
    assert DRIFTING not in "".join(relate_to_survival(read_study(steady, BOTH, None)).table["note"])


def test_a_hazard_ratio_that_rests_on_one_patient_is_no_finding():
    table = simulate_cohort(1, features=5).dropna()
    table.loc[table.query("died == 1")["months"].nsmallest(2).index[-1], PLANTED] = 400
    screen = relate_to_survival(read_study(table, BOTH, None))
    first = screen.table.iloc[0]
    assert (first.feature, first.q < 0.05, first.note) == (PLANTED, True, UNCONFIRMED)
    assert screen.findings.empty


def test_a_difference_that_fades_with_ranks_is_noted():
    table = simulate_cohort(0, features=1)
    table[PLANTED] = [*range(30), *np.arange(21) - 0.5, *range(900, 909)]
    assert compare_groups(read_study(table, BOTH, None)).findings["note"].tolist() == [FRAGILE]


def test_the_likelihood_ratio_is_that_of_statsmodels_two_models():
    rng = np.random.default_rng(0)
    design, events = rng.normal(size=(50, 2)), rng.integers(0, 2, 50) * 1.0
    times = rng.exponential(np.exp(design.sum(axis=1) / 2))
    both, alone = (PHReg(times, one, events).fit().llf for one in (design, design[:, 1:]))
    found = hazard_ratio(design[:, 0], times, events, design[:, 1:])
    assert found.likelihood_ratio_p == pytest.approx(stats.chi2.sf(2 * (both - alone), 1))
