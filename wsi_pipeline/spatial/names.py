"""The names of tissues, zones and sources, as tables and pictures give them."""

from typing import Literal

TISSUES = ("epithelium", "stroma")
"""The values 1 and 2 of a map of tissue types."""

ZONES = ("centre", "inner_margin", "outer_margin", "outside")
"""The values 1 to 4 of a map of zones. The first two make up the tumour."""

ZONE_COLOURS = dict(
    zip(ZONES, ((178, 24, 43), (244, 165, 130), (146, 197, 222), (222, 222, 222)), strict=True)
)

Source = Literal["drawn", "taught", "epithelium"]
SOURCES: dict[Source, str] = {
    "drawn": "The tumour is as it was drawn.",
    "taught": "The tumour is the area of the taught tumour class, with the stroma between its "
    "nests.",
    "epithelium": "All epithelium is taken for tumour, with the stroma between its nests. Benign "
    "glands and normal epithelium count too.",
}

NO_TYPES = (
    "The nuclei have no epithelial or tumour type. Teach a class named Tumour with `classify`, or "
    "draw the tumour and give it with --tumour."
)
NONE_FOUND = "Too few epithelial or tumour cells lie together to outline a tumour."
NONE_DRAWN = "The drawn tumour holds none of this analysed tissue."
NO_BORDER = (
    "The tumour's outline meets no other tissue, so it has no border, and there are no margins or "
    "distances."
)
NO_IMMUNE_TYPE = "TILs need an epithelial and an immune cell type. Teach them with `classify`."
NO_STROMA = "The tumour holds too little stroma for a share of TILs."
ALL_CELLS = (
    "The nuclei have no tumour type, so all inside the drawn outline count as tumour cells, "
    "stromal and immune ones too."
)
NOT_MAPPED = "The result is of an earlier version. Run the slide again with --overwrite to map it."


def aggregate_name(index: int) -> str:
    return f"Aggregate {index + 1}"
