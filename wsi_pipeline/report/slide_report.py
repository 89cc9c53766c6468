"""One slide's report: a single HTML file that needs no network."""

import io
import json
from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.measure.columns import list_columns, stain_title
from wsi_pipeline.measure.tally import STATISTICS, Tally
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.doubts import slide_doubts
from wsi_pipeline.report.page import file_url, image_url, render_page, stain_colour
from wsi_pipeline.report.plots import round_step
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.report.slide_plots import ACHROMATIC_COLOUR, histogram_plot, hue_plot
from wsi_pipeline.report.slide_types import scores_context, types_context
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import render, unmix
from wsi_pipeline.store import layout
from wsi_pipeline.store.fields import read_fields
from wsi_pipeline.store.maps import SlideMap
from wsi_pipeline.store.result import StoredSlide

LISTED_REGIONS = 50
DRAWN_REGIONS = 2000

Context = dict[str, Any]


def render_slide_report(result: StoredSlide, density: SlideMap | None = None) -> str:
    """The report of a stored result of any status. ``density`` saves making its map again."""
    summary, model = result.summary, result.summary.stain_model
    context: Context = dict.fromkeys(
        [
            "tissue",
            "regions",
            "model",
            "hues",
            "nuclei",
            "density",
            "types",
            "scores",
            "doubt_picture",
        ]
    )
    if summary.run_status == "failed" and (doubt := result.folder / layout.TMA_DOUBT).exists():
        context["doubt_picture"] = file_url(doubt.read_bytes(), "png")
    context |= {"cores": [], "fields": [], "crops": [], "achromatic": ACHROMATIC_COLOUR}
    if summary.run_status != "failed" and (result.folder / layout.MASK).exists():
        context |= {"tissue": _tissue(result), "regions": _regions(result)}
        context["cores"] = _cores(result)
    if summary.run_status == "ok" and model is not None:
        context |= {"model": model, "hues": hue_plot(model) if any(model.hue_histogram) else None}
        if summary.nuclei:
            context["nuclei"] = _nuclei(result, model)
            context |= _density_and_fields(result, model, density or pictures.overview_map(result))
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
        **context,
    )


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


def _cores(result: StoredSlide) -> Context | None:
    shown = [one for one in result.cores if one.core.status != "empty"]
    outlines = np.array([shapely.Polygon(one.core.outline) for one in shown])
    if not shapely.area(outlines).any():
        return None
    radius = float(np.median(shapely.minimum_bounding_radius(outlines[shapely.area(outlines) > 0])))
    places = np.array([(one.core.x_px, one.core.y_px) for one in shown])
    corner = places.min(axis=0) - 1.6 * radius
    frame = Frame(*corner.tolist(), *(places.max(axis=0) + 1.6 * radius - corner).tolist())
    return {
        "frame": frame,
        "radius": radius,
        "width": max(frame.width / radius * 26, 700),
        "drawn": [
            (one, pictures.svg_path([outline]))
            for one, outline in zip(shown, outlines, strict=True)
        ],
        "counts": Counter(one.core.status for one in shown).most_common(),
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
    stain = model.nuclear[0 if threshold is None else 1]
    compartment = result.summary.settings.get("score", {}).get("compartment", "nucleus")
    has_bodies = f"{compartment}_od" in names
    where = compartment if has_bodies else "nucleus"
    return {
        "measures": [(column.heading, described[column.name]) for column in listed],
        "median_area": described["area_um2"]["median"],
        "positive": flagged["positive"] / tally.nuclei if "positive" in flagged else None,
        "sizes": histogram_plot(
            tally,
            names.index("area_um2"),
            label="Area (µm²)",
            colour="#7d74c4",
            quantum=result.grid.pixel_um[0] * result.grid.pixel_um[1],
        ),
        "depths": histogram_plot(
            tally,
            names.index(f"{compartment}_od" if has_bodies else f"{model.names[stain]}_mean"),
            label=f"{stain_title(model.names[stain])} in the {where} (mean optical density)",
            colour=stain_colour(model.vectors[stain], 0.5),
            quantum=0.01,
            marks=[] if threshold is None else [threshold],
        ),
    }


def _density_and_fields(result: StoredSlide, model: StainModel, density: SlideMap) -> Context:
    picture, top = pictures.paint_density(density)
    context: Context = {
        "density": {
            "image": image_url(picture, lossless=True),
            "frame": Frame.of(Box.of_shape(picture.shape), density.square_px),
            "top": top,
            "gradient": pictures.density_gradient(),
        }
    }
    fields, squares = read_fields(result.folder), result.mask()
    nuclei = pictures.nuclei_in(result, (Frame.of(box, result.grid.step) for box in fields))
    if result.summary.cell_types:
        context["types"] = types_context(result, density, fields, nuclei)
    if "dab_grade_1" in result.statistics["flags"]:
        context["scores"] = scores_context(result)
    if not fields:
        return context
    context["fields"] = [
        _field(result, box, squares, nuclei) | {"image": file_url(jpeg, "jpeg")}
        for box, jpeg in fields.items()
    ]
    typical = len(fields) // 2
    rgb = np.asarray(Image.open(io.BytesIO(list(fields.values())[typical])))
    context["crops"] = [(f"Field {typical + 1}", context["fields"][typical]["image"])] + [
        (
            f"{stain_title(name)} alone",
            image_url(render([depth], [vector], model.background), quality=92),
        )
        for name, vector, depth in zip(model.names, model.vectors, unmix(rgb, model), strict=True)
    ]
    return context


def _field(result: StoredSlide, box: Box, squares: NDArray[np.uint8], nuclei: pa.Table) -> Context:
    frame = Frame.of(box, result.grid.step)
    return {
        "artefacts": pictures.svg_path(pictures.artefacts_in(result, box, squares)),
        "regions": pictures.svg_path(pictures.regions_in(result, frame)),
        "frame": frame,
        "scale": _scale_bar(result, frame),
        "outlines": [
            (colour, pictures.svg_path(outlines))
            for colour, outlines in pictures.outlines_in(result, nuclei, frame)
        ],
    }
