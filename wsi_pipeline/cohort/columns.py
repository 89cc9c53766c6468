"""The cohort's tables and their columns, each declared once.

docs/reference/cohort-tables.md says what the columns mean. To add a table, list it in `TABLES`.
If it divides its subjects in a new way, say how in `parts.DIVISIONS`. Its twin by cell type, its
file and its DataFrame follow.
"""

import re
from collections.abc import Collection
from functools import partial
from typing import Any, Literal, NamedTuple

from wsi_pipeline.measure.columns import distributions, list_columns
from wsi_pipeline.measure.markers import GRADES
from wsi_pipeline.measure.tally import STATISTICS
from wsi_pipeline.spatial.names import TISSUES

Row = dict[str, Any]


class Table(NamedTuple):
    """Rows of plain values. An entry that was not measured is None or absent."""

    columns: list[str]
    rows: list[Row]
    text_columns: frozenset[str]


class Group(NamedTuple):
    """Columns that stand together in a table."""

    names: tuple[str, ...] = ()
    needs: str | None = None
    """The group is left out unless some row of the cohort has this column."""
    pattern: str | None = None
    """A pattern for further columns, whose names depend on the stains."""
    is_of_marker: bool = False
    """A second chromogen has the same columns, with its name in front."""

    def has(self, name: str) -> bool:
        return name in self.names or bool(self.pattern and re.fullmatch(self.pattern, name))

    def columns(self, found: Collection[str]) -> list[str]:
        """The group's columns in a cohort whose rows have the columns ``found``."""
        if self.needs and self.needs not in found:
            return []
        names = [*self.names, *(filter(self.has, found) if self.pattern else ())]
        prefixes = second_prefixes(found) if self.is_of_marker else ()
        return names + [prefix + name for prefix in prefixes for name in self.names]


def second_prefixes(found: Collection[str]) -> list[str]:
    """What the columns of second chromogens begin with, in rows that have these columns."""
    ending = f"grade_{GRADES[0]}_nuclei"
    prefixes = (name.removesuffix(ending) for name in found if name.endswith(ending))
    return [prefix for prefix in prefixes if f"{prefix}positive_nuclei" in found]


def flag_columns(flag: str) -> list[str]:
    """The number and the fraction of the nuclei for which a column of their table is true."""
    return [f"{flag}_nuclei", f"{flag}_fraction"]


AREA_KINDS = ("tissue", "ink", "fold", "blur", "edge", "damaged")
_MEASURES = "|".join(
    column.name for column in distributions(list_columns([".+"], neighbours=[".+"]))
)
_OF_BODIES = "cytoplasm_od|membrane_od|membrane_completeness"

OUTCOME = Group(("run_status", "reason", "warnings"))
COUNTS = Group(("nuclei", "analysed_mm2", "nuclei_per_mm2"))
"""Every table has these, and no manifest: they tell our tables from a user's files."""
REVIEW = Group(("qc_status", "qc_reason", "excluded_mm2"))
_OF_MARKER = partial(Group, needs="positive_nuclei", is_of_marker=True)
FLAGGED = _OF_MARKER(tuple(flag_columns("positive")), pattern=r".+_grade_[123]_(nuclei|fraction)")
SCORES = _OF_MARKER(("h_score", "allred_score"), needs="h_score")
SCORING = _OF_MARKER(("positive_threshold_od", "compartment"))
HOTSPOT = _OF_MARKER(("hotspot_positive_fraction",))
HOTSPOT_PLACE = _OF_MARKER(("hotspot_x_px", "hotspot_y_px", "hotspot_radius_um"))
MEASURES = Group(pattern=rf"({_MEASURES}|.+_({_OF_BODIES}))_({'|'.join(STATISTICS)})")
AREAS = Group((*(f"{kind}_mm2" for kind in AREA_KINDS), "artefact_share"))
TISSUE_TYPES = Group(
    tuple(name for one in TISSUES for name in (f"{one}_mm2", f"inflammatory_per_mm2_{one}")),
    needs="epithelium_mm2",
)
SOURCE = Group(("tumour_source",))
TUMOUR = Group(("tumour_mm2", "tumour_stroma_mm2", "stromal_til_percent", "lymphoid_aggregates"))
TUMOUR_CELLS = Group(("tumour_nuclei",), needs="positive_nuclei")
TUMOUR_SCORES = _OF_MARKER(("tumour_positive_fraction", "tumour_h_score"))
TUMOUR_REASON = Group(("tumour_reason",))
IN_ZONE = _OF_MARKER((*flag_columns("positive"), "positive_per_mm2"))
VECTORS = Group(pattern=r".+_vector_[rgb]")
FIT = Group(("stain_spread_deg", "stain_residual", "stain_separation_deg"))
ANALYSIS = Group(("stain_names", "settings_digest", "analysed_within"))
DETECTOR = Group(("detector",))
FILE = Group(("slide_mpp", "analysis_mpp", "slide_format", "format_version", "pipeline_version"))
CORE = Group(("core_status", "core_x_px", "core_y_px"))
POOL = Group(("slides_listed", "slides_pooled"))
CORE_POOL = Group(("cores_listed", "cores_pooled"), needs="core")

