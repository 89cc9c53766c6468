"""The numbers of a map: areas and counts that add up over regions, cores, slides and patients."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.regions.regions import Regions
from wsi_pipeline.spatial.lattice import Points
from wsi_pipeline.spatial.names import (
    ALL_CELLS,
    NO_BORDER,
    NO_IMMUNE_TYPE,
    NO_TYPES,
    NONE_DRAWN,
    NONE_FOUND,
    TISSUES,
)
from wsi_pipeline.spatial.numbers import EDGE_UM, Aggregate, MapStatistics, Sums
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.survey import Places, Survey
from wsi_pipeline.spatial.tissues import STROMA, Cells
from wsi_pipeline.spatial.zones import BANDS, ZONE_OF_BAND, Bands, share_within

_SQUARES_AT_ONCE = 100_000
_WHOLE = ("slide", "")

Amounts = dict[str, NDArray]
"""By name, what each of some points adds to the sums of the places that hold it."""


class Account:
    """Adds up one section's squares, and then its nuclei batch by batch.

    Nuclei add whole numbers only, so the sums do not depend on the batches.
    """

    def __init__(
        self, survey: Survey, regions: Regions | None, markers: Sequence[str], settings: MapSettings
    ) -> None:
        self.survey, self._regions, self._settings = survey, regions or Regions([]), settings
        self._bands, kinds = Bands(settings.margin_um), len(survey.roles.tumour)
        self._sums: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(int))
        self._band_mm2 = np.zeros(BANDS)
        self._band_nuclei = np.zeros((1 + len(markers), kinds, BANDS), np.int64)
        self._in_aggregates = np.zeros((2, len(survey.aggregates)), np.int64)
        self._markers, self._edge_um = markers, 0 if survey.source == "drawn" else EDGE_UM
        self.zones = np.zeros(survey.lattice.shape, np.uint8)
        """A map of the analysed tissue's zones, from 1."""

        for start in range(0, len(survey.squares), _SQUARES_AT_ONCE):
            part = slice(start, start + _SQUARES_AT_ONCE)
            self._add_squares(survey.squares[part], survey.squares_mm2[part])
        self._centres = shapely.get_coordinates(shapely.centroid(survey.aggregates)).T
        self._add(self._centres, {"aggregates": np.ones(len(survey.aggregates), bool)})

    @property
    def has_tumour(self) -> bool:
        return self._sums[_WHOLE]["tumour_mm2"] > 0

    def add_nuclei(self, cells: Cells) -> tuple[Places, NDArray[np.uint8]]:
        """Count a batch. Returns where its nuclei lie, and where their zones stand in `ZONES`."""
        places, roles = self.survey.locate(cells.positions_px), self.survey.roles
        bands, inside = self._bands.of(places.distance_um), places.distance_um < 0
        is_immune, in_aggregate = roles.mononuclear[cells.kinds], places.aggregate >= 0
        is_tumour = inside & ~in_aggregate & roles.scored[cells.kinds]
        radii_um = np.sqrt(cells.area_um2.astype(float) / math.pi) + self._settings.immune_rim_um
        til_um2 = np.rint(math.pi * radii_um * radii_um) * (is_immune & (places.tissue == STROMA))
        amounts: Amounts = {
            "til_um2": til_um2 * inside,
            "edge_til_um2": til_um2 * (~inside & (places.distance_um < self._edge_um)),
            "tumour_nuclei": is_tumour,
        }
        for value, name in enumerate(TISSUES, 1):
            amounts[f"{name}_inflammatory"] = roles.inflammatory[cells.kinds] & (
                places.tissue == value
            )
        for prefix, grades in cells.grades.items():
            amounts[f"{prefix}tumour_positive"] = is_tumour & (grades > 0)
            amounts[f"{prefix}tumour_grades"] = is_tumour * grades
        self._add(cells.positions_px, amounts)

        keys = cells.kinds * BANDS + bands
        chosen = (keys, *(keys[cells.grades[prefix] > 0] for prefix in self._markers))
        for counts, own in zip(self._band_nuclei, chosen, strict=True):
            counts += np.bincount(own, minlength=counts.size).reshape(counts.shape)
        for counts, rows in zip(self._in_aggregates, (in_aggregate, is_immune), strict=True):
            counts += np.bincount(places.aggregate[rows & in_aggregate], minlength=counts.size)
        return places, ZONE_OF_BAND[bands]

    def aggregates(self) -> list[Aggregate]:
        """The section's aggregates, with the nuclei that were counted in them."""
        survey, distances = self.survey, self.survey.locate(self._centres).distance_um
        mm2_per_px2 = survey.lattice.um_per_px.prod() / 1e6
        return [
            Aggregate(
                outline,
                {
                    "area_mm2": round(outline.area * mm2_per_px2, 6),
                    "nuclei": nuclei,
                    "immune_nuclei": immune,
                }
                | ({"distance_to_tumour_um": round(far, 1)} if math.isfinite(far) else {}),
            )
            for outline, nuclei, immune, far in zip(
                survey.aggregates, *self._in_aggregates.tolist(), distances.tolist(), strict=True
            )
        ]

    def statistics(self, total_mm2: float, by_region: Mapping[str, Any] | None) -> MapStatistics:
        """All that was added up.

        Args:
            total_mm2: The exact analysed area. The areas of squares are scaled to add up to it.
            by_region: The same for each of the "regions" and "classes", if any were drawn.
        """
        parts = {
            kind: {name: self._scaled((kind, name), area) for name, area in areas.items()}
            for kind, areas in (by_region or {"regions": {}, "classes": {}}).items()
        }
        band_mm2 = self._band_mm2 * (total_mm2 / (self._band_mm2.sum() or 1))
        counted = dict(
            zip(
                ("nuclei", *(f"{one}positive" for one in self._markers)),
                self._band_nuclei.tolist(),
                strict=True,
            )
        )
        return {
            "source": self.survey.source,
            "reason": self._reason(),
            "slide": self._scaled(_WHOLE, total_mm2),
            "regions": parts["regions"],
            "classes": parts["classes"],
            "bands": {"mm2": band_mm2.round(9).tolist(), **counted} if self.has_tumour else {},
        }

    def _reason(self) -> str | None:
        survey, roles = self.survey, self.survey.roles
        if not self.has_tumour:
            return {None: NO_TYPES, "drawn": NONE_DRAWN}.get(survey.source, NONE_FOUND)
        notes = {
            NO_BORDER: survey.border.is_empty,
            NO_IMMUNE_TYPE: not (roles.epithelial.any() and roles.mononuclear.any()),
            ALL_CELLS: self._markers and not roles.epithelial.any(),
        }
        return " ".join(note for note, applies in notes.items() if applies) or None

    def _add_squares(self, squares: NDArray[np.intp], mm2: NDArray[np.float64]) -> None:
        lattice = self.survey.lattice
        distances, tissues, _ = self.survey.locate(centres := lattice.centres(squares))
        inside, near = (
            mm2 * share_within(reach - np.rint(distances, dtype=float), lattice.side_um)
            for reach in (0, self._edge_um)
        )
        amounts: Amounts = {
            "analysed_mm2": mm2,
            "tumour_mm2": inside,
            "tumour_stroma_mm2": inside * (tissues == STROMA),
            "edge_stroma_mm2": (near - inside) * (tissues == STROMA),
        }
        amounts |= {f"{name}_mm2": mm2 * (tissues == at) for at, name in enumerate(TISSUES, 1)}
        self._add(centres, amounts)
        self._band_mm2 += self._bands.areas(distances, mm2, lattice.side_um)
        self.zones.flat[squares] = 1 + ZONE_OF_BAND[self._bands.of(distances)]

    def _add(self, points: Points, amounts: Amounts) -> None:
        parts: dict[tuple[str, str], Any] = {_WHOLE: slice(None)}
        for index, rows in self._regions.members(*points):
            name, class_name, _ = self._regions.regions[index]
            parts["regions", name] = rows
            parts.setdefault(("classes", class_name), np.zeros(points.shape[1], bool))[rows] = True
        for key, rows in parts.items():
            for name, values in amounts.items():
                self._sums[key][name] += values[rows].sum().item()

    def _scaled(self, key: tuple[str, str], exact_mm2: float) -> Sums:
        """The sums of one place, without those that its types or its lack of tumour leave open."""
        sums, roles = self._sums[key], self.survey.roles
        if not sums["analysed_mm2"]:
            return {}
        has_tissues, has_immune = roles.epithelial.any(), roles.mononuclear.any()
        groups = [
            (has_tissues, [f"{name}_mm2" for name in TISSUES]),
            (has_tissues and roles.inflammatory.any(), [f"{n}_inflammatory" for n in TISSUES]),
            (has_immune, ["aggregates"]),
            (self.has_tumour, ["tumour_mm2"]),
            (self.has_tumour and has_tissues, ["tumour_stroma_mm2"]),
            (
                self.has_tumour and has_tissues and has_immune,
                ["til_um2", "edge_til_um2", "edge_stroma_mm2"],
            ),
            (self.has_tumour and (has_tissues or self._markers), ["tumour_nuclei"]),
            *(
                (self.has_tumour, [f"{one}tumour_positive", f"{one}tumour_grades"])
                for one in self._markers
            ),
        ]
        scale = exact_mm2 / sums["analysed_mm2"]
        return {
            name: round(sums[name] * scale, 9) if name.endswith("_mm2") else sums[name]
            for is_known, names in groups
            for name in names * bool(is_known)
        }
