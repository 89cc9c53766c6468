"""The cell types that a network learns from a user's fields."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.evaluation.scoring import labels_at
from wsi_pipeline.evaluation.types import TypedCentres, known_as
from wsi_pipeline.training.fields import Singles

FEWEST_EXAMPLES = 20
_NO_TYPE = ("", "other", "unknown", "unclassified", "unlabeled", "unlabelled", "nucleus", "nuclei")


def choose_types(marked: Sequence[TypedCentres], known: Sequence[str]) -> dict[str, float]:
    """The types to learn, each with a weight that half evens out how common they are.

    They are the ``known`` ones if each annotated class is another of those, as Tumor, Lymphocyte
    and Stroma are. Otherwise they are the classes themselves.
    """
    spellings = {name.casefold(): name for one in marked[::-1] for name in one.types[::-1]}
    counts = Counter(spellings[name.casefold()] for one in marked for name in one.types)
    classes = sorted(
        name
        for name, count in counts.items()
        if count >= FEWEST_EXAMPLES and name.casefold() not in _NO_TYPE
    )
    are_known = len({known_as(name, known) for name in classes} - {None}) == len(classes)
    types = known if are_known or len(classes) < 2 else classes
    found = Counter(known_as(name, types) for name in counts.elements())
    mean = np.mean([found[name] for name in types])
    return {name: float(np.sqrt(mean / max(found[name], FEWEST_EXAMPLES))) for name in types}


def types_by_label(
    marked: TypedCentres, labels: NDArray[np.int32], weights: dict[str, float]
) -> Singles:
    """A field's ``types``, from its annotations and the result of `choose_types`."""
    names = list(weights)
    types = np.zeros((labels.max() + 1, len(names)), np.float32)
    for name, label in zip(marked.types, labels_at(labels, marked.centres), strict=True):
        if label and (known := known_as(name, names)):
            types[label, names.index(known)] = weights[known]
    return types
