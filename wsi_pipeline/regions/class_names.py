"""What the name of a class says, whether of cells or of a drawn area."""

import re

_TUMOUR = re.compile(
    r"(.*\W)?(tumou?ra?l?|cancer|\w*carcinoma|\w*sarcoma|melanoma|neoplas\w+|malignant|metasta\w+)s?"
    r"(\W(cell|nucle|epitheli|area|region|bed|bulk|cent|core|outline|nest|pos|neg|\d)\w*)*"
)
_DENIED = re.compile(r"\b(no|non|not|peri|para|benign|normal|adjacent)\b")


def plain_name(name: str) -> str:
    """A name in lower case. Of a derived class, such as "Immune cells: CD8", the first part."""
    return re.sub(r"[\s_]+", " ", name.partition(":")[0].casefold()).strip()


def is_tumour(name: str) -> bool:
    """Whether a name means tumour: "Carcinoma" does, "Non-tumor" and "Tumor stroma" do not."""
    return bool(_TUMOUR.fullmatch(words := plain_name(name))) and not _DENIED.search(words)
