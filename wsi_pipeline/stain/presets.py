"""What is known of each staining method before a slide is seen."""

import re
from typing import Literal, NamedTuple

Vector = tuple[float, float, float]
Role = Literal["chromogen", "tissue"]


class Dye(NamedTuple):
    """A stain's column name, its typical optical density in R, G and B, and what it marks."""

    name: str
    vector: Vector
    nuclear: bool = False
    """True for a counterstain and for a chromogen, either of which may fill a nucleus."""


_HEMATOXYLIN = Dye("hematoxylin", (0.65, 0.70, 0.29), nuclear=True)
_DAB = Dye("dab", (0.27, 0.57, 0.78), nuclear=True)
_FAST_RED = Dye("fast_red", (0.21, 0.85, 0.48), nuclear=True)

PRESETS: dict[str, tuple[Dye, ...]] = {
    "h-e": (_HEMATOXYLIN, Dye("eosin", (0.20, 0.92, 0.34))),
    "h-dab": (_HEMATOXYLIN, _DAB),
    "h-red": (_HEMATOXYLIN, _FAST_RED),
    "h-aec": (_HEMATOXYLIN, Dye("aec", (0.27, 0.68, 0.68), nuclear=True)),
    "h-dab-red": (_HEMATOXYLIN, _DAB, _FAST_RED),
    "methyl-green-dab": (Dye("methyl_green", (0.98, 0.14, 0.13), nuclear=True), _DAB),
    "pas": (_HEMATOXYLIN, Dye("pas", (0.25, 0.92, 0.30))),
    "giemsa": (Dye("azure", (0.55, 0.80, 0.24), nuclear=True), Dye("eosin", (0.30, 0.80, 0.52))),
    "papanicolaou": (
        _HEMATOXYLIN,
        Dye("light_green", (0.80, 0.45, 0.40)),
        Dye("eosin_orange", (0.15, 0.60, 0.79)),
    ),
    "trichrome": (
        Dye("hematoxylin", (0.55, 0.73, 0.41), nuclear=True),
        Dye("aniline_blue", (0.85, 0.47, 0.24)),
        Dye("fuchsin", (0.17, 0.85, 0.50)),
    ),
}

DYES = {dye.name: dye for dyes in reversed(PRESETS.values()) for dye in dyes}
"""Every known stain by name. Where presets differ, the earlier one's."""

_TISSUE_DYES = re.compile(
    r"eosin|phloxin|erythrosin|saffron|safran|alcian|anilin|fuchsin|ponceau|scarlet|picr|sirius"
    r"|gieson|congo|orcein|elast|carmin|schiff|orange_?g|(light|fast)_?green|methyl(ene)?_?blue"
    r"|toluidin|oil_?red|reticulin|collagen|cytoplasm|mucin|resid|background|^(e|pas)$"
)


def is_chromogen(name: str) -> bool:
    """Whether a stain that is not the first is scored. Any is, unless it names a dye of tissue."""
    return DYES[name].nuclear if name in DYES else not _TISSUE_DYES.search(name)
