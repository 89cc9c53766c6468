"""What can be drawn of one slide, with the words and colours of each layer's legend."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import shapely

from wsi_pipeline.classification.cell_types import CAVEAT, type_colours
from wsi_pipeline.measure.columns import Column, list_columns, stain_title
from wsi_pipeline.measure.markers import Marker, markers_in
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.spatial.names import SOURCES, ZONE_COLOURS
from wsi_pipeline.store.result import StoredSlide

Json = dict[str, Any]

DENSITY = "density"
_GRADES = {
    "Negative": "#22d3ff",
    "1+ weak": "#ffe600",
    "2+ moderate": "#ff9a1f",
    "3+ strong": "#e6003c",
}
_NO_YES = ("#22d3ff", "#e6003c")


def markers_of(result: StoredSlide) -> list[Marker]:
    return markers_in(result.statistics["flags"]) if result.summary.nuclei else []


def columns_of(result: StoredSlide) -> list[Column]:
    """The columns that outlines can be coloured by, the most telling first."""
    if not result.summary.nuclei:
        return []
    stains, markers = [stain.name for stain in result.summary.stains], markers_of(result)
    every = list_columns(stains, markers=dict.fromkeys(markers, True))
    described = {column.name: column for column in every}
    first = [*(marker.grade for marker in markers), "cell_type"]
    stored = result.dataset().schema.names
    names = dict.fromkeys([*(name for name in first if name in stored), *stored])
    return [
        described.get(name, Column(name, "", ""))
        for name in names
        if name not in ("nucleus_id", "geometry") and not name.endswith("_px")
    ]


def describe_column(result: StoredSlide, column: Column) -> Json:
    """A column's name, and the heading and the explanation of its legend."""
    title = column.title or _as_words(column.name)
    meaning = column.meaning
    if column.name == "cell_type":
        meaning = "The types are those that you taught." if result.summary.classifier else CAVEAT
    for marker in markers_of(result):
        if column.name == marker.grade:
            title = f"Grade of {stain_title(marker.stain)}"
            meaning = "The index counts the cells of grades 1+ to 3+."
    return {
        "name": column.name,
        "title": f"{title} ({column.unit})" if column.unit else title,
        "meaning": meaning.replace("`", ""),
    }


def classes_of(result: StoredSlide, column: str) -> list[tuple[Any, str, str]]:
    """The value, name and colour of each class of a column, in order; none for a measure."""
    if column == "cell_type":
        colours = type_colours(result.summary.cell_types)
        return [(name, name, hex_colour(rgb)) for name, rgb in colours.items()]
    if column == "zone":
        return list(_zones())
    if column in (marker.grade for marker in markers_of(result)):
        return [(grade, *key) for grade, key in enumerate(_GRADES.items())]
    if result.dataset().schema.field(column).type == "bool":
        names = ("Negative", "Positive") if column.endswith("positive") else ("No", "Yes")
        return list(zip((False, True), names, _NO_YES, strict=True))
    return []


def heat_maps(result: StoredSlide) -> Iterator[Json]:
    """The maps of a slide: of each marker's positive share, and of the density of all nuclei."""
    for marker in markers_of(result):
        yield {
            "name": marker.column("positive"),
            "title": f"Positive share ({stain_title(marker.stain)})",
            "meaning": "The share of the nearby cells that are positive, however dense they are.",
        }
    if result.summary.nuclei:
        meaning = "All nuclei count, whatever their type or stain."
        yield {"name": DENSITY, "title": "Density of nuclei", "meaning": meaning}


def hot_spots(result: StoredSlide, statistics: Mapping[str, Any] | None) -> list[Json]:
    """Each marker's hot spot in the statistics of a slide, or of one of its cores."""
    markers = markers_of(result)
    return [
        {
            "x": spot["x_px"],
            "y": spot["y_px"],
            "radius": spot["radius_um"] / result.grid.level_0_um[1],
            "name": f"{stain_title(marker.stain)} hot spot" if len(markers) > 1 else "Hot spot",
            "score": f"{spot['positive_fraction']:.1%}",
            "meaning": "The most positive circle that holds "
            f"{result.summary.settings['score']['hotspot_nuclei']:,} nuclei.",
        }
        for marker in markers
        if (spot := (statistics or {}).get(marker.column("hotspot")))
    ]


def describe_tumour(result: StoredSlide) -> Json | None:
    """The legends of the tumour and of its zones; None if none was looked for."""
    found = result.tumour_map()
    if found is None or found.source is None:
        return None
    meaning = [SOURCES[found.source] * (not found.outline.is_empty), found.reason]
    return {
        "meaning": " ".join(filter(None, meaning)).replace("`", ""),
        "zones": [(name, colour) for _, name, colour in _zones()],
        "zones_meaning": f"Each margin reaches {found.margin_um:g} µm from the tumour's border.",
    }


def shapes_of(result: StoredSlide) -> Json:
    """For each layer that is drawn as lines, its rings."""
    drawn, found = result.regions and result.regions.drawn, result.tumour_map()
    return {
        "regions": rings_of([region.geometry for region in drawn.regions] if drawn else []),
        "tumour": rings_of([found.outline] if found else []),
        "aggregates": rings_of([one.outline for one in found.aggregates] if found else []),
    }


def rings_of(polygons: Sequence[shapely.Geometry]) -> list[list[list[float]]]:
    """The outer and inner rings of some polygons, each as a list of x and y."""
    rings = shapely.get_rings(shapely.get_parts(polygons)) if len(polygons) else []
    return [shapely.get_coordinates(ring).round(1).tolist() for ring in rings]


def _zones() -> list[tuple[str, str, str]]:
    return [(zone, _as_words(zone), hex_colour(rgb)) for zone, rgb in ZONE_COLOURS.items()]


def _as_words(name: str) -> str:
    return name.replace("_", " ").capitalize()
