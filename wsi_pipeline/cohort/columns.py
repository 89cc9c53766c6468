"""The names of the cohort's files and of their columns. docs/cohort-tables.md defines them."""

import re
from typing import Any, NamedTuple

from wsi_pipeline.measure.tally import STATISTICS

TABLES = ("slides", "regions", "patients", "patient_classes")
REPORT = "report.html"
COHORT_FILES = (*(f"{name}.csv" for name in TABLES), REPORT)

OUTCOME = ("run_status", "reason", "warnings")
COUNTS = ("nuclei", "analysed_mm2", "nuclei_per_mm2")
"""In every table, and in no manifest: they tell our tables from a user's files."""
POSITIVE = ("positive_nuclei", "positive_fraction", "positive_threshold_od")
AREA_KINDS = ("tissue", "ink", "fold", "blur", "edge", "damaged")
AREAS = (*(f"{kind}_mm2" for kind in AREA_KINDS), "artefact_share")
FIT = ("stain_spread_deg", "stain_residual", "stain_separation_deg")
ANALYSIS = ("stain_names", "settings_digest", "analysed_within")
FILE = ("slide_mpp", "analysis_mpp", "slide_format", "format_version", "pipeline_version")
REGION = ("region", "region_class")
POOL = ("slides_listed", "slides_pooled")

_FIXED = {*OUTCOME, *COUNTS, *POSITIVE, *AREAS, *FIT, *ANALYSIS, *FILE, *REGION, *POOL}
_MEASURES = (
    r"area_um2|(perimeter|m..or_axis|nearest_neighbour)_um|eccentricity|solidity|circularity"
)
# Stains can have any name, so their columns are known by their endings.
_MEASURED = re.compile(rf"({_MEASURES}|.+_mean)_({'|'.join(STATISTICS)})|.+_vector_[rgb]")

Row = dict[str, Any]


class Table(NamedTuple):
    """Rows of plain values. An entry that was not measured is None or absent."""

    columns: list[str]
    rows: list[Row]
    text_columns: frozenset[str]


def is_own_column(name: str) -> bool:
    """Whether a cohort table can have a column of this lower-case name."""
    return name in _FIXED or bool(_MEASURED.fullmatch(name))
