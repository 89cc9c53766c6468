"""Settings of the detector."""

from pydantic import Field

from wsi_pipeline.records import Record


class DetectionSettings(Record):
    """Stain-guided mean shift, watershed and Bayes refinement."""

    iterations: int = Field(2, ge=0, le=100, description="Rounds of mean shift; 0 turns it off.")
    guide_weight: float = Field(0.2, ge=0, le=10, description="Weight of each guide colour.")
    min_area_um2: float = Field(6.0, ge=0, description="Smaller objects are specks.")
    max_length_um: float = Field(36.0, ge=5, le=100, description="The longest nucleus.")
