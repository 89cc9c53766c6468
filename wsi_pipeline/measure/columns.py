"""The one list of what is said of each nucleus.

The schema of nuclei.parquet, the pooled columns of the cohort's tables, the reports' tables and
those of the manual all come from it. To add a measure, list it here and compute it in its stage.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from wsi_pipeline.measure.markers import Marker, list_markers
from wsi_pipeline.nuclei.network.layers import CELL_TYPES

STAIN = "STAIN"
"""Stands for each stain's name."""


class Pooling(Enum):
    """What the tables of slides, regions and patients make of a column."""

    NONE = auto()
    DISTRIBUTION = auto()
    """The column's mean, standard deviation and percentiles."""
    SHAPE = auto()
    """A distribution without the nuclei that the slide's edge cuts."""
    COUNT = auto()
    """The number and the fraction of the nuclei for which it is true."""
    GRADES = auto()
    """The number and the fraction of nuclei with each value from 1 to 3."""
    GROUPS = auto()
    """Everything else, once more for each of its values."""


class Needs(Enum):
    """What a slide must have been analysed with, to have a column."""

    NETWORK = auto()
    REGIONS = auto()
    CORES = auto()
    CHROMOGEN = auto()
    BODIES = auto()
    TYPES = auto()


class Column(NamedTuple):
    name: str
    unit: str
    meaning: str
    pooling: Pooling = Pooling.NONE
    type: str = "float32"
    """The data type, as Arrow names it."""
    needs: Needs | None = None
    title: str | None = None
    """The column's heading in reports, if they list it."""

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else str(self.title)

    def of_stain(self, stain: str) -> "Column":
        title = self.title and self.title.replace(STAIN, stain_title(stain))
        return self._replace(name=self.name.replace(STAIN, stain), title=title)

    def of_marker(self, marker: Marker) -> "Column":
        """The column for one chromogen. A second's has its name in front, if nowhere else."""
        own = self.of_stain(marker.stain)
        return own if STAIN in self.name else own._replace(name=marker.column(self.name))


POSITION = (
    Column(
        "nucleus_id",
        "",
        "The nucleus's value in `labels/nuclei`. Ids follow from position, so they are unique on "
        "the slide but not consecutive.",
        type="uint32",
    ),
    Column("x_px", "px", "The x of the centroid of its pixels.", type="float64"),
    Column("y_px", "px", "The y of that centroid.", type="float64"),
    Column("geometry", "px", "The outline, a valid polygon without holes, as WKB.", type="binary"),
    Column(
        "xmin_px", "px", "The left edge of the box around its pixels and outline.", type="float64"
    ),
    Column("ymin_px", "px", "That box's top edge.", type="float64"),
    Column("xmax_px", "px", "Its right edge.", type="float64"),
    Column("ymax_px", "px", "Its bottom edge.", type="float64"),
)
SHAPE = (
    Column(
        "area_um2",
        "µm²",
        "The area of its outline, which the network draws between pixels. With other detectors, "
        "this and the other shapes are measured on its pixels.",
        Pooling.SHAPE,
        title="Area",
    ),
    Column(
        "perimeter_um",
        "µm",
        "The length of that outline, or on pixels Crofton's estimate from four directions. Neither "
        "has a staircase bias.",
        Pooling.SHAPE,
    ),
    Column(
        "major_axis_um",
        "µm",
        "The long axis of the ellipse with the same second moments.",
        Pooling.SHAPE,
        title="Major axis",
    ),
    Column(
        "minor_axis_um", "µm", "The short axis of that ellipse.", Pooling.SHAPE, title="Minor axis"
    ),
    Column(
        "orientation_deg",
        "degrees",
        "The angle of the long axis from x towards y (clockwise on screen), from -90 to 90.",
    ),
    Column(
        "eccentricity",
        "",
        "The ellipse's eccentricity: 0 for a circle, towards 1 for a line.",
        Pooling.SHAPE,
        title="Eccentricity",
    ),
    Column(
        "solidity",
        "",
        "Its area over that of its convex hull.",
        Pooling.SHAPE,
        title="Solidity",
    ),
    Column(
        "circularity", "", "4π × area / perimeter², at most 1.", Pooling.SHAPE, title="Circularity"
    ),
    Column(
        "irregularity",
        "",
        "The share of its area outside the ellipse with the same second moments.",
        Pooling.SHAPE,
        title="Irregularity",
    ),
)
STAINS = (
    Column(
        "STAIN_mean",
        "OD",
        "The stain's mean depth over the nucleus's pixels.",
        Pooling.DISTRIBUTION,
        title=STAIN,
    ),
    Column("STAIN_std", "OD", "Its standard deviation, dividing by the number of pixels."),
    Column(
        "STAIN_sum", "OD·µm²", "The mean times `area_um2`. It does not depend on the pixel size."
    ),
    Column(
        "STAIN_ring_mean",
        "OD",
        "The mean over the pixels within `measure.ring_um` (2 µm) of the nucleus that belong to "
        "no nucleus; null if there are none. The rings of neighbours may overlap, and glass "
        "counts as 0.",
        Pooling.DISTRIBUTION,
    ),
)
CONTEXT = (
    Column(
        "chromatin_texture",
        "",
        "The nuclear stain's standard deviation over its mean, in blocks of 3 × 3 pixels inside "
        "the nucleus. Null in the very smallest.",
        Pooling.DISTRIBUTION,
        title="Chromatin texture",
    ),
    Column(
        "touches_edge",
        "",
        "True if the nucleus reaches the edge of the image, which may cut it.",
        type="bool",
    ),
    Column(
        "probability",
        "",
        "With the network: how likely the object is to be one nucleus.",
        needs=Needs.NETWORK,
    ),
    Column(
        "nearest_neighbour_um",
        "µm",
        "From its centroid to the nearest other, in whatever region or none, up to 200 µm.",
        Pooling.DISTRIBUTION,
        title="Nearest neighbour",
    ),
)
NEIGHBOURS = Column(
    "TYPE_neighbours",
    "",
    "With types: the other nuclei within 25 µm that are `epithelial`, `inflammatory` or `stromal`. "
    "A taught class of no such family, or that shares one, is also counted under its own name.",
    Pooling.DISTRIBUTION,
    "uint16",
    Needs.TYPES,
)
TYPES = (
    Column(
        "cell_type",
        "",
        "With the network on H&E, or a classifier: the likeliest type.",
        Pooling.GROUPS,
        "string",
        Needs.TYPES,
    ),
    Column("cell_type_probability", "", "How likely that type is.", needs=Needs.TYPES),
)
MARKERS = (
    Column(
        "STAIN_background",
        "OD",
        "For each chromogen: its median between the nuclei, within 8 µm of the nucleus's box.",
        needs=Needs.CHROMOGEN,
    ),
    Column(
        "cytoplasm_od",
        "OD",
        "With `--compartment cytoplasm` or `membrane`: the chromogen's mean in the cell's body, "
        "without its nucleus.",
        Pooling.DISTRIBUTION,
        needs=Needs.BODIES,
        title="STAIN in cytoplasm",
    ),
    Column(
        "membrane_od",
        "OD",
        "With those too: its peak in each of 16 directions from the nucleus, averaged.",
        Pooling.DISTRIBUTION,
        needs=Needs.BODIES,
        title="STAIN on membrane",
    ),
    Column(
        "membrane_completeness",
        "",
        "The share of those directions that are stained.",
        Pooling.DISTRIBUTION,
        needs=Needs.BODIES,
        title="Completeness of STAIN membrane",
    ),
    Column(
        "STAIN_grade",
        "",
        "For each chromogen, as in `dab_grade`: 0 to 3, by its depth in the compartment.",
        Pooling.GRADES,
        "uint8",
        Needs.CHROMOGEN,
    ),
    Column(
        "positive",
        "",
        "True from grade 1. A second chromogen has this and the columns of bodies with its name "
        "in front.",
        Pooling.COUNT,
        "bool",
        Needs.CHROMOGEN,
    ),
)
PLACES = (
    Column(
        "region",
        "",
        "With `--regions`: the smallest drawn region that holds the centroid.",
        type="string",
        needs=Needs.REGIONS,
    ),
    Column("region_class", "", "The class of that region.", type="string", needs=Needs.REGIONS),
    Column(
        "core",
        "",
        "With `--tma`: the core that holds the centroid, if any does.",
        type="string",
        needs=Needs.CORES,
    ),
    Column(
        "distance_to_tumour_um",
        "µm",
        "From its centroid to the tumour's border, negative inside. Null without a border.",
    ),
    Column(
        "zone",
        "",
        "`centre`, `inner_margin`, `outer_margin` or `outside`. Null without a tumour.",
        type="string",
    ),
    Column("tissue_type", "", "`epithelium` or `stroma`, if the types tell.", type="string"),
    Column("aggregate", "", "The lymphoid aggregate that holds it, if any.", type="string"),
)


