"""The part of a slide that is searched for nuclei, and the shards that it is cut into."""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.pipeline.slide_model import SlideModel
from wsi_pipeline.pipeline.stages.found import max_radius_px, rim_px
from wsi_pipeline.store import layout
from wsi_pipeline.tissue.shortlist import Shortlist

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.regions.tma.array_map import ArrayMap

BLOCK_PX = 256
"""With drawn regions, blocks of this side are searched or skipped whole."""

_FILE = "search.json"


class Search(Record):
    """Whatever the model's shortlist has, in and near the drawn regions if there are any."""

    shard_px: int
    near_regions: Shortlist | None = None

    @classmethod
    def of(
        cls,
        model: SlideModel,
        regions: "Regions | None",
        settings: Settings,
        tma: "ArrayMap | None" = None,
    ) -> Self:
        """A microarray is searched whole, since its grid is found from all of its cores."""
        # A reviewer's exclusions are searched too, so that they can be taken back.
        grid, near, regions = model.grid, None, regions and regions.drawn
        if (
            regions is not None
            and not regions.only_exclusions
            and (tma is None or tma.has_outlines)
        ):
            # Far enough for the holes that are closed, and for every nucleus's neighbours.
            neighbours = rim_px(settings, grid) + max_radius_px(settings, grid)
            margin = max(neighbours, round(settings.tissue.max_hole_um / grid.mpp))
            blocks = regions.near_blocks(grid, BLOCK_PX, margin)
            near = Shortlist.of(blocks, grid.squares, BLOCK_PX // SQUARE_PX)
        return cls(shard_px=settings.execution.shard_px, near_regions=near)

    def squares(self, box: Box, model: SlideModel) -> NDArray[np.bool_]:
        """Which squares of a box are searched."""
        squares = box.coarser(SQUARE_PX)
        searched = model.shortlist.wanted(squares) & model.has_tissue
        if self.near_regions is not None and searched.any():
            searched &= self.near_regions.wanted(squares)
        return searched

    def sizes(self, model: SlideModel) -> dict[Box, int]:
        """For each shard that has something to search, its number of such squares."""
        shards = model.grid.box.tiles(self.shard_px)
        sizes = {shard: int(np.count_nonzero(self.squares(shard, model))) for shard in shards}
        return {shard: size for shard, size in sizes.items() if size}

    def shards(self, model: SlideModel) -> list[Box]:
        """The shards with something to search, the fullest first so that workers end together."""
        sizes = self.sizes(model)
        return sorted(sizes, key=lambda shard: -sizes[shard])

    def covers(self, other: "Search", model: SlideModel) -> bool:
        return self.near_regions is None or not any(
            (other.squares(shard, model) > self.squares(shard, model)).any()
            for shard in other.shards(model)
        )


def read_search(result: Folder) -> Search | None:
    """What a stored result's detections cover; None if that is not known."""
    try:
        return Search.model_validate_json((result / layout.DETECTIONS / _FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_search(result: Folder, search: Search) -> None:
    (result / layout.DETECTIONS / _FILE).write_bytes(search.model_dump_json().encode())
