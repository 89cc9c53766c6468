"""cores.json: each core of a microarray, described as if it were a slide of its own."""

import json
from collections.abc import Sequence
from typing import NamedTuple, cast

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.regions.tma.array_map import ArrayMap, Core
from wsi_pipeline.store import layout
from wsi_pipeline.store.earlier.migrate import migrate_statistics
from wsi_pipeline.store.statistics import Statistics
from wsi_pipeline.store.summary import Summary

_OWN_FIELDS = {
    "run_status",
    "nuclei",
    "analysed_mm2",
    "excluded_mm2",
    "areas_mm2",
    "region_areas_mm2",
}
"""The fields of a summary that are a core's own. In all else it is like its slide."""


class CoreResult(NamedTuple):
    core: Core
    summary: Summary
    statistics: Statistics | None
    """The core's statistics, or None if it has no tissue."""


def write_cores(result: Folder, array: ArrayMap, cores: Sequence[CoreResult]) -> None:
    stored = [
        {
            "core": core.model_dump(mode="json"),
            "summary": summary.model_dump(mode="json", include=_OWN_FIELDS),
            "statistics": statistics,
        }
        for core, summary, statistics in cores
    ]
    (result / layout.TMA_MAP).write_bytes(array.model_dump_json(exclude_defaults=True).encode())
    (result / layout.CORES).write_bytes(json.dumps(stored, separators=(",", ":")).encode())


def read_cores(result: Folder, summary: Summary) -> list[CoreResult]:
    """Read a slide's cores in the map's order. There are none unless it is a microarray."""
    if summary.origin is None or summary.origin.tma_digest is None:
        return []
    return [
        CoreResult(
            Core.model_validate(one["core"]),
            summary.model_copy(update=one["summary"]),
            one["statistics"] and cast(Statistics, migrate_statistics(one["statistics"])),
        )
        for one in json.loads((result / layout.CORES).read_bytes())
    ]


def read_array_map(result: Folder) -> ArrayMap | None:
    """The map that the result was made with."""
    file = result / layout.TMA_MAP
    return ArrayMap.model_validate_json(file.read_bytes()) if file.exists() else None
