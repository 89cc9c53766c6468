"""Settings of the measurements."""

from pydantic import Field

from wsi_pipeline.core.records import Record

MAX_RING_UM = 20
NEIGHBOURHOOD_UM = 25
"""The radius within which neighbours are counted."""
NEIGHBOUR_REACH_UM = 200
"""A nucleus with no neighbour this near is given this distance."""


class MeasureSettings(Record):
    """What is measured of each nucleus."""

    ring_um: float = Field(
        default=2.0,
        gt=0,
        le=MAX_RING_UM,
        description="Width of the ring around a nucleus that samples cytoplasm.",
    )
    body_um: float = Field(
        default=5.0,
        ge=1,
        le=MAX_RING_UM / 2,
        description="How far a cell's body reaches from its nucleus, for cytoplasm and membranes. "
        "A membrane that closes round the cell is followed to 12 µm.",
    )
    max_radius_um: float = Field(
        default=30.0,
        ge=2,
        le=100,
        description="Objects that reach farther than this from their centroid are not nuclei.",
    )
