"""What is known of each staining method before a slide is seen."""

from typing import NamedTuple

Vector = tuple[float, float, float]


class Dye(NamedTuple):
    """A stain's column name, its typical optical density in R, G and B, and what it marks."""

    name: str
    vector: Vector
    nuclear: bool = False


_HEMATOXYLIN = Dye("hematoxylin", (0.65, 0.70, 0.29), nuclear=True)

PRESETS: dict[str, tuple[Dye, ...]] = {
    "h-e": (_HEMATOXYLIN, Dye("eosin", (0.20, 0.92, 0.34))),
    "h-dab": (_HEMATOXYLIN, Dye("dab", (0.27, 0.57, 0.78), nuclear=True)),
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
