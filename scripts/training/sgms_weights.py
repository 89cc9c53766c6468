"""Choose the detector's parameters, and score each set under those chosen without it.

    python scripts/training/sgms_weights.py [--search]

It prints the weights for sgms/naive_bayes.py, from a logistic regression of every hypothesis's
overlap with an annotated nucleus. With --search it first tries each of `TRIALS` (some minutes).
The choices are made on cached pixels, and each left-out set is then scored as `evaluate` would.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from public_sets import DATA
from scipy.special import expit

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.evaluation.scoring import Score
from wsi_pipeline.evaluation.truth import Truth
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.candidates import Candidates, Finder, evened, fit_finder
from wsi_pipeline.nuclei.sgms.detector import SgmsModel, fit_judge
from wsi_pipeline.nuclei.sgms.naive_bayes import WEIGHTS
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.pipeline.settings import load_settings
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import unmix_fixed

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.nucleus_cases import (
    OUTLINED_SETS,
    RENDERED,
    SETS,
    Field,
    annotated_fields,
    giant_field,
    rendered_field,
    score_field,
)

SHARES = {"monuseg_train": 1.0, "tnbc": 3.0, "consep": 1.5, "rendered": 1.5}
ENLARGED_SHARE = 0.2
"""What a hypothesis weighs in the regression, so that the largest set does not decide alone."""
TRIALS = {
    "bandwidth": (0.2, 0.45),
    "guide_weight": (0.3, 2.5),
    "iterations": (2,),
    "threshold_share": (0.06, 0.2),
    "background_um": (1.5, 2.6),
    "background_share": (0.7, 1.0),
    "depth_weight_um": (3.5, 14),
    "smoothing_um": (0.5, 0.9),
    "coarse_um": (1.0, 1.6),
    "min_area_um2": (2, 4.5),
}
PROBABILITIES = (0.14, 0.18, 0.22, 0.26, 0.3)


class Case(NamedTuple):
    """A field as the detector sees it."""

    group: str
    field: Field
    tile: Tile
    stains: StainModel
    mpp: float
    host: Tile | None = None
    """For an enlarged field, which only teaches: the usual one, to which the model is fitted."""

    @property
    def truth(self) -> Truth:
        """The field's truth on a whole multiple of the tile's pixels, which its own need not be."""
        if (labels := self.field.truth.labels) is None:
            return self.field.truth
        zoom = round(ratio := self.mpp / self.field.mpp)
        rows, columns = (
            ((np.arange(zoom * side) + 0.5) * ratio / zoom).astype(int).clip(max=size - 1)
            for side, size in zip(self.tile.rgb.shape, labels.shape, strict=False)
        )
        return Truth.of_labels(labels[np.ix_(rows, columns)])


class Prepared(NamedTuple):
    """All that does not depend on the weights."""

    case: Case
    finder: Finder
    candidates: Candidates
    sample: Candidates
    targets: np.ndarray | None
    """From 0 for a hypothesis that is no nucleus to 1 for one that is exactly one."""


class Trial:
    """sgms with other weights. It notes what it was last fitted to."""

    name = "trial"

    def __init__(self, settings: DetectionSettings, weights: dict[str, float] = WEIGHTS) -> None:
        self.settings, self.weights = settings, weights

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> SgmsModel:
        self.seen = *sample, stains, mpp
        finder = fit_finder(sample, stains, self.settings, mpp=mpp)
        return fit_judge(finder, [find(finder, tile) for tile in sample], stains, self.weights)


def find(finder: Finder, tile: Tile) -> Candidates:
    return finder.find(evened(tile, finder.yardstick))


def load_cases() -> list[Case]:
    """Rendered nuclei are included, because annotated fields have few giants and no DAB."""
    groups = {name: annotated_fields(DATA / "nuclei" / name) for name in SETS}
    rendered = [*map(rendered_field, RENDERED), giant_field()]
    groups["rendered"] = [field for field in rendered if len(field.truth.centres)]
    cases, recorder = [], Trial(DetectionSettings())
    for group, fields in groups.items():
        for field in fields:
            settings = load_settings(stains=field.stains)
            analyse_image(field.rgb, settings, mpp=field.mpp, detector=recorder)
            cases.append(Case(group, field, *recorder.seen))
    return cases + [
        enlarge(case) for case in cases if case.group in OUTLINED_SETS and case.field.mpp < 0.3
    ]


def enlarge(case: Case) -> Case:
    """A corner at full resolution, whose nuclei then seem twice as wide as the slide's others."""
    rgb, labels = case.field.rgb[:400, :400].copy(), case.field.truth.labels[:400, :400]
    field = Field(case.field.name, rgb, case.mpp, Truth.of_labels(labels))
    return case._replace(field=field, tile=Tile(rgb, unmix_fixed(rgb, case.stains)), host=case.tile)


@kernel
def compare_spans(starts, runs, zoom, truth, true_areas, centres, overlaps, held):
    """Each shape's best intersection over union with a true nucleus, and the centres it holds."""
    shared = np.zeros(len(true_areas), np.int64)
    for index in range(len(overlaps)):
        area = 0
        for finish in range(2):
            for run in runs[starts[index] : starts[index + 1]]:
                for y in range(zoom * run[0], zoom * run[0] + zoom):
                    for x in range(zoom * run[1], zoom * run[2]):
                        label = truth[y, x]
                        if not finish:
                            area += 1
                            shared[label] += 1
                            held[index] += centres[y, x]
                        elif label and shared[label]:
                            union = area + true_areas[label] - shared[label]
                            overlaps[index] = max(overlaps[index], shared[label] / union)
                            shared[label] = 0


