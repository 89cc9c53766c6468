"""What the page can learn of a study and do to it, apart from how that travels over HTTP."""

import logging
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, Protocol

import numpy as np
import shapely
from pydantic import Field

from wsi_pipeline.classification.cell_types import CAVEAT, type_colours
from wsi_pipeline.cohort.listing import list_slides
from wsi_pipeline.cohort.review import change_marks, read_marks, save_verdict
from wsi_pipeline.cohort.tables import build_tables
from wsi_pipeline.cohort.verdicts import Verdict, read_verdicts, subject
from wsi_pipeline.core.errors import PipelineError, SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.remote import Place
from wsi_pipeline.report.cohort_report import list_lines
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.report.slide_pictures import DENSITY_RAMP, SQUARE_KINDS
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.viewer.nuclei import MAX_AREA_MM2, colourable
from wsi_pipeline.viewer.tiles import TILE_PX, Tiles

logger = logging.getLogger(__name__)

Json = dict[str, Any]
_FOLDERS = {"exclusion": layout.EXCLUSIONS, "example": layout.EXAMPLES}
_EXCLUDED_CLASS = {"name": "Ignore*", "color": [180, 180, 180]}


class Updates(Protocol):
    """The slow work that a review calls for. Each gives a text for the reviewer."""

    def refresh(self) -> str: ...
    def learn(self) -> str: ...


class Mark(Record):
    """An area, or with one vertex a point, in level-0 pixels."""

    id: str = Field(max_length=100)
    kind: Literal["exclusion", "example"]
    name: str = Field(default="", max_length=200)
    points: tuple[tuple[float, float], ...] = Field(min_length=1, max_length=20_000)


class Edit(Record):
    """One step of a review."""

    add: Mark | None = None
    remove: Mark | None = None
    qc_status: Literal["", "accepted", "rejected"] | None = None
    qc_reason: str = Field(default="", max_length=2000)
    core: str = Field(default="", max_length=200)
    """Whose verdict it is, if not the whole slide's."""


