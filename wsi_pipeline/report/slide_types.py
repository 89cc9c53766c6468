"""The parts of a slide's report on cell types and on the scores of its markers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import CAVEAT, type_colours
from wsi_pipeline.classification.grades import Scoring, allred_score, h_score
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.measure.tally import STATISTICS
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import Context, image_url
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.spatial.names import TISSUES
from wsi_pipeline.spatial.numbers import figures
from wsi_pipeline.store.maps import SlideMap
from wsi_pipeline.store.result import StoredSlide


def types_context(result: StoredSlide, density: SlideMap) -> Context | None:
    """The table and the map of the cell types, if there are any."""
    summary, statistics = result.summary, result.statistics
    if not summary.cell_types:
        return None
    colours, area = type_colours(summary.cell_types), statistics["measures"].index("area_um2")
    rows = [
        {
            "name": name,
            "colour": colours[name],
            "nuclei": own["slide"]["nuclei"],
            "median_area": own["slide"]["values"][area][STATISTICS.index("median")],
        }
        for name, own in statistics["types"].items()
    ]
    picture = paint_types(result, density)
    return {
        "rows": rows,
        "image": image_url(picture, lossless=True),
        "frame": Frame.of(Box.of_shape(picture.shape), density.square_px),
        "tissues": [
            (name, found[f"{name}_mm2"], found.get(f"inflammatory_per_mm2_{name}"))
            for name in TISSUES
            if f"{name}_mm2" in (found := figures(statistics["map"]["slide"]))
        ],
        "caveat": CAVEAT if summary.classifier is None else None,
    }


def scores_context(result: StoredSlide) -> list[Context]:
    """The scores of each marker, with the map of its positive share."""
    graded = markers_in(result.statistics["flags"])
    return [_scores(result, one) for one in result.summary.scorings if one.marker in graded]


def _scores(result: StoredSlide, scoring: Scoring) -> Context:
    statistics, settings, marker = result.statistics, result.summary.settings, scoring.marker
    flagged = dict(zip(statistics["flags"], statistics["slide"]["flagged"], strict=True))
    graded, count = [flagged[flag] for flag in marker.grade_flags], statistics["slide"]["nuclei"]
    shares = pictures.overview_map(result, marker.column("positive"))
    picture = pictures.paint_values(shares.values, 1)
    return {
        "marker": marker,
        "positive": sum(graded) / count,
        "h_score": h_score(graded, count),
        "allred_score": allred_score(graded, count),
        "compartment": scoring.compartment,
        "grades": list(zip((0, *scoring.limits_od), [count - sum(graded), *graded], strict=True)),
        "hotspot": statistics.get(marker.column("hotspot")),
        "hotspot_nuclei": settings["score"]["hotspot_nuclei"],
        "level_0_um": result.grid.level_0_um.tolist(),
        "image": image_url(picture, lossless=True),
        "frame": Frame.of(Box.of_shape(picture.shape), shares.square_px),
    }


def paint_types(result: StoredSlide, density: SlideMap) -> NDArray[np.uint8]:
    """An RGBA picture with the squares of the density's map: each the mean colour of its nuclei."""
    colours = np.array(list(type_colours(result.summary.cell_types).values()))
    counts, types = np.zeros((*density.shape, len(colours))), pa.array(result.summary.cell_types)
    columns = ["x_px", "y_px", "cell_type"]
    for batch in result.dataset().to_batches(columns=columns, use_threads=False):
        places = [
            (batch[name].to_numpy() / side).astype(np.intp)
            for name, side in zip(("y_px", "x_px"), density.square_px, strict=True)
        ]
        places.append(pc.index_in(batch["cell_type"], types).to_numpy())
        np.add.at(counts.ravel(), np.ravel_multi_index(places, counts.shape, mode="clip"), 1.0)
    nuclei = counts.sum(axis=2, keepdims=True)
    return np.dstack([counts @ colours / nuclei.clip(min=1), 255 * (nuclei > 0)]).astype(np.uint8)
