"""One slide's report: a single HTML file that needs no network."""

import json
from typing import Literal

import numpy as np
import shapely

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.measure.columns import list_columns, stain_title
from wsi_pipeline.measure.tally import STATISTICS, Tally
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.doubts import slide_doubts
from wsi_pipeline.report.methods import describe_analysis
from wsi_pipeline.report.page import Context, file_url, image_url, render_page, stain_colour
from wsi_pipeline.report.slide_cores import cores_context
from wsi_pipeline.report.slide_fields import fields_context
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.report.slide_plots import ACHROMATIC_COLOUR, histogram_plot, hue_plot
from wsi_pipeline.report.slide_tumour import tumour_context
from wsi_pipeline.report.slide_types import scores_context, types_context
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store import layout
from wsi_pipeline.store.maps import SlideMap
from wsi_pipeline.store.result import StoredSlide

LISTED_REGIONS = 50
DRAWN_REGIONS = 2000

_SECTIONS = (
    "doubt_picture tissue regions cores model hues methods nuclei density types scores fields "
    "tumour"
)
"""The parts of the template's context that are None where a result has nothing to show."""


def render_slide_report(result: StoredSlide, density: SlideMap | None = None) -> str:
    """The report of a stored result of any status. ``density`` saves making its map again."""
    summary, model = result.summary, result.summary.stain_model
    context: Context = dict.fromkeys(_SECTIONS.split())
    if summary.run_status == "failed" and (doubt := result.folder / layout.TMA_DOUBT).exists():
        context["doubt_picture"] = file_url(doubt.read_bytes(), "png")
    if summary.run_status != "failed" and (result.folder / layout.MASK).exists():
        context |= {"tissue": _tissue(result), "regions": _regions(result)}
        context["cores"] = cores_context(result)
    if summary.run_status == "ok" and model is not None:
        context |= {"model": model, "methods": describe_analysis([result])}
        context["hues"] = hue_plot(model) if any(model.hue_histogram) else None
        if summary.nuclei:
            density = density or pictures.overview_map(result)
            context["nuclei"] = _nuclei(result, model)
            context["density"] = _density(density)
            context["scores"] = scores_context(result)
            context["types"] = types_context(result, density)
            context["tumour"] = tumour_context(result)
            context["fields"] = fields_context(result, model)
    settings = [
        (f"{section}.{key}", json.dumps(value, ensure_ascii=False))
        for section, values in summary.settings.items()
        for key, value in values.items()
    ]
    return render_page(
        "slide.html",
        summary=summary,
        doubts=slide_doubts(summary),
        settings=settings,
        title=stain_title,
        achromatic=ACHROMATIC_COLOUR,
        **context,
    )


def _tissue(result: StoredSlide) -> Context:
    grid, scanned, areas = result.grid, pictures.scanned_squares(result), result.summary.areas_mm2
    frame = Frame.of(scanned.finer(SQUARE_PX).clipped(grid.box), grid.step)
    return {
        "frame": frame,
        "scale": pictures.scale_bar(result, frame),
        "thumbnail": file_url((result.folder / layout.THUMBNAIL).read_bytes(), "jpeg"),
        "thumbnail_frame": Frame.of(grid.box, grid.step),
        "mask": image_url(pictures.paint_squares(result.mask()[scanned.slices]), lossless=True),
        "mask_frame": Frame.of(scanned.finer(SQUARE_PX), grid.step),
        "kinds": [
            (label, colour, areas.get(square.name.lower(), 0.0))
            for square, (label, colour) in pictures.SQUARE_KINDS.items()
        ],
    }


def _regions(result: StoredSlide) -> Context | None:
    areas = result.summary.region_areas_mm2
    if result.regions is None or areas is None:
        return None

    def row(kind: Literal["classes", "regions"], name: str) -> Context:
        area, nuclei = areas[kind][name], result.statistics[kind][name]["nuclei"]
        return {
            "name": name,
            "area": area,
            "nuclei": nuclei,
            "density": nuclei / area if area else None,
        }

    largest = sorted(result.regions.regions, key=lambda region: -region.geometry.area)
    outlines = np.array([region.geometry for region in largest[:DRAWN_REGIONS]], object)
    detail_px = max(Frame.of(result.grid.box, result.grid.step)) / 2000
    return {
        "count": len(largest),
        "drawn": len(outlines),
        "path": pictures.svg_path(shapely.simplify(outlines, detail_px, preserve_topology=False)),
        "classes": [row("classes", name) for name in sorted(areas["classes"])],
        "listed": [
            row("regions", region.name) | {"class": region.class_name}
            for region in largest[:LISTED_REGIONS]
        ],
    }


def _nuclei(result: StoredSlide, model: StainModel) -> Context:
    names, slide = result.statistics["measures"], result.statistics["slide"]
    tally, threshold = Tally.from_json(slide), model.positive_threshold_od
    flagged = dict(zip(result.statistics["flags"], slide["flagged"], strict=True))
    described = {
        name: dict(zip(STATISTICS, values, strict=True))
        for name, values in zip(names, slide["values"], strict=True)
    }
    listed = [one for one in list_columns(model.names) if one.title and one.name in described]
    scoring = next((one for one in result.summary.scorings if one.column in names), None)
    stain = model.names.index(scoring.marker.stain) if scoring else 0
    where = scoring.compartment if scoring else "nucleus"
    return {
        "measures": [(column.heading, described[column.name]) for column in listed],
        "median_area": described["area_um2"]["median"],
        "positive": flagged["positive"] / tally.nuclei if "positive" in flagged else None,
        "is_above_background": scoring and scoring.is_above_background,
        "sizes": histogram_plot(
            tally,
            names.index("area_um2"),
            label="Area (µm²)",
            colour="#7d74c4",
            quantum=result.grid.pixel_um[0] * result.grid.pixel_um[1],
        ),
        "depths": histogram_plot(
            tally,
            names.index(scoring.column if scoring else f"{model.names[stain]}_mean"),
            label=f"{stain_title(model.names[stain])} in the {where} (mean optical density)",
            colour=stain_colour(model.vectors[stain], 0.5),
            quantum=0.01,
            marks=[] if threshold is None else [threshold],
        ),
    }


def _density(density: SlideMap) -> Context:
    picture, top = pictures.paint_density(density)
    return {
        "image": image_url(picture, lossless=True),
        "frame": Frame.of(Box.of_shape(picture.shape), density.square_px),
        "top": top,
        "gradient": pictures.density_gradient(),
    }
