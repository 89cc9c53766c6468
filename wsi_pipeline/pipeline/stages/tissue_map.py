"""The slide's tissue mask and its areas, from the masks of its shards."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.pipeline.search import Search
from wsi_pipeline.pipeline.slide_model import SlideModel
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.summary import RegionAreas, Summary
from wsi_pipeline.tissue.classes import Square, class_areas_mm2
from wsi_pipeline.tissue.mask import close_tissue

NOTABLE_ARTEFACT_SHARE = 0.1


class Areas(NamedTuple):
    """In mm²."""

    by_class: dict[str, float]
    analysed: float
    by_region: RegionAreas | None
    excluded: float = 0.0


def join_masks(
    task: Task, model: SlideModel, search: Search, store: DetectionStore
) -> NDArray[np.uint8]:
    """The mask of what is searched, with its holes closed. More may have been searched before."""
    mask = np.zeros(model.grid.squares.shape, np.uint8)
    for shard in search.shards(model):
        mask[shard.coarser(SQUARE_PX).slices] = store.mask(shard) * search.squares(shard, model)
    return close_tissue(mask, model.grid, task.settings.tissue)


def measure_areas(task: Task, grid: Grid, mask: NDArray[np.uint8]) -> Areas:
    by_class = class_areas_mm2(mask, grid)
    if task.regions is None:
        return Areas(by_class, by_class["tissue"], None)
    total, classes, regions = task.regions.areas_mm2(mask == Square.TISSUE, grid)
    before = total
    if task.regions.only_exclusions:
        before = by_class["tissue"]
    elif task.regions.before_review:
        before = task.regions.before_review.areas_mm2(mask == Square.TISSUE, grid)[0]
    excluded = max(round(before - total, 9), 0.0)
    return Areas(by_class, total, {"classes": classes, "regions": regions}, excluded)


def with_areas(summary: Summary, areas: Areas, task: Task) -> Summary:
    """The summary with its areas, and what they mean for it."""
    by_class, warnings = areas.by_class, summary.warnings
    filled = sum(area for name, area in by_class.items() if name != "glass")
    damaged = by_class["damaged"]
    spoilt = sum(by_class[name] for name in ("ink", "fold", "blur", "edge"))
    if damaged:
        found = f"{damaged:.3g} mm² ({damaged / filled:.1%} of the tissue) cannot be decoded"
        if damaged > task.settings.output.max_damaged_share * filled:
            raise SlideError(
                f"{task.source}: {found}. Copy or scan the slide again, "
                "or raise output.max_damaged_share to analyse the rest."
            )
        warnings += (f"{found}, and is left out of counts and densities.",)
    if spoilt > NOTABLE_ARTEFACT_SHARE * filled:
        warnings += (
            f"{spoilt:.3g} mm² ({spoilt / filled:.0%} of all but glass) is left out as ink, folds "
            "or blur. See the report's mask; if it hides a stain, name the stains with --stains.",
        )
    update = {
        "areas_mm2": by_class,
        "analysed_mm2": areas.analysed,
        "excluded_mm2": areas.excluded,
        "region_areas_mm2": areas.by_region,
        "warnings": warnings,
    }
    if not areas.analysed:
        what = "tissue free of artefacts" if spoilt else "tissue"
        where = "on the slide" if task.regions is None else "in the regions"
        update |= {"run_status": "no_tissue", "reason": f"There is no {what} {where}."}
    return summary.model_copy(update=update)
