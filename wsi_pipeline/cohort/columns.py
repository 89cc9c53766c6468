"""The names of the cohort's files and columns. docs/reference/cohort-tables.md defines them."""

import re
from typing import Any, NamedTuple

from wsi_pipeline.classification.cell_types import TISSUES
from wsi_pipeline.measure.columns import counted, distributions, list_columns
from wsi_pipeline.measure.tally import STATISTICS

TYPE_TABLES = {
    "slides": "slide_types",
    "regions": "region_types",
    "cores": "core_types",
    "patients": "patient_types",
    "patient_classes": "patient_class_types",
}
"""For each table, the one that splits its rows by cell type."""
TABLES = (*TYPE_TABLES, *TYPE_TABLES.values())
REPORT = "report.html"
COHORT_FILES = (*(f"{name}.csv" for name in TABLES), REPORT)

OUTCOME = ("run_status", "reason", "warnings")
COUNTS = ("nuclei", "analysed_mm2", "nuclei_per_mm2")
"""In every table, and in no manifest: they tell our tables from a user's files."""
REVIEW = ("qc_status", "qc_reason", "excluded_mm2")
TYPE = ("cell_type", "share_of_nuclei")
SCORES = ("h_score", "allred_score")
SCORING = ("positive_threshold_od", "compartment")
HOTSPOT = tuple(f"hotspot_{part}" for part in ("positive_fraction", "x_px", "y_px", "radius_um"))
TISSUE_TYPES = tuple(
    name for one in TISSUES for name in (f"{one}_mm2", f"inflammatory_per_mm2_{one}")
)
AREA_KINDS = ("tissue", "ink", "fold", "blur", "edge", "damaged")
AREAS = (*(f"{kind}_mm2" for kind in AREA_KINDS), "artefact_share")
FIT = ("stain_spread_deg", "stain_residual", "stain_separation_deg")
ANALYSIS = ("stain_names", "settings_digest", "analysed_within")
FILE = ("slide_mpp", "analysis_mpp", "slide_format", "format_version", "pipeline_version")
REGION = ("region", "region_class")
POOL = ("slides_listed", "slides_pooled")
CORE = ("core_status", "core_x_px", "core_y_px")
CORE_POOL = ("cores_listed", "cores_pooled")


def flag_columns(flag: str) -> list[str]:
    """The number and the fraction of the nuclei for which a column of their table is true."""
    return [f"{flag}_nuclei", f"{flag}_fraction"]


FLAGGED = [name for flag in counted(list_columns()) for name in flag_columns(flag.name)]
_FIXED = {
    *OUTCOME,
    *COUNTS,
    *REVIEW,
    *FLAGGED,
    *TYPE,
    *SCORES,
    *SCORING,
    *HOTSPOT,
    *TISSUE_TYPES,
    *AREAS,
    *FIT,
    *ANALYSIS,
    *FILE,
    *REGION,
    *POOL,
    *CORE,
    *CORE_POOL,
}
# Stains can have any name, so their columns are known by their endings.
_MEASURES = "|".join(column.name for column in distributions(list_columns([".+"])))
_MEASURED = re.compile(rf"({_MEASURES})_({'|'.join(STATISTICS)})|.+_vector_[rgb]")

Row = dict[str, Any]


class Table(NamedTuple):
    """Rows of plain values. An entry that was not measured is None or absent."""

    columns: list[str]
    rows: list[Row]
    text_columns: frozenset[str]


def is_own_column(name: str) -> bool:
    """Whether a cohort table can have a column of this lower-case name."""
    return name in _FIXED or bool(_MEASURED.fullmatch(name))
