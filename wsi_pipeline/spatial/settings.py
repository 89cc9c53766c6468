"""Settings of the map of the tumour and its surroundings."""

from pydantic import Field

from wsi_pipeline.core.records import Record


class MapSettings(Record):
    """The tumour's outline and margins, TILs and lymphoid aggregates."""

    margin_um: float = Field(
        default=500.0,
        ge=20,
        le=5000,
        description="How far the margins reach to each side of the tumour's border.",
    )
    join_um: float = Field(
        default=300.0,
        ge=0,
        le=2000,
        description="Nests up to this far apart are one tumour, with the stroma between them.",
    )
    immune_rim_um: float = Field(
        default=1.0,
        ge=0,
        le=10,
        description="Cytoplasm around an immune cell's nucleus, for the area that TILs cover.",
    )
    aggregate_per_mm2: float = Field(
        default=5000.0,
        ge=1000,
        le=30_000,
        description="Density of immune cells from which they form a lymphoid aggregate.",
    )
    aggregate_cells: int = Field(
        default=50, ge=10, description="Immune cells that a lymphoid aggregate must hold."
    )
