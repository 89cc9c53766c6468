"""What the page can learn of a study and do to it, apart from how that travels over HTTP."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import shapely

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.classification.classifier import ENOUGH_EXAMPLES
from wsi_pipeline.cohort.review import read_marks
from wsi_pipeline.cohort.verdicts import read_verdicts, subject
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions.annotations import cell_type_of
from wsi_pipeline.report.page import hex_colour
from wsi_pipeline.report.slide_pictures import SQUARE_KINDS
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.viewer import layers
from wsi_pipeline.viewer.background import Background, Updates
from wsi_pipeline.viewer.layers import Json
from wsi_pipeline.viewer.marked_slide import MarkedSlide
from wsi_pipeline.viewer.nuclei import MAX_AREA_MM2
from wsi_pipeline.viewer.steps import Step, Steps
from wsi_pipeline.viewer.study import Snapshot
from wsi_pipeline.viewer.tiles import TILE_PX, Tiles

_NO_TYPE = "#aaaaaa"


class Desk:
    """The results and the review that the viewer serves. Safe to use from several threads."""

    def __init__(self, results: Folder, paths: Mapping[str, Place], updates: Updates) -> None:
        self._results, self._paths = results, paths
        self.background = Background(updates)
        self._steps, self._lock = Steps(self.background), threading.Lock()
        self._seen, self._snapshot = self._version(), Snapshot(results)
        self._open = lru_cache(2)(self._open_tiles)
        self._counted: dict[str, tuple[Any, tuple[Counter[str], int]]] = {}

    def close(self) -> None:
        """Wait until the tables have all that was reviewed."""
        self.background.close()

    def status(self) -> Json:
        """``version`` changes whenever results may have, and ``revision`` rises with each step."""
        work = self.background
        return {
            "revision": len(self._steps) + 1,
            "busy": work.is_busy,
            "version": self._version(),
            "said": work.said,
            "failure": work.failure,
        }

    def study(self) -> Json:
        """The list of slides. Only this reads the results again, so nothing else waits for that."""
        with self._lock:
            if (version := self._version()) != self._seen:
                self._seen, self._snapshot = version, Snapshot(self._results)
        return {"slides": self._snapshot.slides()}

    def verdicts(self) -> list[Json]:
        verdicts = read_verdicts(self._results)
        return [
            {"id": slide_id, "core": core, **verdict._asdict()}
            for slide_id, core in self._snapshot.subjects()
            if (verdict := verdicts.get(subject(slide_id, core)))
        ]

    def examples(self, slide_id: str) -> Json:
        """On the slides like one: the marked nuclei by type and slide, and marks that hit none."""
        types: dict[str, Counter[str]] = defaultdict(Counter)
        missed = []
        for other in self._snapshot.slides_like(slide_id):
            counts, misses = self._count_examples(other)
            missed += [(other, misses)] if misses else []
            for name, count in counts.items():
                known = (one for one in types if one.casefold() == name.casefold())
                types[next(known, name)][other] += count
        return {
            "types": [
                {"name": name, "colour": hex_colour(rgb), "slides": list(types[name].items())}
                for name, rgb in type_colours(sorted(types)).items()
            ],
            "missed": missed,
            "enough": ENOUGH_EXAMPLES,
        }

    def slide(self, slide_id: str) -> Json:
        """A slide's numbers, and what can be drawn of it if it has a picture."""
        snapshot = self._snapshot
        picture = self._picture(slide_id, snapshot) if snapshot.has_picture(slide_id) else None
        return snapshot.numbers(slide_id) | {"picture": picture}

    def marks(self, slide_id: str) -> Json:
        slide = MarkedSlide(self._snapshot.result(slide_id))
        examples = slide.parts("example")
        types = self.examples(slide_id)["types"] if examples else []
        colours = defaultdict(lambda: _NO_TYPE, {t["name"].casefold(): t["colour"] for t in types})
        return {
            "exclusions": [_drawn(part) for _, part in slide.parts("exclusion")],
            "examples": [
                _drawn(part) | {"name": name, "colour": colours[cell_type_of(name).casefold()]}
                for name, part in examples
            ],
            "tumour": layers.rings_of([part for _, part in slide.parts("tumour")]),
            "has_drawn_tumour": bool(read_marks(slide.result, "tumour")),
        }

    def step(self, slide_id: str, step: Step) -> Json:
        """Save a step at once. The tables follow in the background."""
        reversal, said, _ = self._steps.take(self._snapshot.result(slide_id), step)
        return {"changed": reversal is not None, "said": said, "status": self.status()}

    def tiles(self, slide_id: str) -> Tiles:
        return self._open(slide_id, self._snapshot.stamp(slide_id))

    def _version(self) -> str:
        """Every command ends by writing the tables, so their time tells of other commands' work."""
        tables = Path(self._results.path, "slides.csv")
        return f"{self.background.done}-{tables.stat().st_mtime_ns if tables.exists() else 0}"

    def _picture(self, slide_id: str, snapshot: Snapshot) -> Json:
        tiles = self.tiles(slide_id)
        result, info, summary = tiles.result, tiles.info, tiles.result.summary
        top, left, bottom, right = info.bounds or (0, 0, info.height_px, info.width_px)
        cores = snapshot.cores(slide_id)
        has_own_spot = summary.nuclei and not cores
        return {
            "stamp": snapshot.stamp(slide_id),
            "size": [info.width_px, info.height_px],
            "scanned": [left, top, right, bottom],
            "pixel_um": result.grid.level_0_um[::-1].tolist(),
            "tile_px": TILE_PX,
            "max_outlined_mm2": MAX_AREA_MM2,
            "has_file": tiles.path is not None,
            "stains": [stain.name for stain in summary.stains] if tiles.levels else [],
            "columns": [layers.describe_column(result, one) for one in layers.columns_of(result)],
            "maps": list(layers.heat_maps(result)),
            "artefacts": [(name, hex_colour(rgb)) for name, rgb in SQUARE_KINDS.values()],
            "hotspots": layers.hot_spots(result, result.statistics) if has_own_spot else [],
            "tumour": layers.describe_tumour(result),
            "cores": cores,
        }

    def _count_examples(self, slide_id: str) -> tuple[Counter[str], int]:
        """A slide's examples are counted again only when they or its nuclei have changed."""
        result = self._snapshot.result(slide_id)
        if not (features := read_marks(result, "example")):
            return Counter(), 0
        basis = self._snapshot.stamp(slide_id), features
        if slide_id not in self._counted or self._counted[slide_id][0] != basis:
            self._counted[slide_id] = basis, MarkedSlide(result).count_examples()
        return self._counted[slide_id][1]

    def _open_tiles(self, slide_id: str, _stamp: str) -> Tiles:
        result = self._snapshot.result(slide_id)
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


def _drawn(part: shapely.Geometry) -> Json:
    if part.geom_type == "Point":
        return {"point": [part.x, part.y]}
    return {"rings": layers.rings_of([part])}
