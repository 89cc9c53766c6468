"""What is stored of a map, and the figures that tables and reports make of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from wsi_pipeline.spatial.names import NO_STROMA, NOT_MAPPED, TISSUES, Source

if TYPE_CHECKING:
    import shapely

Sums = dict[str, float]
"""Areas and counts of one place. What could not be measured there is absent."""

EDGE_UM, SOLID_MM2 = 100, 0.02
"""An outline that was not drawn hugs the nests. If it holds under `SOLID_MM2` of stroma, the TILs
are also counted in the stroma within `EDGE_UM` outside it."""
LEAST_STROMA_MM2 = 0.003
"""Less stroma than this, which is room for 60 lymphocytes, gets no share of TILs."""


class Aggregate(NamedTuple):
    """A lymphoid aggregate."""

    outline: shapely.Polygon
    measurements: dict[str, float]
    """``area_mm2``, ``nuclei``, ``immune_nuclei`` and its centroid's ``distance_to_tumour_um``."""


class MapStatistics(TypedDict):
    """The numbers of a slide's map, or of a core's. They add up, entry by entry."""

    source: Source | None
    """How the tumour was looked for, whether or not any was found."""
    reason: str | None
    """Why some of the figures are missing, or are not what their names say."""
    slide: Sums
    regions: dict[str, Sums]
    classes: dict[str, Sums]
    bands: dict[str, list[Any]]
    """By band of distance the ``mm2``, and by type and band the ``nuclei`` and each chromogen's
    ``positive`` ones. It is empty without a tumour."""


def unmapped(reason: str, sums: Sums | None = None) -> MapStatistics:
    """The statistics of a slide on which no tumour was looked for."""
    return MapStatistics(
        source=None, reason=reason, slide=sums or {}, regions={}, classes={}, bands={}
    )


def join_statistics(parts: Sequence[MapStatistics]) -> MapStatistics:
    """The statistics of some cores or slides together, whose tumours have one source.

    The tumour's figures are those of the parts that have any tumour.
    """
    if any(one["reason"] == NOT_MAPPED for one in parts):
        sums = add_up(one["slide"] for one in parts)
        shared = {key: sums[key] for key in sums if key.startswith(TISSUES)}
        return unmapped(NOT_MAPPED, shared)
    telling = [one for one in parts if one["bands"]] or parts
    reasons = {one["reason"] for one in telling}
    return MapStatistics(
        source=parts[0]["source"],
        reason=None
        if None in reasons
        else min(filter(None, reasons), key=lambda one: (len(one), one)),
        slide=add_up(one["slide"] for one in parts),
        regions=add_up(one["regions"] for one in parts),
        classes=add_up(one["classes"] for one in parts),
        bands=add_up(one["bands"] for one in parts),
    )


def explain(statistics: MapStatistics) -> str | None:
    """Why figures are missing, or are not what their names say."""
    sums = statistics["slide"]
    is_solid = "til_um2" in sums and "stromal_til_percent" not in figures(sums)
    return " ".join(filter(None, (statistics["reason"], NO_STROMA * is_solid))) or None


def add_up(parts: Iterable[Any]) -> Any:
    """The sum of some nested numbers. An entry that only some have is the sum of those."""
    return reduce(_plus, parts, {})


def figures(sums: Sums) -> dict[str, float]:
    """The columns that a place's sums give."""
    copied = ("tumour_mm2", "tumour_stroma_mm2", "tumour_nuclei", *(f"{n}_mm2" for n in TISSUES))
    found = {name: sums[name] for name in copied if name in sums}
    for name in TISSUES:
        if sums.get(f"{name}_mm2") and f"{name}_inflammatory" in sums:
            found[f"inflammatory_per_mm2_{name}"] = (
                sums[f"{name}_inflammatory"] / sums[f"{name}_mm2"]
            )
    if "aggregates" in sums:
        found["lymphoid_aggregates"] = sums["aggregates"]
    if "til_um2" in sums:
        covered, stroma = sums["til_um2"], sums["tumour_stroma_mm2"]
        if stroma < SOLID_MM2:
            covered, stroma = covered + sums["edge_til_um2"], stroma + sums["edge_stroma_mm2"]
        if stroma >= LEAST_STROMA_MM2:
            found["stromal_til_percent"] = min(covered / 1e4 / stroma, 100.0)
    for name in sums if (cells := sums.get("tumour_nuclei", 0)) else ():
        if name.endswith("tumour_positive"):
            found[f"{name}_fraction"] = sums[name] / cells
        elif name.endswith("tumour_grades"):
            found[name.replace("tumour_grades", "tumour_h_score")] = 100 * sums[name] / cells
    return found


def _plus(one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        return one | other | {key: _plus(one[key], other[key]) for key in one if key in other}
    return list(map(_plus, one, other)) if isinstance(one, list) else one + other
