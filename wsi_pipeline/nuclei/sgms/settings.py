"""Settings of the detector."""

from typing import Literal

from pydantic import Field

from wsi_pipeline.core.records import Record


class DetectionSettings(Record):
    """Nucleus detection: stain-guided mean shift, watershed and Bayes refinement."""

    colour_space: Literal["stains", "rgb"] = Field(
        default="stains",
        description="Work on the separated stains, in units of the local contrast between nuclei "
        "and their surroundings, or on RGB, in units of 255.",
    )
    min_contrast_od: float = Field(
        default=0.13,
        ge=0.02,
        le=2,
        description="The contrast of nuclei is never taken to be much less than this.",
    )
    yardstick_um: float = Field(
        default=96.0,
        ge=16,
        le=400,
        description="Stains are measured against the nuclei in a square of this side around.",
    )
    iterations: int = Field(
        default=1, ge=0, le=100, description="Rounds of mean shift; 0 turns it off."
    )
    bandwidth: float = Field(
        default=0.3,
        ge=0.001,
        le=10,
        description="Mean shift's σ, in the units of the colour space.",
    )
    guide_weight: float = Field(
        default=1.0,
        ge=0,
        le=100,
        description="Weight of each guide colour; 0 gives plain mean shift.",
    )
    otsu_classes: int = Field(
        default=3, ge=2, le=3, description="Classes of Otsu's threshold. Nuclei are the darkest."
    )
    threshold_share: float = Field(
        default=0.12,
        gt=0,
        le=2,
        description="The share of Otsu's threshold by which a pixel must exceed its background.",
    )
    background_um: float = Field(
        default=2.0, gt=0, le=20, description="Gaussian σ of the local mean."
    )
    background_share: float = Field(
        default=0.85,
        ge=0,
        le=1,
        description="The share of the local mean that counts as background.",
    )
    depth_weight_um: float = Field(
        default=7.0,
        ge=0,
        le=20,
        description="The distance that one unit of stain is worth in the watershed's relief; "
        "0 floods the distance transform alone.",
    )
    smoothing_um: float = Field(default=0.7, ge=0, le=5, description="Gaussian σ on the relief.")
    coarse_um: float = Field(
        default=1.3,
        ge=0,
        le=5,
        description="Gaussian σ of a second watershed, for large and grainy nuclei; 0 for none.",
    )
    hollows: bool = Field(
        default=True, description="Also try pale patches with dark rims, for vesicular nuclei."
    )
    fit_outlines: bool = Field(
        default=True,
        description="Move outlines to the nearest smooth edge, or keep the basins' own.",
    )
    refinement: Literal["evidence", "tests", "none"] = Field(
        default="evidence",
        description="Judge basins and their merges by the sum of all evidence, by the paper's five "
        "pass-or-fail tests, or not at all: every basin is then a nucleus.",
    )
    significance: float = Field(
        default=0.05,
        ge=1e-6,
        le=0.5,
        description="The p of the tests against the slide's isolated nuclei. As evidence, a misfit "
        "counts for less and less beyond it.",
    )
    min_probability: float = Field(
        default=0.22,
        gt=0,
        lt=1,
        description="Evidence that a nucleus needs. Lower finds more nuclei, and more false ones.",
    )
    min_area_um2: float = Field(
        default=3.0, ge=0.5, le=500, description="Smaller objects are specks."
    )
    max_length_um: float = Field(
        default=36.0,
        ge=8,
        le=100,
        description="The longest nucleus. Tiles overlap by twice this, so less is faster.",
    )