def prepare(case: Case, settings: DetectionSettings) -> Prepared:
    finder = fit_finder([case.host or case.tile], case.stains, settings, mpp=case.mpp)
    candidates, truth = find(finder, case.tile), case.truth
    sample = find(finder, case.host) if case.host else candidates
    if truth.labels is None:
        return Prepared(case, finder, candidates, sample, None)
    overlaps, held = np.zeros((2, len(candidates.features.area)))
    spans = finder.spans(candidates, np.arange(len(held)))
    centres = np.zeros(truth.labels.shape, np.uint8)
    np.add.at(centres, tuple(np.rint(truth.centres).astype(int).T[::-1]), 1)
    zoom, areas = round(case.mpp / case.field.mpp), np.bincount(truth.labels.ravel())
    compare_spans(*spans, zoom, truth.labels, areas, centres, overlaps, held)
    targets = np.clip(overlaps / 0.35 - 1, 0, 1) * np.where(held == 1, 1, 0.3)
    return Prepared(case, finder, candidates, sample, targets)


def fit_model(
    one: Prepared, weights: dict[str, float], probability: float | None = None
) -> SgmsModel:
    settings = one.finder.settings
    settings = settings.model_copy(
        update={"min_probability": probability or settings.min_probability}
    )
    finder = one.finder.model_copy(update={"settings": settings})
    return fit_judge(finder, [one.sample], one.case.stains, weights)


def fit_weights(prepared: list[Prepared]) -> dict[str, float]:
    """The terms depend on each slide's statistics, and those on the weights.

    So this goes round a few times, and moves halfway each time, or it would swing to and fro.
    """
    prepared = [one for one in prepared if one.targets is not None]
    targets = np.concatenate([one.targets for one in prepared])
    each = [ENLARGED_SHARE if one.case.host else SHARES[one.case.group] for one in prepared]
    shares = np.repeat(each, [len(one.targets) for one in prepared])
    weights = WEIGHTS
    for _ in range(4):
        pairs = [(fit_model(one, weights).judge, one.candidates.features) for one in prepared]
        tables = [judge.terms(features) for judge, features in pairs]
        fixed = np.concatenate([judge.safeguards(features) for judge, features in pairs])
        terms = np.array(
            [np.concatenate([one[name] for one in tables]) for name in tables[0]], float
        )
        values, ridge = np.zeros(len(terms)), np.diag(1e-4 * shares.sum() * terms.var(axis=1))
        for _ in range(8):
            chances = expit(fixed + values @ terms)
            curvature = (terms * (shares * chances * (1 - chances))) @ terms.T + ridge
            slope = terms @ (shares * (targets - chances)) - ridge @ values
            values += np.linalg.solve(curvature, slope)
        weights = {
            name: (weights[name] + new) / 2 for name, new in zip(tables[0], values, strict=True)
        }
    return {name: float(f"{weight:.3g}") for name, weight in weights.items()}


def pooled(
    prepared: list[Prepared], name: str, weights: dict[str, float], probability: float | None = None
) -> Score:
    total = Score()
    for one in prepared:
        if one.case.group == name and not one.case.host:
            labels = fit_model(one, weights, probability).refine(one.candidates)
            zoom = round(one.case.mpp / one.case.field.mpp)
            total += one.case.truth.score(labels.repeat(zoom, 0).repeat(zoom, 1))
    return total


def merit(prepared: list[Prepared], names: list[str], *choice: object) -> float:
    """The mean of centre F1 and panoptic quality over some sets."""
    scores = [pooled(prepared, name, *choice) for name in names]
    return float(np.mean([(score.f1, score.panoptic_quality) for score in scores]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", action="store_true")
    arguments, cases, default = parser.parse_args(), load_cases(), DetectionSettings()
    folds = {out: [name for name in OUTLINED_SETS if name != out] for out in SETS}

    def train(prepared: list[Prepared], out: str) -> dict[str, float]:
        return fit_weights([one for one in prepared if one.case.group != out])

    # Each fold takes every single change that its own sets prefer to the default.
    changes = {out: {} for out in folds}
    if arguments.search:
        merits = {}
        trials = [(key, value) for key in TRIALS for value in TRIALS[key]]
        for trial in [None, *trials]:
            settings = default.model_copy(update=dict([trial] if trial else []))
            prepared = [prepare(case, settings) for case in cases if case.group in SHARES]
            for out, names in folds.items():
                merits[trial, out] = merit(prepared, names, train(prepared, out))
                if merits[trial, out] > merits[None, out] + 0.001:
                    changes[out].setdefault(trial[0], trial[1])
            print(f"{trial or 'default'}: {merits[trial, SETS[-1]]:.4f}", flush=True)

    for out, names in folds.items():
        settings = default.model_copy(update=changes[out])
        prepared = [prepare(case, settings) for case in cases]
        weights = train(prepared, out)
        probability = max(PROBABILITIES, key=lambda chance: merit(prepared, names, weights, chance))
        chosen = changes[out] | {"min_probability": probability}
        detector = Trial(settings.model_copy(update=chosen), weights)
        fields = [case.field for case in cases if case.group == out and not case.host]
        score = sum((score_field(field, detector=detector) for field in fields), Score())
        print(f"{out} left out: F1 {score.f1:.3f}, PQ {score.panoptic_quality or 0:.3f}, {chosen}")
    print("WEIGHTS =", fit_weights([prepare(case, default) for case in cases]))


if __name__ == "__main__":
    main()
