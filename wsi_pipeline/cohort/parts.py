"""The nuclei behind a row: those of a slide, core or patient, or of a part such as a region."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from wsi_pipeline.cohort.columns import Row
from wsi_pipeline.cohort.slide_rows import (
    Member,
    count_members,
    map_entries,
    nuclear_entries,
    rounded,
)
from wsi_pipeline.measure.tally import Tally
from wsi_pipeline.spatial.names import ZONES
from wsi_pipeline.spatial.numbers import add_up, join_statistics
from wsi_pipeline.spatial.zones import by_zone

UNTYPED = "all"
"""The one cell type of a zone whose nuclei have none."""


class Subject(NamedTuple):
    """A slide, a core, or those slides of a patient that are pooled."""

    row: Row
    """The subject's row in the table of such subjects."""
    shared: Row
    """The entries that the rows of its parts and cell types repeat."""
    members: Sequence[Member]
    """The slides or cores whose nuclei count. A failed or rejected subject has none."""


class Part(NamedTuple):
    """Some nuclei of some slides that were analysed alike."""

    members: Sequence[Member]
    area_mm2: float
    path: tuple[str, ...] = ("slide",)
    """The keys that lead from each member's statistics, or a type's, to the tally of these."""
    name: Row = {}
    """The entries that name the part."""

    def entries(self, cell_type: str | None = None) -> Row:
        """The counts, scores and distributions of all its nuclei, or of those of one type."""
        found = self._stored(cell_type)
        described = found[0] if len(found) == 1 else self.tally(cell_type).describe()
        row = nuclear_entries(described, self.area_mm2, self.members[0].statistics)
        if cell_type is not None:
            every = sum(one["nuclei"] for one in self._stored(None))
            share = rounded(described["nuclei"] / every) if every else None
            row |= {"cell_type": cell_type, "share_of_nuclei": share}
        if "nuclei" not in row:
            row["run_status"] = "no_tissue"
        return self.name | count_members(self.members, "pooled") | row

    def tally(self, cell_type: str | None = None) -> Tally:
        """The members' histograms, added up. Single regions have none."""
        return reduce(Tally.plus, map(Tally.from_json, self._stored(cell_type)))

    @property
    def cell_types(self) -> list[str]:
        return list(self.members[0].statistics["types"])

    def _stored(self, cell_type: str | None) -> list[Any]:
        path = self.path if cell_type is None else ("types", cell_type, *self.path)
        stored: list[Any] = [member.statistics for member in self.members]
        return [reduce(getitem, path, one) for one in stored]


def whole(members: Sequence[Member]) -> Part:
    """All the nuclei of some slides."""
    return Part(members, sum(member.summary.analysed_mm2 or 0.0 for member in members))


def _regions(members: Sequence[Member]) -> Iterator[Part]:
    for member in members:
        if areas := member.summary.region_areas_mm2:
            for name, kind in member.statistics["region_classes"].items():
                named = {"region": name, "region_class": kind}
                mapped = member.statistics["map"]
                named |= map_entries(mapped, mapped["regions"].get(name, {}))
                yield Part([member], areas["regions"][name], ("regions", name), named)


def _classes(members: Sequence[Member]) -> Iterator[Part]:
    drawn = [member for member in members if member.summary.analysed_within == "regions"]
    for name in sorted({name for member in drawn for name in member.statistics["classes"]}):
        having = [member for member in drawn if name in member.statistics["classes"]]
        areas = (member.summary.region_areas_mm2 for member in having)
        area = sum(each["classes"][name] for each in areas if each)
        mapped = join_statistics([member.statistics["map"] for member in having])
        named = {"region_class": name} | map_entries(mapped, mapped["classes"].get(name, {}))
        yield Part(having, area, ("classes", name), named)


class _Zone(Part):
    """A zone of the tumour. Its counts come from the map, and it has no distributions."""

    def entries(self, cell_type: str | None = None) -> Row:
        bands = add_up(member.statistics["map"]["bands"] for member in self.members)
        kind, zone = self.cell_types.index(cell_type or UNTYPED), ZONES.index(self.name["zone"])
        counts = {
            name: [int(by_zone(own)[zone]) for own in by_type]
            for name, by_type in bands.items()
            if name != "mm2"
        }
        every = counts.pop("nuclei")
        row = {
            "cell_type": cell_type,
            "nuclei": every[kind],
            "analysed_mm2": rounded(self.area_mm2),
        }
        ratios = {
            "share_of_nuclei": (every[kind], sum(every)),
            "nuclei_per_mm2": (every[kind], self.area_mm2),
        }
        for flag, own in counts.items():
            row[f"{flag}_nuclei"] = own[kind]
            ratios[f"{flag}_fraction"] = own[kind], every[kind]
            ratios[f"{flag}_per_mm2"] = own[kind], self.area_mm2
        row |= {name: rounded(part / base) for name, (part, base) in ratios.items() if base}
        return self.name | count_members(self.members, "pooled") | row

    @property
    def cell_types(self) -> list[str]:
        return super().cell_types or [UNTYPED]


def zones(members: Sequence[Member]) -> Iterator[Part]:
    """The zones of those members that have a tumour."""
    mapped = join_statistics([member.statistics["map"] for member in members])
    if mapped["bands"]:
        having = [member for member in members if member.statistics["map"]["bands"]]
        for zone, area in zip(ZONES, by_zone(mapped["bands"]["mm2"]), strict=True):
            yield _Zone(having, area, name={"zone": zone, "tumour_source": mapped["source"]})


DIVISIONS: dict[str, Callable[[Sequence[Member]], Iterator[Part]]] = {
    "regions": _regions,
    "classes": _classes,
    "zones": zones,
}
"""The ways to divide a subject's members into parts."""