def list_columns(
    stains: Sequence[str] = (STAIN,),
    has: Collection[Needs] = tuple(Needs),
    markers: Mapping[Marker, bool] | None = None,
    neighbours: Sequence[str] = CELL_TYPES,
) -> list[Column]:
    """The columns of a slide's table, in order. By default, all that there can be.

    Args:
        stains: The names of the slide's stains.
        has: What the slide was analysed with.
        markers: Its chromogens, each with whether it is measured in the cells' bodies. By
            default every stain after the first is taken for one that is.
        neighbours: The kinds of neighbours that are counted.
    """
    if markers is None:
        chromogens = sorted(stains[1:] or stains, key=lambda name: name != "dab")
        markers = dict.fromkeys(list_markers(chromogens), True)
    of_stains = [column.of_stain(stain) for stain in stains for column in STAINS]
    of_markers = [
        column.of_marker(marker)
        for marker, has_bodies in markers.items()
        for column in MARKERS
        if has_bodies or column.needs is not Needs.BODIES
    ]
    of_kinds = [NEIGHBOURS._replace(name=f"{kind}_neighbours") for kind in neighbours]
    columns = [*POSITION, *SHAPE, *of_stains, *CONTEXT, *of_kinds, *TYPES, *of_markers, *PLACES]
    return [column for column in columns if column.needs in (None, *has)]


def distributions(columns: Sequence[Column]) -> list[Column]:
    return [one for one in columns if one.pooling in (Pooling.DISTRIBUTION, Pooling.SHAPE)]


class Flag(NamedTuple):
    """Nuclei that are counted: those with this value in a column."""

    name: str
    column: str
    value: int


def counted(columns: Sequence[Column]) -> list[Flag]:
    flags = [Flag(one.name, one.name, 1) for one in columns if one.pooling is Pooling.COUNT]
    graded = (one.name for one in columns if one.pooling is Pooling.GRADES)
    return flags + [Flag(f"{name}_{grade}", name, grade) for name in graded for grade in (1, 2, 3)]


def stain_title(stain: str) -> str:
    return stain.upper() if stain in ("dab", "pas") else stain.replace("_", " ").capitalize()
