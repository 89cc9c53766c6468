"""Files of classifiers: reading one, and finding the slides that it was made for."""

import logging
import os
from collections.abc import Sequence

from pydantic import ValidationError

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS
from wsi_pipeline.nuclei.detector import Detector, features_of
from wsi_pipeline.pipeline.settings import Settings

logger = logging.getLogger(__name__)

NONE = "none"
MAX_FILE_BYTES = 5_000_000

_RELEARN = (
    "Run the slides of its examples again with --overwrite, and then learn it again: "
    "`wsi-pipeline classify RESULTS --examples RESULTS/review/examples -o NEW.json`, "
    "or with your own folder of examples."
)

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
    """Refuse a classifier that fits none of the slides, and say if it fits only some.

    ``named`` is None for the one that a folder remembers. That is never refused, and is only
    mentioned if the first network's features are all that stands in its way.
    """
    others = [one for one in analyses if classifier_for(classifier, *one) is None]
    if not others:
        return
    detector, stains = _analysis(*others[0])
    source = "The classifier" if named is None or isinstance(named, Classifier) else named
    if (classifier.detector, classifier.stains) == (NETWORK, stains) and detector != SGMS:
        problem = f"{source} was learnt on the first network, whose features the present one lacks"
        advice = _RELEARN
    elif named is None:
        return
    else:
        problem = (
            f"{source} was made for the features of {classifier.detector} on "
            f"{' and '.join(classifier.stains)}, not of {detector} on {' and '.join(stains)}"
        )
        advice = "Make one for these slides with `classify --examples`."
    if len(others) == len(analyses) and named is not None:
        raise UsageError(f"{problem}. {advice}")
    logger.warning("%s. It is not applied to those slides (%d). %s", problem, len(others), advice)


def _analysis(detector: Detector, settings: Settings) -> tuple[str, tuple[str, ...]]:
    return features_of(detector), tuple(stain.name for stain in settings.stain.priors)
