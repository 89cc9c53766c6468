"""The built-in cell types, the other names that they go by, and the tissue that they make."""

import re
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.logistic import softmax
from wsi_pipeline.core.windows import over_window
from wsi_pipeline.nuclei.network.layers import CELL_TYPES, OUTPUT_STEP
from wsi_pipeline.regions.class_names import is_tumour, plain_name

EPITHELIAL, INFLAMMATORY, STROMAL = CELL_TYPES

CAVEAT = (
    "The built-in types were checked against annotations in breast, colon, kidney, prostate and "
    "lung, where about one in seven is wrong. Check them on your tissue, and teach your own with "
    "`classify` if they do not fit."
)

TISSUES = ("epithelium", "stroma")
"""The values 1 and 2 of a map of tissue types."""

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


def type_colours(types: Sequence[str]) -> dict[str, tuple[int, int, int]]:
    """The first type of each family has that family's colour, in every report and export."""
    own, spare = dict(zip(CELL_TYPES, _COLOURS, strict=False)), cycle(_COLOURS[len(CELL_TYPES) :])
    families = ((name, family_of(name) or "") for name in types)
    return {name: own.pop(kind) if kind in own else next(spare) for name, kind in families}


def built_in_probabilities(levels: NDArray[np.uint8]) -> NDArray[np.float64]:
    """Shape (types, nuclei), from the network's log odds (nuclei, types)."""
    return softmax(levels.T * OUTPUT_STEP)


def map_tissue_types(
    counts: Mapping[str, NDArray[np.int32]], is_tissue: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """0 off the tissue, else 1 or 2 for `TISSUES`, from each family's nuclei in squares of 16 µm.

    Epithelium is where epithelial nuclei outnumber stromal ones nearby, and are no rarer than
    about 500 to the mm². Inflammatory cells go into both, so they have no say.
    """
    epithelial, stromal = (
        over_window(np.add, over_window(np.add, counts[name], 2), 2, mirrored=True)
        for name in (EPITHELIAL, STROMAL)
    )
    is_epithelium = (epithelial > stromal) & (epithelial >= 2)
    return (is_tissue * np.where(is_epithelium, 1, 2)).astype(np.uint8)
