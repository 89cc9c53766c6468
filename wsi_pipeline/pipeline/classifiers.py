"""Files of classifiers: reading one, and finding the slides that it was made for."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.core.config import PathLike, is_none
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS
from wsi_pipeline.nuclei.detector import Detector, features_of
from wsi_pipeline.pipeline.settings import Settings

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 5_000_000

_RELEARN = (
    "Run the slides of its examples again with --overwrite, and then learn it again: "
    "`wsi-pipeline classify RESULTS --examples RESULTS/review/examples -o NEW.json`, "
    "or with your own folder of examples."
)

Kind = tuple[str, tuple[str, ...]]
"""The name of a detector's features, and the names of some stains."""

ClassifierChoice = PathLike | Classifier | None
"""A file from ``classify``, or "none" for the built-in types."""


class LostClassifier(NamedTuple):
    """Stands for the classifier of a stored result's types, which the folder no longer holds."""

    digest: str
    names: tuple[str, ...]


AnyClassifier = Classifier | LostClassifier


def read_classifier(named: ClassifierChoice) -> Classifier | None:
    if named is None or isinstance(named, Classifier):
        return named
    if is_none(named):
        return None
    advice = "Give a file that `wsi-pipeline classify` wrote, or none."
    try:
        with Folder(named).open() as file:
            return Classifier.model_validate_json(file.read(MAX_FILE_BYTES))
    except OSError as error:
        raise UsageError(f"{named}: {error.strerror or 'no such file'}. {advice}") from error
    except ValidationError as error:
        raise UsageError(f"{named} is not a classifier, or is damaged. {advice}") from error


def kind_of(detector: Detector, settings: Settings) -> Kind:
    """The kind of slide that this detector and these stains make. A classifier fits one kind."""
    return features_of(detector), tuple(stain.name for stain in settings.stain.priors)


def check_classifier(named: object, classifier: Classifier, kinds: Sequence[Kind]) -> None:
    """Refuse a classifier that fits none of the slides, and say if it fits only some.

    ``named`` is None for the one that a folder remembers. That is never refused, and is only
    mentioned if the first network's features are all that stands in its way.
    """
    others = [one for one in kinds if one != (classifier.detector, classifier.stains)]
    if not others:
        return
    detector, stains = others[0]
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
    if len(others) == len(kinds) and named is not None:
        raise UsageError(f"{problem}. {advice}")
    logger.warning("%s. It is not applied to those slides (%d). %s", problem, len(others), advice)