class Desk:
    """The results and review files that the viewer serves. Safe to use from several threads."""

    def __init__(self, results: Folder, paths: Mapping[str, Place], updates: Updates) -> None:
        self._results, self._paths, self._updates = results, paths, updates
        self._worker, self._work = ThreadPoolExecutor(1), list[Future[None]]()
        self._said, self._version = "", 0
        self._ids = set(list_slides(results).finished)
        self._open = lru_cache(2)(self._open_tiles)

    def close(self) -> None:
        """Waits until the tables have all that was reviewed."""
        self._worker.shutdown()

    def status(self) -> Json:
        """``version`` rises whenever results may have changed."""
        busy = not all(work.done() for work in self._work)
        return {"busy": busy, "said": self._said, "version": self._version}

    def study(self) -> Json:
        listing = list_slides(self._results)
        self._ids = set(listing.finished)
        rows = build_tables(self._results, listing).tables["slides"].rows
        summaries = {name: result.summary for name, result in listing.finished.items()}
        slides = [
            {
                "id": line.row["slide_id"],
                "status": line.row["run_status"],
                "verdict": line.row.get("qc_status"),
                "doubts": [*line.doubts, *(f"Outlier: {text}." for text in line.outliers)],
            }
            for line in list_lines(rows, summaries, {})
        ]
        return {"slides": slides}

    def tiles(self, slide_id: str) -> Tiles:
        if slide_id not in self._ids:
            raise UsageError("The results have no finished slide of that id.")
        return self._open(slide_id, self._version)

    def slide(self, slide_id: str) -> Json:
        tiles = self.tiles(slide_id)
        result, info, summary = tiles.result, tiles.info, tiles.result.summary
        top, left, bottom, right = info.bounds or (0, 0, info.height_px, info.width_px)
        drawn = result.regions and result.regions.drawn
        colours = type_colours(summary.cell_types)
        return {
            "size": [info.width_px, info.height_px],
            "scanned": [left, top, right, bottom],
            "pixel_um": result.grid.level_0_um[::-1].tolist(),
            "tile_px": TILE_PX,
            "max_outlined_mm2": MAX_AREA_MM2,
            "has_file": tiles.path is not None,
            "nuclei": summary.nuclei,
            "analysed_mm2": summary.analysed_mm2,
            "excluded_mm2": summary.excluded_mm2,
            "stains": [stain.name for stain in summary.stains] if tiles.levels else [],
            "columns": colourable(result) if summary.nuclei else [],
            "types": {name: hex_colour(rgb) for name, rgb in colours.items()},
            "types_note": CAVEAT if colours and summary.classifier is None else "",
            "ramp": list(map(hex_colour, DENSITY_RAMP)),
            "artefacts": {name: hex_colour(rgb) for name, rgb in SQUARE_KINDS.values()},
            "cores": [
                one.core.model_dump(exclude={"metadata"})
                for one in result.cores
                if one.core.status != "empty"
            ],
            "regions": [
                shapely.get_coordinates(ring).tolist()
                for region in (drawn.regions if drawn else ())
                for ring in shapely.get_rings(shapely.get_parts(region.geometry))
            ],
        }

    def review(self, slide_id: str) -> Json:
        corner, marks = self._corner(slide_id), []
        for kind in _FOLDERS:
            for feature in read_marks(StoredSlide(self._results / slide_id), kind):
                parts = shapely.get_parts(shapely.geometry.shape(feature["geometry"]))
                name = ((feature.get("properties") or {}).get("classification") or {}).get("name")
                for part in parts:
                    points = shapely.get_coordinates(getattr(part, "exterior", part)) + corner
                    mark = {"id": feature["id"], "kind": kind, "name": name or ""}
                    marks.append(mark | {"points": points.tolist()})
        verdicts, result = read_verdicts(self._results), StoredSlide(self._results / slide_id)
        cores = self.tiles(slide_id).result.cores if result.summary.slide else []
        own = {
            name: verdicts.get(subject(slide_id, name), Verdict("", ""))._asdict()
            for name in ["", *(one.core.core for one in cores)]
        }
        return {"marks": marks, **own.pop(""), "cores": own}

    def edit(self, slide_id: str, edit: Edit) -> Json:
        """Save a step at once. The tables follow in the background."""
        corner, mark = self._corner(slide_id), edit.add or edit.remove
        if edit.qc_status is not None:
            save_verdict(
                StoredSlide(self._results / slide_id),
                Verdict(edit.qc_status, edit.qc_reason),
                edit.core,
            )
        if mark is not None:
            added = [_as_feature(mark, corner)] if edit.add else []
            change_marks(
                StoredSlide(self._results / slide_id),
                mark.kind,
                lambda marks: [one for one in marks if one["id"] != mark.id] + added,
            )
        if mark is None or mark.kind == "exclusion":
            self.start("refresh")
        return self.review(slide_id)

    def start(self, update: Literal["refresh", "learn"]) -> Json:
        self._work = [work for work in self._work if not work.done()]
        is_waiting = any(not work.running() for work in self._work)
        if update == "learn" or not is_waiting:  # Either kind takes in the review as it then is.
            self._work.append(self._worker.submit(self._update, update))
        return self.status()

    def _update(self, update: str) -> None:
        try:
            self._said = getattr(self._updates, update)()
        except Exception as error:  # The reviewer must hear of it, and the server must go on.
            logger.debug("%s failed", update, exc_info=error)
            self._said = str(error) if isinstance(error, PipelineError) else repr(error)
        self._version += 1

    def _corner(self, slide_id: str) -> tuple[int, int]:
        """A failed slide has no picture, and so no marks, but it can have a verdict."""
        if slide_id not in self._ids:
            raise UsageError("The results have no finished slide of that id.")
        summary = StoredSlide(self._results / slide_id).summary
        if not summary.slide:
            return 0, 0
        return self.tiles(slide_id).info.geojson_corner(summary.settings["slide"]["geojson_origin"])

    def _open_tiles(self, slide_id: str, _version: int) -> Tiles:
        result = StoredSlide(self._results / slide_id)
        if result.summary.grid is None:
            raise UsageError(result.summary.reason or "This slide has no picture.")
        return Tiles(result, self._path_of(result))

    def _path_of(self, result: StoredSlide) -> Place | None:
        """The slide's file, unless it is gone or is not the one that was analysed."""
        path, origin = self._paths.get(result.folder.name), result.summary.origin
        with suppress(SlideError):
            if path and origin and fingerprint(path) == origin.fingerprint:
                return path
        return None


def _as_feature(mark: Mark, corner: tuple[int, int]) -> Json:
    """A mark as a GeoJSON feature, in the way that QuPath writes an annotation."""
    points = np.subtract(mark.points, corner)
    is_example = mark.kind == "example"
    if len(points) < 3 and not (is_example and len(points) == 1):
        raise UsageError("An area needs at least three corners.")
    if is_example and not mark.name.strip():
        raise UsageError("Name the type first, such as Tumor or Lymphocyte.")
    geometry = shapely.Point(points[0]) if len(points) == 1 else shapely.Polygon(points)
    named = {"name": mark.name.strip(), "color": type_colours([mark.name])[mark.name]}
    return {
        "type": "Feature",
        "id": mark.id,
        "geometry": geometry.__geo_interface__,
        "properties": {
            "objectType": "annotation",
            "classification": named if is_example else _EXCLUDED_CLASS,
        },
    }
