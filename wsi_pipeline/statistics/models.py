"""The two models that a feature is put into: a linear one for groups, and Cox's for survival.

Each takes arrays with an entry for every patient, and none missing.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, stats
from statsmodels.duration.hazard_regression import PHReg, PHRegResults
from statsmodels.regression.linear_model import OLS

Values = NDArray[np.float64]

MIN_GROUP, MIN_EVENTS = 3, 3
_NEGLIGIBLE = 1e-8
_INFINITE_ERROR = 50
"""A standard error of a log hazard ratio above this means that it has run off to infinity."""
_SEPARATED = "the events can be predicted perfectly, so the hazard ratio has no finite estimate"


class Untestable(Exception):
    """The data cannot answer the question. The message says why."""


class Estimate(NamedTuple):
    """An effect, its 95% interval, and the two-sided p-value for there being none."""

    effect: float
    ci_low: float
    ci_high: float
    p: float


def _estimate(effect: float, error: float, freedom: float) -> Estimate:
    margin = error * stats.t.ppf(0.975, freedom)
    p = 2 * stats.t.sf(abs(effect) / error, freedom)
    return Estimate(effect, effect - margin, effect + margin, p)


def _basis(columns: Values) -> Values:
    """Orthonormal columns that span the same as these, once centred. Repeats do no harm."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    return linalg.orth(stats.zscore(varying), _NEGLIGIBLE) if varying.size else varying


def _unexplained(values: Values, basis: Values) -> Values | None:
    """What a `_basis` and a constant leave of some values; None if they leave nothing."""
    centred = values - values.mean()
    rest = centred - basis @ (basis.T @ centred)
    return rest if rest @ rest > _NEGLIGIBLE * (centred @ centred) else None


def _require_variation(values: Values) -> None:
    if len(values) - np.unique(values, return_counts=True)[1].max() < MIN_GROUP:
        raise Untestable("all or nearly all patients have the same value")


def difference(values: Values, in_group: Values, others: Values) -> Estimate:
    """How much higher a feature's mean is in one group than in the reference group.

    The classical interval is too narrow if the smaller group varies more, and the robust one if
    a small group happens to vary little. So the wider is given. The robust one is HC2, with the
    degrees of freedom of Bell and McCaffrey. For two equal groups both are Student's.

    Args:
        values: The feature.
        in_group: 1 for the group's patients, else 0.
        others: Shape (patients, columns): the covariates, and a column for each further group.
    """
    _require_variation(values)
    basis = _basis(others)
    if (contrast := _unexplained(in_group, basis)) is None:
        raise Untestable("the groups cannot be told apart from the covariates")
    design = np.column_stack([in_group, np.ones(len(values)), basis])
    if len(values) - design.shape[1] < 2:
        raise Untestable("there are too few patients for so many covariates")
    fit = OLS(values, design).fit()
    if fit.rsquared > 1 - _NEGLIGIBLE:
        raise Untestable("the groups and covariates leave no variation to test against")

    classical = _estimate(fit.params[0], fit.bse[0], fit.df_resid)
    span = np.linalg.qr(design)[0]
    leverage = (span**2).sum(axis=1)
    # A patient who is fitted exactly, as one alone in a lab is, says nothing of the spread.
    slack = np.where(leverage < 1 - _NEGLIGIBLE, 1 - leverage, np.inf)
    weights = (contrast / (contrast @ contrast)) ** 2 / slack
    if (error := np.sqrt(weights @ fit.resid**2)) < _NEGLIGIBLE * fit.bse[0]:
        return classical
    spread = weights**2 @ (1 - 2 * leverage) + ((span.T * weights @ span) ** 2).sum()
    robust = _estimate(fit.params[0], error, (weights @ (1 - leverage)) ** 2 / spread)
    wider = max(classical, robust, key=lambda one: one.ci_high)
    return wider._replace(p=max(classical.p, robust.p))


