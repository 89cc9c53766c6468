"""Score detection against annotations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.evaluation.dataset import Example, compare, find_examples
from wsi_pipeline.evaluation.overlay import draw_errors
from wsi_pipeline.evaluation.scoring import Score
from wsi_pipeline.evaluation.types import compare_types, read_types
from wsi_pipeline.nuclei.detector import Detector, abilities_of
from wsi_pipeline.pipeline.classifiers import ClassifierChoice, read_classifier
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The scores of a folder of images."""

    images: dict[str, Score]
    types: Confusion = field(default_factory=Confusion)
    """The true and the given types of the detected nuclei whose type is annotated."""

    @property
    def pooled(self) -> Score:
        """The score of all images as one, in which every nucleus weighs the same."""
        return sum(self.images.values(), Score())

    def to_json(self) -> dict[str, Any]:
        """Counts and measures, under ``pooled``, by name under ``images``, and ``types``."""
        images = {name: score.model_dump() | score.rates() for name, score in self.images.items()}
        scores = {"pooled": self.pooled.model_dump() | self.pooled.rates(), "images": images}
        types = {"balanced_accuracy": self.types.balanced_accuracy, "confusion": self.types.table}
        return scores | {"types": types} if self.types.counts else scores

    def __repr__(self) -> str:
        rates = self.pooled.rates()
        shown = [name for name in ("f1", "panoptic_quality") if rates[name] is not None]
        measures = "".join(f", {name} {rates[name]:.3f}" for name in shown)
        return f"<Evaluation: {len(self.images)} images, {self.pooled.true:,} nuclei{measures}>"


def evaluate(
    dataset: PathLike,
    *,
    mpp: float | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    stains: PathLike | None = None,
    detector: DetectorChoice = None,
    classifier: ClassifierChoice = None,
    overlays: PathLike | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Analyse each image of a folder as ``run`` would, and score it against its annotations.

    Beside ``NAME.png`` lies ``NAME.labels.png``, ``NAME.points.csv`` or ``NAME.geojson``.

    Args:
        dataset: The folder of images and annotations.
        mpp: Pixel size, in µm, of images that have none and are not in the folder's index.csv.
        config, settings, stains, detector, classifier: As for ``run``.
        overlays: A folder in which to draw each image's errors, as ``NAME.errors.png``.
        overwrite: Replace overlays that exist.
    """
    chosen = load_settings(config, settings, stains=stains)
    detector = choose_detector(detector, chosen)
    examples = find_examples(Path(dataset))
    pictures = {one.name: Path(overlays, f"{one.name}.errors.png") for one in examples if overlays}
    for path in pictures.values():
        check_free(path, overwrite=overwrite)
    return score_examples(examples, chosen, mpp, detector, read_classifier(classifier), pictures)


def score_examples(
    examples: Iterable[Example],
    settings: Settings,
    mpp: float | None,
    detector: Detector,
    classifier: Classifier | None = None,
    pictures: Mapping[str, Path] | None = None,
) -> Evaluation:
    """Analyse and score annotated images, and draw their errors in any ``pictures``, by name."""
    scores, types = {}, Confusion()
    known = classifier.names if classifier else abilities_of(detector).types
    for example in examples:
        comparison = compare(example, settings, mpp=mpp, detector=detector, classifier=classifier)
        scores[example.name] = comparison.truth.score(comparison.found)
        if comparison.called:
            marked = read_types(example.name, example.annotations)
            types += compare_types(marked, comparison.found, comparison.called, known)
        if pictures:
            with new_file(pictures[example.name], overwrite=True) as file:
                draw_errors(comparison).save(file, compress_level=1)
    return Evaluation(scores, types)
