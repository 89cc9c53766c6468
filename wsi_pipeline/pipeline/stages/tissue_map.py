"""The slide's tissue mask and its areas, from the masks of its shards."""

from typing import NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.pipeline.search import Search
from wsi_pipeline.pipeline.slide_model import SlideModel
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import RegionAreas
from wsi_pipeline.tissue.classes import Square, class_areas_mm2
from wsi_pipeline.tissue.mask import close_tissue

ARTEFACTS = ("ink", "fold", "blur", "edge")
NOTABLE_ARTEFACT_SHARE = 0.1


class Areas(NamedTuple):
    """What was analysed of some tissue, in mm²."""

    analysed: float
    by_region: RegionAreas | None
    excluded: float = 0.0


def store_mask(
    task: Task, model: SlideModel, search: Search, found: Found, staged: Folder
) -> dict[str, float]:
    """Store the mask of what is searched, with its holes closed, and give its classes' areas."""
    mask = np.zeros(model.grid.squares.shape, np.uint8)
    for shard in found.shards:
        mask[shard.coarser(SQUARE_PX).slices] = found.store.mask(shard) * search.squares(
            shard, model
        )
    mask = close_tissue(mask, model.grid, task.settings.tissue)
    (staged / layout.MASK).write_bytes(imagecodecs.png_encode(mask, level=1, filter=0))
    return class_areas_mm2(mask, model.grid)


def measure_areas(task: Task, grid: Grid, mask: NDArray[np.uint8]) -> Areas:
    by_class = class_areas_mm2(mask, grid)
    if task.regions is None:
        return Areas(by_class["tissue"], None)
    total, classes, regions = task.regions.areas_mm2(mask == Square.TISSUE, grid)
    before = total
    if task.regions.only_exclusions:
        before = by_class["tissue"]
    elif task.regions.before_review:
        before = task.regions.before_review.areas_mm2(mask == Square.TISSUE, grid)[0]
    excluded = max(round(before - total, 9), 0.0)
    return Areas(total, {"classes": classes, "regions": regions}, excluded)


def area_warnings(by_class: dict[str, float], task: Task) -> tuple[str, ...]:
    """What to say of damage and artefacts. Raises SlideError if too much is damaged."""
    warnings: tuple[str, ...] = ()
    filled = sum(area for name, area in by_class.items() if name != "glass")
    damaged = by_class["damaged"]
    spoilt = sum(by_class[name] for name in ARTEFACTS)
    if damaged:
        found = f"{damaged:.3g} mm² ({damaged / filled:.1%} of the tissue) cannot be decoded"
        if damaged > task.settings.output.max_damaged_share * filled:
            raise SlideError(
                f"{task.source or task.slide_id}: {found}. Copy or scan the slide again, "
                "or raise output.max_damaged_share to analyse the rest."
            )
        warnings += (f"{found}, and is left out of counts and densities.",)
    if spoilt > NOTABLE_ARTEFACT_SHARE * filled:
        warnings += (
            f"{spoilt:.3g} mm² ({spoilt / filled:.0%} of all but glass) is left out as ink, folds "
            "or blur. See the report's mask; if it hides a stain, name the stains with --stains.",
        )
    return warnings
