"""The built-in cell types, and the other names that they go by."""

import re
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.logistic import softmax
from wsi_pipeline.nuclei.network.layers import CELL_TYPES, OUTPUT_STEP
from wsi_pipeline.regions.class_names import is_tumour, plain_name

EPITHELIAL, INFLAMMATORY, STROMAL = CELL_TYPES

CAVEAT = (
    "The built-in types were checked against annotations in breast, colon, kidney, prostate and "
    "lung, where about one in seven is wrong. Check them on your tissue, and teach your own with "
    "`classify` if they do not fit."
)

_COLOURS = (
    (230, 40, 30),
    (0, 200, 255),
    (0, 190, 70),
    (255, 200, 0),
    (255, 120, 0),
    (40, 70, 255),
    (200, 80, 255),
    (120, 80, 30),
    (0, 130, 130),
    (90, 90, 90),
)
_GRANULOCYTES = "granulocyte|neutrophil|eosinophil"
_FAMILIES = {
    EPITHELIAL: r"([\w-]+ )?(epitheli(al|um)|gland)|dcis|.* in.situ",
    INFLAMMATORY: rf"inflammatory|immune|(.* )?lymphocyte|s?til|plasma|macrophage|{_GRANULOCYTES}",
    STROMAL: r"stromal?|fibroblast|connective|muscle|(vascular )?endotheli(al|um)",
}


def family_of(name: str) -> str | None:
    """The built-in type that a class of this name is a kind of, if any."""
    matches = (family for family, names in _FAMILIES.items() if _is_one_of(names, name))
    return EPITHELIAL if is_tumour(name) else next(matches, None)


def is_granulocyte(name: str) -> bool:
    return _is_one_of(_GRANULOCYTES, name)


def _is_one_of(names: str, name: str) -> bool:
    return bool(re.fullmatch(f"({names})( cell)?s?", plain_name(name)))


def column_names(types: Sequence[str]) -> dict[str, str]:
    """The word that stands for each type in the names of columns: lower case, and unique."""
    names: dict[str, str] = {}
    for name in types:
        signed = re.sub(r"-(?!\w)", " neg", name.casefold().replace("+", " pos "))
        names[name] = "_".join(re.findall(r"[^\W_]+", signed)) or "type"
        while list(names.values()).count(names[name]) > 1:
            names[name] += "_2"
    return names


def neighbour_groups(types: Sequence[str]) -> dict[str, list[str]]:
    """The types that each column of neighbours counts, by the word that it begins with.

    Each family has a column. A type has its own too if it is of no family, or shares its family.
    """
    families = {one: [name for name in types if family_of(name) == one] for one in CELL_TYPES}
    alone = [members[0] for members in families.values() if len(members) == 1]
    own = {word: [name] for name, word in column_names(types).items() if name not in alone}
    groups = {family: members for family, members in families.items() if members}
    return groups | {word: members for word, members in own.items() if word not in groups}


def type_colours(types: Sequence[str]) -> dict[str, tuple[int, int, int]]:
    """The first type of each family has that family's colour, in every report and export."""
    own, spare = dict(zip(CELL_TYPES, _COLOURS, strict=False)), cycle(_COLOURS[len(CELL_TYPES) :])
    families = ((name, family_of(name) or "") for name in types)
    return {name: own.pop(kind) if kind in own else next(spare) for name, kind in families}


def built_in_probabilities(levels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The types' probabilities (types, nuclei), from the network's log odds (nuclei, types)."""
    return softmax(levels.T * OUTPUT_STEP)