TEXT = (
    *("slide_id", "patient_id", "core", "core_status", "region", "region_class", "cell_type"),
    *("qc_status", "qc_reason", "compartment", "detector", "slide_format", "pipeline_version"),
    *("tumour_source", "tumour_reason"),
    *OUTCOME.names,
    *ANALYSIS.names,
)
WHOLE_NUMBERS = (
    *("nuclei", "allred_score", "lymphoid_aggregates", "format_version"),
    *POOL.names,
    *CORE_POOL.names,
)


def is_whole_number(name: str) -> bool:
    """Whether a column of our own holds whole numbers."""
    is_count = name.endswith(("_nuclei", "_allred_score")) and not name.endswith("share_of_nuclei")
    return is_count or name in WHOLE_NUMBERS


class Declaration(NamedTuple):
    """A table, and its twin, which has a row for each of its rows and each cell type."""

    name: str
    twin: str
    """A table that is its own twin has rows by type alone, or one row if there are no types."""
    subjects: Literal["slides", "cores", "patients"]
    groups: tuple[Group, ...]
    """The columns that follow the manifest's."""
    division: str | None = None
    """The name in `parts.DIVISIONS` of the parts that have a row each, in place of the subjects."""
    part_columns: tuple[str, ...] = ()
    """The columns that name such a part."""


IDENTITIES = {
    "slides": ("slide_id",),
    "cores": ("slide_id", "core", "patient_id", "core_status"),
    "patients": ("patient_id",),
}
_SCORED = (COUNTS, REVIEW, FLAGGED, SCORES, SCORING)
_MAPPED = (TISSUE_TYPES, SOURCE, TUMOUR, TUMOUR_CELLS, TUMOUR_SCORES)
_TISSUE = (AREAS, *_MAPPED, TUMOUR_REASON)
_ZONES = (COUNTS, Group(("share_of_nuclei",)), IN_ZONE, SOURCE, ANALYSIS)
TWIN_GROUPS = (COUNTS, Group(("share_of_nuclei",)), FLAGGED, SCORES, MEASURES, ANALYSIS)
TABLES = (
    Declaration(
        "slides",
        "slide_types",
        "slides",
        (
            *(OUTCOME, *_SCORED, HOTSPOT, HOTSPOT_PLACE, MEASURES),
            *(*_TISSUE, VECTORS, FIT, DETECTOR, ANALYSIS, FILE),
        ),
    ),
    Declaration(
        "regions",
        "region_types",
        "slides",
        (Group(("run_status",)), COUNTS, FLAGGED, SCORES, MEASURES, *_MAPPED, ANALYSIS),
        division="regions",
        part_columns=("region", "region_class"),
    ),
    Declaration(
        "cores",
        "core_types",
        "cores",
        (*_SCORED, HOTSPOT, HOTSPOT_PLACE, MEASURES, *_TISSUE, CORE, ANALYSIS),
    ),
    Declaration(
        "patients",
        "patient_types",
        "patients",
        (OUTCOME, *_SCORED, HOTSPOT, MEASURES, *_TISSUE, VECTORS, FIT, ANALYSIS),
    ),
    Declaration(
        "patient_classes",
        "patient_class_types",
        "patients",
        (OUTCOME, *_SCORED, MEASURES, *_MAPPED, ANALYSIS),
        division="classes",
        part_columns=("region_class",),
    ),
    Declaration("slide_zones", "slide_zones", "slides", _ZONES, "zones", ("zone",)),
    Declaration("core_zones", "core_zones", "cores", _ZONES, "zones", ("zone",)),
    Declaration("patient_zones", "patient_zones", "patients", _ZONES, "zones", ("zone",)),
)
TYPE_TABLES = {table.name: table.twin for table in TABLES}
FEATURES = "features"
"""The one wide table, whose columns are listed in features.py."""
REPORT = "report.html"
COHORT_FILES = {
    *(f"{name}.csv" for name in (*TYPE_TABLES, *TYPE_TABLES.values(), FEATURES)),
    REPORT,
}

_OWN = {
    *(group for table in TABLES for group in table.groups),
    *(Group(table.part_columns) for table in TABLES),
    *(*TWIN_GROUPS, Group(("cell_type",)), POOL, CORE_POOL),
}


def is_own_column(name: str) -> bool:
    """Whether a cohort table can have a column of this lower-case name."""
    return any(group.has(name) for group in _OWN)
