"""The study's slides, cores and patients with their numbers, as the tables have them."""

from collections import defaultdict

import numpy as np
import shapely

from wsi_pipeline.cohort.columns import Row
from wsi_pipeline.cohort.listing import list_slides
from wsi_pipeline.cohort.tables import build_tables
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.report.cohort_report import list_lines
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.viewer.figures import figures_of, patient_figures, pool_of, score_of, type_figures
from wsi_pipeline.viewer.layers import Json, hot_spots


class Snapshot:
    """The results at one moment. Safe to use from several threads."""

    def __init__(self, results: Folder) -> None:
        listing = list_slides(results)
        tables = build_tables(results, listing).tables
        self._results, self._stamps = listing.finished, dict[str, str]()
        self._rows = {row["slide_id"]: row for row in tables["slides"].rows}
        self._cores = _grouped(tables["cores"].rows, "slide_id")
        self._patients = _grouped(tables["patients"].rows, "patient_id")
        self._types = _grouped(tables["slide_types"].rows + tables["core_types"].rows, "slide_id")

    def result(self, slide_id: str) -> StoredSlide:
        """A finished slide's result, which may be that it failed."""
        if slide_id not in self._results:
            raise UsageError("The results have no finished slide of that id.")
        return self._results[slide_id]

    def stamp(self, slide_id: str) -> str:
        """A text that changes whenever a slide's own result does."""
        if slide_id not in self._stamps:
            self._stamps[slide_id] = str(hash(self.result(slide_id).summary.model_dump_json()))
        return self._stamps[slide_id]

    def has_picture(self, slide_id: str) -> bool:
        return slide_id in self._results and self.result(slide_id).summary.run_status != "failed"

    def slides_like(self, slide_id: str) -> list[str]:
        """The slides with this one's stains and detector, which learn their types together."""

        def kind(name: str) -> list[str | None]:
            return [self._rows.get(name, {}).get(column) for column in ("stain_names", "detector")]

        return [one for one in filter(self.has_picture, self._rows) if kind(one) == kind(slide_id)]

    def subjects(self) -> list[tuple[str, str]]:
        """The id and the core of all that can have a verdict. A slide's own core is ""."""
        cores = ((name, row["core"]) for name, rows in self._cores.items() for row in rows)
        return [*((name, "") for name in self._results), *cores]

    def slides(self) -> list[Json]:
        """Every slide with its patient and cores: the doubtful first, and the failed last."""
        summaries = {name: result.summary for name, result in self._results.items()}
        lines = list_lines(list(self._rows.values()), summaries, {})
        return [
            {
                "id": line.row["slide_id"],
                "status": line.row["run_status"],
                "patient": line.row.get("patient_id") or "",
                "doubts": [*line.doubts, *(f"Outlier: {text}." for text in line.outliers)],
                "cores": self._placed_cores(line.row["slide_id"]),
            }
            for line in sorted(lines, key=lambda one: one.row["run_status"] != "ok")
        ]

    def numbers(self, slide_id: str) -> Json:
        """The figures of a slide and of its patient. A microarray has them for each core."""
        if slide_id not in self._rows:
            raise UsageError("The results have no slide of that id.")
        row, is_array = self._rows[slide_id], slide_id in self._cores
        if is_array:
            return {"figures": figures_of(row, counts_only=True), "patient": "", "pool": []}
        return self._numbers(row)

    def cores(self, slide_id: str) -> list[Json]:
        """Each core with its outline, its figures and its patient's."""
        rows = {row["core"]: row for row in self._cores.get(slide_id, [])}
        result, cores = self.result(slide_id), self._placed_cores(slide_id)
        stored = {one.core.core: one for one in result.cores} if cores else {}
        for core in cores:
            row, own = rows[core["core"]], stored[core["core"]]
            core |= self._numbers(row) | {
                "outline": own.core.outline,
                "score": score_of(row),
                "patient_score": score_of(self._pool(row) or {}),
                "hotspots": hot_spots(result, own.statistics),
            }
        return cores

    def _numbers(self, row: Row) -> Json:
        pool, types = self._pool(row), self._types.get(row["slide_id"], [])
        shares = type_figures(one for one in types if one.get("core") == row.get("core"))
        return {
            "figures": figures_of(row) + shares,
            "patient": row.get("patient_id") or "",
            "pool": patient_figures(pool) if pool else [],
        }

    def _pool(self, row: Row) -> Row | None:
        return pool_of(row, self._patients.get(row.get("patient_id") or "", []))

    def _placed_cores(self, slide_id: str) -> list[Json]:
        """The cores with their bounds. A missing core is given the size of the others."""
        if slide_id not in self._cores:
            return []
        cores = [one.core for one in self.result(slide_id).cores if one.core.status != "empty"]
        boxes = {one.core: shapely.Polygon(one.outline).bounds for one in cores if one.outline}
        half = np.median([box[2] - box[0] for box in boxes.values()] or [1]) / 2
        return [
            {
                "core": one.core,
                "patient": one.patient_id,
                "status": one.status,
                "box": boxes.get(one.core)
                or (one.x_px - half, one.y_px - half, one.x_px + half, one.y_px + half),
            }
            for one in cores
        ]


def _grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return dict(groups)
