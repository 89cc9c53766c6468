"""Settings of the network."""

from pydantic import Field

from wsi_pipeline.core.records import Record


class NetworkSettings(Record):
    """The settings of the default detector."""

    min_probability: float = Field(
        default=0.55,
        gt=0,
        lt=1,
        description="What a nucleus needs. Lower finds more nuclei, and more false ones.",
    )
