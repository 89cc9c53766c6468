"""The stain maps as a pyramidal OME-TIFF, which QuPath reads."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.tiff_writer import TILE_PX, Blocks, write_channel_pyramid
from wsi_pipeline.exports.selection import Selection

_BLOCK_PX = 2048
_CONTENT = "Stain depths in base-10 optical density."


def write_ome_tiff(selection: Selection, path: Path) -> None:
    """Write the analysed pixels of the selection's bounding box, in optical density."""
    grid, stains, pixels = selection.result.grid, selection.result.summary.stains, selection.pixels
    if not stains:
        raise UsageError(
            f"{selection.result.folder} has no stain maps, since no tissue was found. "
            "Its report shows the slide."
        )
    selection.result.read_depths(Box(0, 0, 1, 1))  # Refuses a result that has no images.
    write_channel_pyramid(
        path,
        _blocks(selection),
        shape=pixels.shape,
        pixel_um=grid.pixel_um,
        names=[stain.name for stain in stains],
        colours=[[round(255 * 10 ** -max(od, 0)) for od in stain.vector] for stain in stains],
        description=(
            f"{_CONTENT} The top-left corner is at "
            f"x = {pixels.left * grid.step[1]:.10g}, y = {pixels.top * grid.step[0]:.10g} "
            "of the slide's level 0."
        ),
    )


def is_another_tiff(path: Path) -> bool:
    """Whether a file is a TIFF that `write_ome_tiff` did not write."""
    import tifffile

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        return _CONTENT not in (tiff.ome_metadata or "")
    return False


def _blocks(selection: Selection) -> Blocks:
    """Tiles with any stain. Blocks of nothing but glass are not even read."""
    result, pixels = selection.result, selection.pixels
    squares = result.mask()
    for block in Box.of_shape(pixels.shape).tiles(_BLOCK_PX):
        source = block.relative_to(Box(-pixels.top, -pixels.left, 0, 0))
        if squares[source.coarser(SQUARE_PX).slices].any():
            depths = result.read_depths(source)
            for tile in block.tiles(TILE_PX):
                planes = depths[:, *tile.relative_to(block).slices]
                if planes.any():
                    yield tile, np.stack(list(planes), axis=-1)