class Cox(PHReg):
    """statsmodels' Cox model with Efron's ties, for patients who are sorted by time.

    PHReg sums over the risk sets in a Python loop, which takes a fifth of a second for each
    feature of a large cohort. Here the same sums are cumulative ones.
    """

    def __init__(self, times: Values, design: Values, events: Values) -> None:
        super().__init__(times, design, status=events, ties="efron")
        self._dead = np.flatnonzero(events)
        at = times[self._dead]
        self._first_at_risk = np.searchsorted(times, at)
        self._events_seen = np.searchsorted(at, times, "right")
        _, self._first_tied, self._tie, tied = np.unique(at, True, True, True)
        self._gone = (np.arange(len(at)) - self._first_tied[self._tie]) / tied[self._tie]

    def _over_ties(self, values: Values) -> Values:
        """Sum some values, for each event, over the events at the same time."""
        return np.add.reduceat(values, self._first_tied)[self._tie]

    def _risk_sets(self, params: Values) -> tuple[Values, Values, Values]:
        """The log risks, and at each event the total risk and the weighted mean of the design."""
        log_risks = self.exog @ params
        log_risks = np.maximum(log_risks - log_risks.max(), -600)
        weighted = np.exp(log_risks)[:, None] * np.insert(self.exog, 0, 1, axis=1)
        sums = weighted[::-1].cumsum(axis=0)[::-1][self._first_at_risk]
        sums -= self._gone[:, None] * self._over_ties(weighted[self._dead])
        return log_risks, sums[:, 0], sums[:, 1:] / sums[:, :1]

    def loglike(self, params: Values) -> float:
        log_risks, totals, _ = self._risk_sets(params)
        return float(np.sum(log_risks[self._dead] - np.log(totals)))

    def score(self, params: Values) -> Values:
        return (self.exog[self._dead] - self._risk_sets(params)[2]).sum(axis=0)

    def hessian(self, params: Values) -> Values:
        log_risks, totals, means = self._risk_sets(params)
        hazards = np.append(0, np.cumsum(1 / totals))[self._events_seen]
        hazards[self._dead] -= self._over_ties(self._gone / totals)
        return means.T @ means - self.exog.T * (np.exp(log_risks) * hazards) @ self.exog


class Hazard(NamedTuple):
    """The hazard ratio for one standard deviation of a feature, with Wald's interval and test."""

    hazard_ratio: float
    ci_low: float
    ci_high: float
    p: float
    likelihood_ratio_p: float
    """Wald's test is too ready where a few patients have extreme values, and this one is not."""
    proportional_hazards_p: float
    """Grambsch and Therneau's test of the scaled Schoenfeld residuals against the rank of time."""


def _fit(times: Values, design: Values, events: Values) -> PHRegResults:
    try:
        # Newton's plain steps can overshoot on a skewed feature. Those in a trust region cannot.
        with warnings.catch_warnings(action="ignore"):
            return Cox(times, design, events).fit(
                method="minimize", min_method="trust-exact", gtol=1e-8
            )
    except ValueError as error:  # The likelihood has no peak, and so there is no covariance.
        raise Untestable(_SEPARATED) from error


def hazard_ratio(values: Values, times: Values, events: Values, covariates: Values) -> Hazard:
    """Fit Cox's model to a feature and the covariates.

    Args:
        values: The feature.
        times: The follow-up times.
        events: 1 for an event, and 0 for censoring.
        covariates: Shape (patients, columns).
    """
    if events.sum() < MIN_EVENTS:
        raise Untestable(f"there are fewer than {MIN_EVENTS} events among the patients who have it")
    _require_variation(values)
    basis = _basis(covariates)
    if _unexplained(values, basis) is None:
        raise Untestable("it cannot be told apart from the covariates")
    if events.sum() <= 1 + basis.shape[1]:
        raise Untestable("there are too few events for so many covariates")
    design = np.column_stack([stats.zscore(values, ddof=1), basis * np.sqrt(len(values))])
    order = np.argsort(times, kind="stable")
    times, design, events = times[order], design[order], events[order]
    fit = _fit(times, design, events)
    if not 0 < fit.bse[0] < _INFINITE_ERROR:
        raise Untestable(_SEPARATED)
    *log_ratio, p = _estimate(fit.params[0], fit.bse[0], np.inf)
    without = _fit(times, design[:, 1:], events).llf if basis.size else fit.model.loglike([0])

    residuals = fit.schoenfeld_residuals[events == 1] @ fit.cov_params()[0] / fit.bse[0]
    ranks = stats.rankdata(times[events == 1])
    drift = residuals @ stats.zscore(ranks) if np.ptp(ranks) else np.nan
    checks = stats.chi2.sf([2 * (fit.llf - without), drift**2], 1)
    return Hazard._make([*np.exp(log_ratio), p, *checks])
