"""The report of a comparison, and its paragraph of methods."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version

from wsi_pipeline.cohort.features import MIN_NUCLEI, NUCLEAR
from wsi_pipeline.core.words import abridged, listed
from wsi_pipeline.report.page import file_url, render_page
from wsi_pipeline.statistics.figures import Picture, p_text, ratio_text, title
from wsi_pipeline.statistics.screen import FINDING_Q, Screen
from wsi_pipeline.statistics.study import Study

MARK = "<title>Comparison: "
"""The text that tells this report from any other page."""


def describe_methods(study: Study, groups: Screen | None, survival: Screen | None) -> str:
    """The statistical methods, as sentences for a paper."""
    question, sentences = study.question, []
    patients = len(study.patients(study.groups.notna() | study.outcomes["time"].notna()))
    sentences.append(
        f"The patient was the unit of analysis (n = {patients:,}), and the nuclei of a patient's "
        "slides were pooled."
    )
    if others := study.table["patient_id"].nunique() - patients:
        were = "were" if others > 1 else "was"
        sentences.append(f"Another {others:,} {were} left out for lack of usable data.")
    if study.organs.any():
        sentences.append("Each organ was analysed separately.")
    if any(name.endswith(tuple(f"_{one}" for one in NUCLEAR)) for name in question.features):
        sentences.append(
            f"Nuclear features were computed within each cell type, from at least {MIN_NUCLEI} "
            "nuclei."
        )
    if groups and len(groups.table):
        reference, *compared = (
            f"{name} (n = {size:,})" for name, size in study.group_sizes.items()
        )
        sentences.append(
            f"For {question.group}, {listed(compared)} {'were each' if compared[1:] else 'was'} "
            f"compared with {reference} by linear regression of {_features(groups)}. Differences "
            "in means are given with 95% confidence intervals, taking the wider of the classical "
            "interval and the heteroscedasticity-robust one (HC2, with Bell-McCaffrey degrees of "
            "freedom)."
        )
    if survival and len(survival.table):
        known = study.outcomes.loc[study.followed]
        sentences.append(
            f"Cox regression, with Efron's method for ties, related {_features(survival)} to the "
            f"time to event ({known['event'].sum():,.0f} events in {len(known):,} patients). "
            "Hazard ratios are for one standard deviation of the feature, with Wald's 95% "
            "confidence intervals and tests. Proportional hazards were checked by testing scaled "
            "Schoenfeld residuals against the rank of time. Kaplan-Meier curves were split at the "
            "median for display only."
        )
    if question.adjust:
        kinds = [
            f"{name} ({'categorical' if values.dtype == 'category' else 'continuous'})"
            for name, values in study.covariates.items()
        ]
        sentences.append(f"All models were adjusted for {listed(kinds)}.")
    families = [
        f"the {len(screen.table):,} {kind}"
        for screen, kind in ((groups, "comparisons of groups"), (survival, "Cox models"))
        if screen and len(screen.table) > 1
    ]
    sentences.append("Each model used the patients with complete data, and tests were two-sided.")
    if families:
        sentences.append(
            f"P-values were corrected by the Benjamini-Hochberg procedure over "
            f"{' and, separately, over '.join(families)}, and q < {FINDING_Q} was taken as "
            "significant."
        )
    if survival and len(survival.table):
        sentences.append("A hazard ratio had also to be significant by the likelihood-ratio test.")
    sentences.append(
        f"Statistics were computed with statsmodels {version('statsmodels')} and SciPy "
        f"{version('scipy')}."
    )
    return " ".join(sentences)


def _features(screen: Screen) -> str:
    names = screen.table["feature"].unique()
    return f"each of {len(names):,} features" if len(names) > 1 else str(names[0])


def render_comparison(
    study: Study,
    screens: dict[str, Screen],
    pictures: Sequence[Picture],
    warnings: Sequence[str],
    methods: str,
) -> str:
    """The page. ``screens`` has those of "groups" and "survival" that were asked for."""
    untested: dict[str, dict[str, str]] = {}
    for name, screen in screens.items():
        by_reason = defaultdict(list)
        for organ, feature, reason in screen.untested:
            by_reason[reason].append(f"{feature} ({organ})" if organ else feature)
        untested[name] = {why: abridged(dict.fromkeys(own), 200) for why, own in by_reason.items()}
    return render_page(
        "comparison.html",
        question=study.question,
        screens=screens,
        untested=untested,
        sizes=study.group_sizes,
        followed=len(study.followed),
        events=int(study.outcomes["event"][study.followed].sum()),
        left_out=study.left_out.groupby(["left_out_of", "reason"])["patient"].agg(list).items(),
        pictures=[(one, file_url(one.svg, "svg+xml")) for one in pictures],
        warnings=warnings,
        methods=methods,
        finding_q=FINDING_Q,
        feature_title=title,
        p_text=p_text,
        ratio_text=ratio_text,
    )
