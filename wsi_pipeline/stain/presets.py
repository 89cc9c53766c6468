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
    "h-e": (_HEMATOXYLIN, Dye("eosin", (0.2, 0.9, 0.39))),
    "h-dab": (_HEMATOXYLIN, Dye("dab", (0.27, 0.57, 0.78), nuclear=True)),
    "pas": (_HEMATOXYLIN, Dye("pas", (0.18, 0.95, 0.25))),
    "giemsa": (Dye("azure", (0.55, 0.80, 0.24), nuclear=True), Dye("eosin", (0.3, 0.75, 0.59))),
    "papanicolaou": (
        _HEMATOXYLIN,
        Dye("light_green", (0.85, 0.40, 0.34)),
        Dye("eosin", (0.15, 0.80, 0.58)),
    ),
    "trichrome": (
        Dye("hematoxylin", (0.55, 0.70, 0.46), nuclear=True),
        Dye("aniline_blue", (0.80, 0.55, 0.24)),
        Dye("fuchsin", (0.15, 0.85, 0.50)),
    ),
}
