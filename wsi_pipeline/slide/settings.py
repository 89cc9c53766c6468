"""Settings of reading."""

from typing import Literal

from pydantic import Field

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.records import Record

PLAUSIBLE_UM = (0.04, 40.0)
"""Pixel sizes outside this range are placeholders, such as 72 to 600 dpi or 1000 µm."""


def check_mpp(mpp: float | None) -> None:
    """Refuse a pixel size that the user gave and no microscope has."""
    low, high = PLAUSIBLE_UM
    if mpp is not None and not low <= mpp <= high:
        raise UsageError(
            f"A pixel size of {mpp:g} µm is not between {low:g} and {high:g}. "
            "Give it in µm: about 0.25 for a 40x scan, 0.5 for 20x."
        )


IccPolicy = Literal["colour-spaces", "all", "none"]


class SlideSettings(Record):
    """How a slide's pixels are read, and at what resolution they are analysed."""

    analysis_mpp: float = Field(
        default=0.5,
        ge=0.05,
        le=2.0,
        description="Pixel size to analyse at, in µm, whatever the scanner's.",
    )
    coarsest_mpp: float = Field(
        default=1.25,
        ge=0.25,
        le=4.0,
        description="Slides with larger pixels than this, in µm, are too coarse to find nuclei in.",
    )
    force_mpp: bool = Field(
        default=False, description="Use --mpp even for slides that state a plausible pixel size."
    )
    icc: IccPolicy = Field(
        default="colour-spaces",
        description="Which ICC profiles to convert to sRGB: colour-spaces, all or none.",
    )
    fast_decode: bool = Field(
        default=True,
        description="Decode TIFF tiles directly, where that gives OpenSlide's very pixels.",
    )
    exclude_classes: tuple[str, ...] = Field(
        default=("Ignore*", "Ignore", "Exclude", "Excluded", "Exclusion", "Exclusions"),
        description="Drawn regions of these classes, in any case, are cut out of all others.",
    )
    geojson_origin: Literal["bounds", "canvas"] = Field(
        default="bounds",
        description="Where GeoJSON counts from on a slide with bounds; QuPath crops to the bounds.",
    )


DEFAULTS = SlideSettings()
