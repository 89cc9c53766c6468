"""One slide's report: a single HTML file that needs no network."""

import json
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.measure.tally import STATISTICS, Tally
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import image_url, render_page, stain_colour
from wsi_pipeline.report.plots import round_step
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.report.slide_plots import ACHROMATIC_COLOUR, histogram_plot, hue_plot
from wsi_pipeline.slide.view import View
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import render, unmix
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide

LISTED_REGIONS = 50
DRAWN_REGIONS = 2000

_MEASURES = {
    "area_um2": "Area (µm²)",
    "major_axis_um": "Major axis (µm)",
    "minor_axis_um": "Minor axis (µm)",
    "eccentricity": "Eccentricity",
    "circularity": "Circularity",
    "solidity": "Solidity",
    "nearest_neighbour_um": "Nearest neighbour (µm)",
}

Context = dict[str, Any]


def render_slide_report(result: StoredSlide, view: View | None = None) -> str:
    """The report of a stored result of any status. Sample fields need the slide's ``view``."""
    summary, model = result.summary, result.summary.stain_model
    context: Context = dict.fromkeys(["tissue", "regions", "model", "hues", "nuclei", "density"])
    context |= {"fields": [], "crops": [], "achromatic": ACHROMATIC_COLOUR}
    if summary.run_status != "failed" and (result.folder / layout.MASK).exists():
        context |= {"tissue": _tissue(result), "regions": _regions(result)}
    if summary.run_status == "ok" and model is not None:
        context |= {"model": model, "hues": hue_plot(model) if any(model.hue_histogram) else None}
        if summary.nuclei:
            context["nuclei"] = _nuclei(result, model)
            context |= _density_and_fields(result, model, view)
    settings = [
        (f"{section}.{key}", json.dumps(value, ensure_ascii=False))
        for section, values in summary.settings.items()
        for key, value in values.items()
    ]
    return render_page("slide.html", summary=summary, settings=settings, title=_title, **context)


def _title(stain: str) -> str:
    return stain.upper() if stain in ("dab", "pas") else stain.replace("_", " ").capitalize()


def _scale_bar(result: StoredSlide, frame: Frame) -> Context:
    width_um = frame.width * result.grid.pixel_um[1] / result.grid.step[1]
    length_um = round_step(width_um / 8)
    label = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    return {"share": length_um / width_um, "label": label}


def _tissue(result: StoredSlide) -> Context:
    grid, scanned, areas = result.grid, pictures.scanned_squares(result), result.summary.areas_mm2
    frame = Frame.of(scanned.finer(SQUARE_PX).clipped(grid.box), grid.step)
    return {
        "frame": frame,
        "scale": _scale_bar(result, frame),
        "thumbnail": image_url(pictures.read_thumbnail(result)),
        "thumbnail_frame": Frame.of(grid.box, grid.step),
        "mask": image_url(pictures.paint_squares(result.mask()[scanned.slices]), lossless=True),
        "mask_frame": Frame.of(scanned.finer(SQUARE_PX), grid.step),
        "kinds": [
            (label, colour, areas.get(square.name.lower(), 0.0))
            for square, (label, colour) in pictures.SQUARE_KINDS.items()
        ],
    }


def _regions(result: StoredSlide) -> Context | None:
    if result.regions is None:
        return None
    areas, statistics = result.summary.region_areas_mm2 or {}, result.statistics

    def row(kind: str, name: str) -> Context:
        area = areas.get(kind, {}).get(name)
        tally = statistics.get(kind, {}).get(name, {})
        density = tally["nuclei"] / area if tally and area else None
        return {"name": name, "area": area, "nuclei": tally.get("nuclei"), "density": density}

    largest = sorted(result.regions.regions, key=lambda region: -region.geometry.area)
    outlines = np.array([region.geometry for region in largest[:DRAWN_REGIONS]], object)
    detail_px = max(Frame.of(result.grid.box, result.grid.step)) / 2000
    return {
        "count": len(largest),
        "drawn": len(outlines),
        "path": pictures.svg_path(shapely.simplify(outlines, detail_px, preserve_topology=False)),
        "classes": [row("classes", name) for name in sorted(areas.get("classes", ()))],
        "listed": [
            row("regions", region.name) | {"class": region.class_name}
            for region in largest[:LISTED_REGIONS]
        ],
    }


def _nuclei(result: StoredSlide, model: StainModel) -> Context:
    names, slide = result.statistics["measures"], result.statistics["slide"]
    tally, threshold = Tally.from_json(slide), model.positive_threshold_od
    described = {
        name: dict(zip(STATISTICS, values, strict=True))
        for name, values in zip(names, slide["values"], strict=True)
    }
    labels = _MEASURES | {f"{name}_mean": f"{_title(name)} (OD)" for name in model.names}
    stain = model.nuclear[0 if threshold is None else 1]
    return {
        "measures": [(label, described[name]) for name, label in labels.items()],
        "median_area": described["area_um2"]["median"],
        "positive": None if threshold is None else tally.positive / tally.nuclei,
        "sizes": histogram_plot(
            tally,
            names.index("area_um2"),
            label="Area (µm²)",
            colour="#7d74c4",
            quantum=result.grid.pixel_um[0] * result.grid.pixel_um[1],
        ),
        "depths": histogram_plot(
            tally,
            names.index(f"{model.names[stain]}_mean"),
            label=f"{_title(model.names[stain])} in the nucleus (mean optical density)",
            colour=stain_colour(model.vectors[stain], 0.5),
            quantum=0.01,
            marks=[] if threshold is None else [threshold],
        ),
    }


def _density_and_fields(result: StoredSlide, model: StainModel, view: View | None) -> Context:
    density = pictures.overview_map(result)
    picture, top = pictures.paint_density(density)
    context: Context = {
        "density": {
            "image": image_url(picture, lossless=True),
            "frame": Frame.of(Box.of_shape(picture.shape), density.square_px),
            "top": top,
            "gradient": pictures.density_gradient(),
        }
    }
    if view is None:
        return context
    boxes, squares = pictures.choose_fields(result, density), result.mask()
    images = [view.read(box).rgb for box in boxes]
    context["fields"] = [
        _field(result, box, squares) | {"image": image_url(rgb, quality=92)}
        for box, rgb in zip(boxes, images, strict=True)
    ]
    typical = len(images) // 2
    context["crops"] = [(f"Field {typical + 1}", context["fields"][typical]["image"])] + [
        (
            f"{_title(name)} alone",
            image_url(render([depth], [vector], model.background), quality=92),
        )
        for name, vector, depth in zip(
            model.names, model.vectors, unmix(images[typical], model), strict=True
        )
    ]
    return context


def _field(result: StoredSlide, box: Box, squares: NDArray[np.uint8]) -> Context:
    frame = Frame.of(box, result.grid.step)
    outlines, positive = pictures.outlines_in(result, frame)
    return {
        "artefacts": pictures.svg_path(pictures.artefacts_in(result, box, squares)),
        "regions": pictures.svg_path(pictures.regions_in(result, frame)),
        "frame": frame,
        "scale": _scale_bar(result, frame),
        "outlines": pictures.svg_path(outlines[~positive]),
        "positive": pictures.svg_path(outlines[positive]),
    }
