"""The parts of a slide's report on cell types and on the scores of DAB."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.classification.cell_types import CAVEAT, type_colours
from wsi_pipeline.classification.grades import allred_score, h_score
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.tally import STATISTICS
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import image_url
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.store.maps import SlideMap
from wsi_pipeline.store.result import StoredSlide

GALLERY_NUCLEI, _GALLERY_UM = 14, 22

Context = dict[str, Any]


def types_context(
    result: StoredSlide, density: SlideMap, fields: Mapping[Box, bytes], nuclei: pa.Table
) -> Context:
    """``nuclei`` are those in and around the sample fields."""
    summary, statistics = result.summary, result.statistics
    colours, area = type_colours(summary.cell_types), statistics["measures"].index("area_um2")
    rows = [
        {
            "name": name,
            "colour": colours[name],
            "nuclei": own["slide"]["nuclei"],
            "median_area": own["slide"]["values"][area][STATISTICS.index("median")],
            "gallery": _gallery(
                result, fields, nuclei.filter(np.equal(nuclei["cell_type"].to_numpy(), name))
            ),
        }
        for name, own in statistics["types"].items()
    ]
    picture = _paint_types(result, density, np.array(list(colours.values())))
    return {
        "rows": rows,
        "image": image_url(picture, lossless=True),
        "frame": Frame.of(Box.of_shape(picture.shape), density.square_px),
        "tissues": statistics["tissues"],
        "caveat": CAVEAT if summary.classifier is None else None,
    }


def scores_context(result: StoredSlide) -> Context:
    statistics, settings = result.statistics, result.summary.settings
    flagged = dict(zip(statistics["flags"], statistics["slide"]["flagged"], strict=True))
    graded, count = (
        [flagged[f"dab_grade_{grade}"] for grade in (1, 2, 3)],
        statistics["slide"]["nuclei"],
    )
    first = settings["stain"]["positive_threshold_od"]
    limits = [0, first, *(max(first, settings["score"][f"grade_{one}_od"]) for one in (2, 3))]
    shares = pictures.overview_map(result, "positive")
    picture = pictures.paint_values(shares.values, 1)
    return {
        "h_score": h_score(graded, count),
        "allred_score": allred_score(graded, count),
        "compartment": settings["score"]["compartment"],
        "grades": list(zip(limits, [count - sum(graded), *graded], strict=True)),
        "hotspot": statistics["hotspot"],
        "hotspot_nuclei": settings["score"]["hotspot_nuclei"],
        "level_0_um": result.grid.level_0_um.tolist(),
        "image": image_url(picture, lossless=True),
        "frame": Frame.of(Box.of_shape(picture.shape), shares.square_px),
    }


def _paint_types(
    result: StoredSlide, density: SlideMap, colours: NDArray[np.int64]
) -> NDArray[np.uint8]:
    """An RGBA picture with the squares of the density's map: each the mean colour of its nuclei."""
    sums = np.zeros((4, *density.shape))
    for batch in result.dataset().to_batches(
        columns=["x_px", "y_px", "cell_type"], use_threads=False
    ):
        places = tuple(
            (batch[name].to_numpy() / side).astype(np.intp).clip(max=size - 1)
            for name, side, size in zip(
                ("y_px", "x_px"), density.square_px, density.shape, strict=True
            )
        )
        kinds = pc.index_in(batch["cell_type"], pa.array(result.summary.cell_types)).to_numpy()
        for plane, values in zip(sums, (*colours.T, np.ones(len(colours))), strict=True):
            np.add.at(plane, places, values.astype(float)[kinds])
    return np.dstack([*(sums[:3] / np.maximum(sums[3], 1)), 255 * (sums[3] > 0)]).astype(np.uint8)


def _gallery(result: StoredSlide, fields: Mapping[Box, bytes], nuclei: pa.Table) -> str | None:
    """A strip of nuclei from the sample fields, from the surest to the least sure."""
    grid, half = result.grid, round(_GALLERY_UM / 2 / result.grid.mpp)
    ranked = nuclei.sort_by([("cell_type_probability", "descending"), ("nucleus_id", "ascending")])
    centres = np.stack(
        [
            ranked[name].to_numpy() / step
            for name, step in zip(("y_px", "x_px"), grid.step, strict=True)
        ],
        1,
    )
    crops = [Box(y, x, y, x).grown(half) for y, x in centres.astype(int).tolist()]
    whole = [(box, crop) for crop in crops for box in fields if crop.clipped(box) == crop]
    if not whole:
        return None
    chosen = [
        whole[int(at)] for at in np.linspace(0, len(whole) - 1, min(len(whole), GALLERY_NUCLEI))
    ]
    images = {
        box: np.asarray(Image.open(io.BytesIO(fields[box]))) for box in {box for box, _ in chosen}
    }
    tiles = (
        np.pad(
            images[box][crop.relative_to(box).slices], ((0, 0), (0, 2), (0, 0)), constant_values=255
        )
        for box, crop in chosen
    )
    return image_url(np.hstack(list(tiles)), quality=92)
