"""The parts of a slide's report that show its sample fields: outlines, galleries and stains."""

from collections.abc import Sequence

import imagecodecs
import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import Context, file_url, image_url
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import DEPTH_SCALE, render, unmix_fixed
from wsi_pipeline.store.fields import read_fields
from wsi_pipeline.store.result import StoredSlide

GALLERY_NUCLEI, GALLERY_UM = 12, 24

Tile = tuple[int, Frame, str]
"""A nucleus in a gallery: the number of its field, the frame around it, and its outline."""


def fields_context(result: StoredSlide, model: StainModel) -> Context | None:
    """All that is drawn from the stored fields, or None if the result has none."""
    if not (fields := read_fields(result.folder)):
        return None
    frames, squares = [Frame.of(box, result.grid.step) for box in fields], result.mask()
    nuclei, typical = pictures.nuclei_in(result, frames), len(fields) // 2
    return {
        "listed": [_field(result, box, jpeg, squares, nuclei) for box, jpeg in fields.items()],
        "key": pictures.outline_key(result, nuclei)[0],
        "galleries": _galleries(result, frames, nuclei) if result.summary.cell_types else {},
        "separated": _separated(f"Field {typical + 1}", list(fields.values())[typical], model),
    }


def _field(
    result: StoredSlide, box: Box, jpeg: bytes, squares: NDArray[np.uint8], nuclei: pa.Table
) -> Context:
    frame = Frame.of(box, result.grid.step)
    return {
        "image": file_url(jpeg, "jpeg"),
        "artefacts": pictures.svg_path(pictures.artefacts_in(result, box, squares)),
        "regions": pictures.svg_path(pictures.regions_in(result, frame)),
        "frame": frame,
        "scale": pictures.scale_bar(result, frame),
        "outlines": [
            (colour, pictures.svg_path(outlines))
            for colour, outlines in pictures.outlines_in(result, nuclei, frame)
        ],
    }


def _galleries(
    result: StoredSlide, frames: Sequence[Frame], nuclei: pa.Table
) -> dict[str, list[Tile]]:
    """Each cell type's gallery: nuclei well inside a field, from the surest to the least sure."""
    ranked = nuclei.sort_by([("cell_type_probability", "descending"), ("nucleus_id", "ascending")])
    side, fields = GALLERY_UM / result.grid.level_0_um[::-1], np.array(frames)
    corners = np.stack([ranked["x_px"].to_numpy(), ranked["y_px"].to_numpy()], axis=1) - side / 2
    offsets = corners[:, None] - fields[:, :2]
    inside = ((offsets >= 0) & (offsets + side <= fields[:, 2:])).all(axis=2)
    types = ranked["cell_type"].to_numpy()

    def tile(at: int) -> Tile:
        outline = pictures.svg_path([shapely.from_wkb(ranked["geometry"][at].as_py())])
        frame = Frame(*np.round([*corners[at], *side], 1).tolist())
        return int(inside[at].argmax()) + 1, frame, outline

    def gallery(name: str) -> list[Tile]:
        own = np.flatnonzero((types == name) & inside.any(axis=1))
        spread = np.linspace(0, len(own) - 1, min(len(own), GALLERY_NUCLEI))
        return list(map(tile, own[spread.astype(int)].tolist()))

    return {name: gallery(name) for name in result.summary.cell_types}


def _separated(label: str, jpeg: bytes, model: StainModel) -> list[tuple[str, str]]:
    """A field and then each of its stains alone, as captions and data URLs."""
    depths = unmix_fixed(imagecodecs.jpeg8_decode(jpeg), model)
    shown, steps = [(label, file_url(jpeg, "jpeg"))], np.arange(int(depths.max()) + 1) / DEPTH_SCALE
    for name, vector, depth in zip(model.names, model.vectors, depths, strict=True):
        alone = render([steps], [vector], model.background).take(depth, axis=0)
        shown.append((f"{stain_title(name)} alone", image_url(alone, quality=92)))
    return shown
