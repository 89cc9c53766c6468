"""The part of a slide's report on its tumour: the zones, their figures, and the profile."""

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import type_colours
from wsi_pipeline.core.grid import Box
from wsi_pipeline.report.page import Context, hex_colour, image_url
from wsi_pipeline.report.plots import Plot
from wsi_pipeline.report.slide_pictures import POSITIVITY_COLOURS, Frame, svg_path
from wsi_pipeline.spatial.names import SOURCES, ZONE_COLOURS, ZONES
from wsi_pipeline.spatial.numbers import figures
from wsi_pipeline.spatial.slide_map import TumourMap
from wsi_pipeline.spatial.zones import Bands, by_zone
from wsi_pipeline.store.result import StoredSlide

_PICTURE_PX = 900
_LEAST_BAND_MM2 = 0.005
"""A band of less tissue than this has too noisy a density to plot."""
_OPACITY = 130
_GREY = "#555b6b"


def paint_zones(found: TumourMap) -> tuple[NDArray[np.uint8], Frame]:
    """An RGBA picture of the zones, with about as much detail as fits on a page, and its place."""
    step = -(-max(found.zones.shape) // _PICTURE_PX)
    palette = np.array([(0, 0, 0, 0), *((*rgb, _OPACITY) for rgb in ZONE_COLOURS.values())], "u1")
    picture = palette[found.zones[::step, ::step]]
    return picture, Frame.of(Box.of_shape(picture.shape).finer(step), found.square_px)


def tumour_context(result: StoredSlide) -> Context | None:
    """The section's values; None if no tumour was looked for."""
    if (found := result.tumour_map()) is None or found.source is None:
        return None
    numbers, types = result.statistics["map"], result.summary.cell_types
    picture, frame = paint_zones(found)
    detail_px = frame.height / len(picture) / 4
    aggregates = [one.outline for one in found.aggregates]
    context: Context = {
        "source": found.source,
        "meaning": SOURCES[found.source],
        "reason": found.reason,
        "margin_um": found.margin_um,
        "figures": figures(numbers["slide"]),
        "image": image_url(picture, lossless=True),
        "frame": frame,
        "aggregates": svg_path(shapely.simplify(np.array(aggregates, object), detail_px)),
        "border": "".join(
            "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in line.simplify(detail_px).coords)
            for line in found.border.geoms
        ),
        "zones": [],
        "series": [],
        "profile": None,
    }
    if not (bands := numbers["bands"]):
        return context

    colours = map(hex_colour, type_colours(types).values()) if types else [_GREY]
    series = list(zip(types or ["All nuclei"], colours, np.array(bands["nuclei"]), strict=True))
    if "positive" in bands:
        series.append(("Positive", POSITIVITY_COLOURS[3], np.sum(bands["positive"], axis=0)))
    areas, counts = by_zone(bands["mm2"]), np.array([by_zone(own) for *_, own in series]).T
    context["series"] = [(name, colour) for name, colour, _ in series]
    context["zones"] = [
        (name.replace("_", " ").capitalize(), ZONE_COLOURS[name], area, own / (area or np.nan))
        for name, area, own in zip(ZONES, areas, counts, strict=True)
    ]
    context["profile"] = _profile(Bands(found.margin_um), np.array(bands["mm2"]), series)
    return context


def _profile(
    bands: Bands, mm2: np.ndarray, series: list[tuple[str, str, np.ndarray]]
) -> Plot | None:
    """Nuclei per mm² against the distance from the border, or None without a border."""
    edges, shown = bands.edges_um, np.flatnonzero(mm2[1:-1] >= _LEAST_BAND_MM2)
    if len(shown) < 2:
        return None
    densities = [counts[1 + shown] / mm2[1 + shown] for *_, counts in series]
    top, reach = 1.05 * np.max(densities), (edges[shown[0]], edges[shown[-1] + 1])
    plot = Plot(
        reach,
        (0, top),
        x_label="Distance from the border in µm, negative inside the tumour",
        y_label="Nuclei per mm²",
    )
    for mark in (-bands.margin_um, 0, bands.margin_um):
        if reach[0] <= mark <= reach[1]:
            plot.line([mark, mark], [0, top], _GREY, dashed=bool(mark))
    for (_, colour, _), own in zip(series, densities, strict=True):
        plot.line((edges[shown] + edges[shown + 1]) / 2, own, colour)
    return plot
