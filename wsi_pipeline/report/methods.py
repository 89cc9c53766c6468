"""How slides were analysed, in sentences that can be pasted into a paper as they are."""

from collections import Counter
from collections.abc import Iterator, Sequence

from wsi_pipeline.classification.grades import BACKGROUND_FACTOR, BACKGROUND_MARGIN_OD, DEFINITE_OD
from wsi_pipeline.core.words import listed
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS
from wsi_pipeline.regions.tma.array_map import UNCERTAIN
from wsi_pipeline.report.listing import Row
from wsi_pipeline.spatial.numbers import figures
from wsi_pipeline.stain.model import ABOVE_TINGE_OD, SHARE_OF_STRONG, THRESHOLD_RANGE_OD
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.summary import Summary

_ARTEFACTS = {"find_ink": "pen ink", "find_folds": "folds", "find_blur": "areas out of focus"}
_COMPARTMENTS = {
    "nucleus": "its mean in the nucleus",
    "cytoplasm": "its mean in the cell's body, up to {body_um:g} µm from the nucleus",
    "membrane": "its peaks in 16 directions, up to {body_um:g} µm from the nucleus, averaged",
}
_CLOSED_MEMBRANES = " (up to 12 µm for a closed membrane, which counted for the cell within it)"
_AUTOMATIC = (
    f"That threshold was {SHARE_OF_STRONG:.0%} of the slide's strong stain, or {ABOVE_TINGE_OD:g} "
    f"above its negative nuclei if that was more, and kept between {THRESHOLD_RANGE_OD[0]:g} and "
    f"{THRESHOLD_RANGE_OD[1]:g}. Below {DEFINITE_OD:g}, a positive nucleus also had to reach "
    f"{BACKGROUND_FACTOR:g} times the median of the tissue within 8 µm, plus "
    f"{BACKGROUND_MARGIN_OD:g}."
)
_NESTS = "up to {join_um:g} µm apart, with the stroma between them"
_TUMOURS = {
    "drawn": "The tumour was taken from a drawn outline",
    "taught": f"The tumour was outlined around nests of the tumour class {_NESTS}",
    "epithelium": f"Nests of epithelium, benign or not, {_NESTS}, were taken for the tumour",
}
_OF_MAPS = {
    "tumour_mm2": "The tumour's border was where it met other tissue, and its inner and "
    "outer margins reached {margin_um:g} µm from there.",
    "tumour_positive_fraction": "Where a tumour was outlined, the hot spot and the tumour's own "
    "scores were of the cells inside it, or of its tumour cells if cells had been classed.",
    "stromal_til_percent": "Stromal TILs were the share of the tumour's stroma that mononuclear "
    "immune cells covered, each taken as its nucleus plus {immune_rim_um:g} µm (after Salgado et "
    "al., 2015).",
    "lymphoid_aggregates": "Lymphoid aggregates were compact patches of at least {aggregate_cells} "
    "immune cells, at {aggregate_per_mm2:,.0f} per mm² or more and twice the density around them.",
}
"""How each of these columns was made."""


def describe_analysis(results: Sequence[StoredSlide]) -> str:
    """The methods of some finished slides that share a ``settings_digest``, as one paragraph."""
    summaries = [result.summary for result in results]
    parts = (
        _slides(summaries),
        _tissue(summaries),
        _stains(summaries[0]),
        _nuclei(summaries[0]),
        _scores(results[0]),
        _tumour(results),
        _cores(results),
    )
    return " ".join(sentence for part in parts for sentence in part)


def describe_cohort(slides: Sequence[Row], cores: Sequence[Row], patients: Sequence[Row]) -> str:
    """What was left out of a cohort and how it was pooled, from the rows of its tables."""
    fates = {"failed": "could not be analysed", "unfinished": "remained unfinished"}
    fates |= {"no_tissue": "had no tissue", "missing": "had been lost", "rejected": "failed review"}
    fates |= dict.fromkeys(UNCERTAIN, "could not be placed with certainty")
    sentences = []
    for noun, rows in (("slides", slides), ("cores", cores)):
        if lost := Counter(fates[fate] for fate in map(_fate, rows) if fate in fates):
            why = listed(f"{count:,} {fate}" for fate, count in lost.items())
            sentences.append(
                f"Of {len(rows):,} {noun}, {why}, leaving {len(rows) - lost.total():,}."
            )
    if any(row.get("slides_pooled", 0) > 1 for row in patients):
        sentences.append(
            "A patient's slides of one stain, antibody and organ were pooled with equal weight for "
            "each nucleus."
        )
    return " ".join(sentences)


def _fate(row: Row) -> str:
    """The verdict, or else the status, that decides whether a slide or core counts."""
    verdict, core = row.get("qc_status"), row.get("core_status")
    if verdict == "rejected":
        return verdict
    return core if core == "missing" or (core in UNCERTAIN and not verdict) else row["run_status"]


def _on(count: int, total: int) -> str:
    """The end of a sentence that holds for only some of the slides."""
    return "." if count == total else f" ({count:,} of the {total:,} slides)."


