"""Files of classifiers: reading one, and finding the slides that it was made for."""

import logging
import os
from collections.abc import Sequence

from pydantic import ValidationError

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.pipeline.settings import Settings

logger = logging.getLogger(__name__)

NONE = "none"
MAX_FILE_BYTES = 5_000_000

ClassifierChoice = PathLike | Classifier | None
"""A file from ``classify``, or "none" for the built-in types."""


def read_classifier(named: ClassifierChoice) -> Classifier | None:
    if named is None or isinstance(named, Classifier):
        return named
    if os.fspath(named).lower() == NONE:
        return None
    advice = f"Give a file that `wsi-pipeline classify` wrote, or {NONE}."
    try:
        with Folder(named).open() as file:
            return Classifier.model_validate_json(file.read(MAX_FILE_BYTES))
    except OSError as error:
        raise UsageError(f"{named}: {error.strerror or 'no such file'}. {advice}") from error
    except ValidationError as error:
        raise UsageError(f"{named} is not a classifier, or is damaged. {advice}") from error


def classifier_for(
    classifier: Classifier | None, detector: Detector, settings: Settings
) -> Classifier | None:
    """The classifier, if it was made for this detector and these stains."""
    fits = classifier and (classifier.detector, classifier.stains) == _analysis(detector, settings)
    return classifier if fits else None


def check_classifier(
    named: object, classifier: Classifier, analyses: Sequence[tuple[Detector, Settings]]
) -> None:
    """Refuse a classifier that fits none of the slides, and say if it fits only some."""
    others = [one for one in analyses if classifier_for(classifier, *one) is None]
    if not others:
        return
    detector, stains = _analysis(*others[0])
    source = "The classifier" if isinstance(named, Classifier) else named
    problem = (
        f"{source} was made for the features of {classifier.detector} on "
        f"{' and '.join(classifier.stains)}, not of {detector} on {' and '.join(stains)}"
    )
    if len(others) == len(analyses):
        raise UsageError(f"{problem}. Make one for these slides with `classify --examples`.")
    logger.warning("%s. It is not applied to those slides (%d).", problem, len(others))


def _analysis(detector: Detector, settings: Settings) -> tuple[str, tuple[str, ...]]:
    return detector.name, tuple(stain.name for stain in settings.stain.priors)
