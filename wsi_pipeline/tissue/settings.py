"""Settings of the tissue mask and of the sample that a slide's model is fitted on."""

from pydantic import Field

from wsi_pipeline.core.records import Record


class TissueSettings(Record):
    """What counts as tissue, and what is kept out of it."""

    min_stain_od: float = Field(
        default=0.016,
        ge=0.004,
        le=0.5,
        description="Faintest tissue: its strongest less its weakest channel, in optical density.",
    )
    max_hole_um: float = Field(
        default=200.0,
        ge=0,
        le=1000,
        description="Enclosed gaps up to this wide, such as fat cells, count as tissue area.",
    )
    margin_um: float = Field(
        default=104.0,
        ge=104,
        le=10_000,
        description="Glass is read this far around whatever the slide's overview shows.",
    )
    sample_patches: int = Field(
        default=64,
        ge=1,
        le=1024,
        description="Patches of tissue that the slide's model is fitted on.",
    )
    find_ink: bool = Field(default=True, description="Leave out pen marks and cover-slip edges.")
    find_folds: bool = Field(default=True, description="Leave out folded tissue.")
    find_blur: bool = Field(default=True, description="Leave out tissue that is out of focus.")