def _slides(summaries: Sequence[Summary]) -> Iterator[str]:
    slides = f"The slides (n = {len(summaries):,}) were" if summaries[1:] else "The slide was"
    versions = listed(sorted({summary.version for summary in summaries}))
    sizes = sorted({f"{summary.grid.mpp:.2f}" for summary in summaries if summary.grid})
    span = " to ".join(dict.fromkeys(sizes[:1] + sizes[-1:]))
    yield f"{slides} analysed with wsi-pipeline {versions}{span and f' at {span} µm per pixel'}."


def _tissue(summaries: Sequence[Summary]) -> Iterator[str]:
    settings, total = summaries[0].settings.get("tissue", {}), len(summaries)
    sought = listed(name for key, name in _ARTEFACTS.items() if settings.get(key))
    yield f"Tissue was found automatically{sought and f', leaving out {sought}'}."
    if drawn := sum(summary.analysed_within == "regions" for summary in summaries):
        yield "Only drawn regions were analysed" + _on(drawn, total)
    if excluded := sum(summary.excluded_mm2 > 0 for summary in summaries):
        yield "Areas that had been marked for exclusion were left out" + _on(excluded, total)


def _stains(summary: Summary) -> Iterator[str]:
    names = listed(_in_sentence(stain.name) for stain in summary.stains)
    how = (
        "fixed vectors"
        if summary.settings.get("stain", {}).get("vectors")
        else "vectors fitted to each slide by a circular mixture of hues and non-negative matrix "
        "factorisation (Li and Plataniotis, 2017)"
    )
    yield f"The stains ({names}) were separated with {how}."


def _in_sentence(stain: str) -> str:
    title = stain_title(stain)
    return title if title.isupper() else title.lower()


def _nuclei(summary: Summary) -> Iterator[str]:
    name = summary.detector_name
    detectors = {
        SGMS: "stain-guided mean shift, watershed and Bayesian refinement (Zhou et al., 2013)",
        NETWORK: "the program's own U-Net, from optical densities",
    }
    other = f"a {'trained network' if name.startswith(f'{NETWORK}-') else 'detector'} named {name}"
    yield f"Nuclei were detected by {detectors.get(name, other)}."
    if summary.cell_types:
        by = "a classifier trained on marked examples" if summary.classifier else "the network"
        yield f"Cells were classed as {listed(summary.cell_types)} by {by}."
    yield (
        "Densities are per mm² of analysed tissue. Nuclei cut by a slide's edge were counted, but "
        "left out of size and shape."
    )


def _scores(result: StoredSlide) -> Iterator[str]:
    settings, model = result.summary.settings, result.summary.stain_model
    if model is None or model.positive_threshold_od is None:
        return
    if not (markers := markers_in(result.statistics["flags"])):  # Format 1 has no grades.
        yield f"Nuclei were positive from a mean optical density of {model.positive_threshold_od}."
        return
    score = settings["score"]
    for scoring in (one for one in result.summary.scorings if one.marker in markers):
        first, second, third = scoring.limits_od
        where = _COMPARTMENTS[scoring.compartment].format(**settings["measure"])
        if scoring.compartment == "membrane" and result.summary.stages["measure"].version > 3:
            where += _CLOSED_MEMBRANES
        if scoring.is_above_background:
            second, third = score["grade_2_od"], score["grade_3_od"]
        positive = "a threshold for each slide" if scoring.is_above_background else f"{first:g}"
        yield (
            f"Each cell was graded for {_in_sentence(scoring.marker.stain)} by {where}, in optical "
            f"density: positive (1+) from {positive}, 2+ from {second:g} and 3+ from {third:g}."
        )
        if scoring.is_above_background:
            yield _AUTOMATIC
    yield (
        "The positive fraction is the share of all cells that were positive. The H-score, from 0 "
        "to 300, is the sum of each grade times the percentage of cells that had it. The Allred "
        "score, from 0 to 8, adds a score for the positive fraction to the positive cells' mean "
        "grade. The hot spot is the most positive round window, of at most 1 mm in radius, that "
        f"held {score['hotspot_nuclei']:,} cells."
    )


def _tumour(results: Sequence[StoredSlide]) -> Iterator[str]:
    maps = [result.statistics["map"] for result in results]
    found = {name for one in maps for name in figures(one["slide"])}
    if "epithelium_mm2" in found:
        yield "Tissue was divided into epithelium and stroma by the prevailing cell type."
    if (settings := results[0].summary.settings.get("map")) is None:  # An earlier format has none.
        return
    sources = Counter(one["source"] for one in maps if one["source"])
    for source, count in sorted(sources.items()):
        yield _TUMOURS[source].format(**settings) + _on(count, len(maps))
    for column, sentence in _OF_MAPS.items():
        if column in found:
            yield sentence.format(**settings)


def _cores(results: Sequence[StoredSlide]) -> Iterator[str]:
    if arrays := sum(result.summary.is_array for result in results):
        yield (
            "Each core of a tissue microarray was given to its patient by the array's map, and "
            "measured on its own" + _on(arrays, len(results))
        )
        yield (
            "A patient's cores were pooled with equal weight for each nucleus. Doubled or "
            "displaced cores were pooled only if they had been accepted in review."
        )
