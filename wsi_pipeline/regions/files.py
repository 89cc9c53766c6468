"""From an annotation file to the regions of one slide."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.remote import Place, locate
from wsi_pipeline.regions.annotations import Shape, read_annotations, shape_geometry
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.slide.discover import slide_id_of
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.settings import DEFAULTS, SlideSettings

SUFFIXES = (".geojson", ".json", ".xml", ".annotations", ".geojson.gz", ".json.gz", ".geojson.zip")
UNCLASSIFIED = "Unclassified"
WHOLE_SLIDE = "Whole slide"

MAX_CROSSINGS = 20_000
MAX_LENGTH_PX = 200_000_000
"""Limits of a file's outlines together. Mending a scribble takes time beyond all proportion."""

Geometries = NDArray[np.object_]


def find_slide_file(
    folder: Place, slide_id: str, suffixes: Sequence[str] = SUFFIXES
) -> Place | None:
    """The file in a folder that is named after a slide: ``ID.geojson``, ``ID.svs.xml``, ..."""
    found = [
        folder / name
        for name in sorted(path.name for path in folder.iterdir())
        if name.startswith(slide_id)
        for suffix in (*suffixes, ".zip")
        if name.lower().endswith(suffix)
        and slide_id in (stem := name[: -len(suffix)], slide_id_of(stem))
    ]
    if len(found) > 1:
        raise UsageError(
            f"{folder}: both {found[0].name} and {found[1].name} match slide {slide_id!r}. "
            "Move one away, or name the right one in a manifest."
        )
    return found[0] if found else None


def read_regions(
    path: str | Place, slide: SlideInfo, settings: SlideSettings = DEFAULTS
) -> Regions:
    """Read QuPath GeoJSON, ASAP XML or ImageScope XML that was drawn on a slide."""
    path = locate(path)
    annotations = read_annotations(path)
    present = [one for one in annotations.shapes if not (one.core and one.core.is_missing)]
    shapes, outlines, warnings = drawn_areas(path, present)
    corner = annotations.corner(slide, settings)
    if shifted := any(corner):
        outlines = shapely.transform(outlines, lambda xy: np.add(xy, corner))
    stated = slide.stated_um if slide.pixel_um_source != "given" else None
    if annotations.mpp and stated and not math.isclose(annotations.mpp, stated[1], rel_tol=0.05):
        warnings.append(
            f"The regions were drawn at {annotations.mpp:.4g} µm a pixel, but the slide has "
            f"{stated[1]:.4g}. Check that they belong to this slide."
        )

    is_cut = np.array([shape.is_excluded(settings) for shape in shapes])
    whole = Box(0, 0, slide.height_px, slide.width_px)
    scanned = (slide.bounds or whole).clipped(whole)
    frame = shapely.box(scanned.left, scanned.top, scanned.right, scanned.bottom)
    inside = outlines.copy()
    beyond = ~shapely.covers(frame, outlines)
    inside[beyond] = polygonal(shapely.intersection(outlines[beyond], frame))
    share = shapely.area(inside) / shapely.area(outlines)
    if (missed := np.flatnonzero(share == 0)).size:
        raise _missed(path, shapes[missed[0]], outlines[missed[0]], missed.size, scanned, shifted)
    if count := np.count_nonzero((share < 0.9) & ~is_cut):
        warnings.append(
            f"{count} of the regions reach well past the slide's edge, and were cut off there. "
            "Check that they belong to this slide."
        )

    if only_exclusions := bool(is_cut.all()):
        shapes = [*shapes, Shape(WHOLE_SLIDE, "", [], layer=-1)]
        inside, is_cut = np.append(inside, frame), np.append(is_cut, False)
    regions = _named(shapes, _subtract(shapes, inside, is_cut), is_cut)
    kept = [region for region in regions if not region.geometry.is_empty]
    if not kept:
        raise SlideError(f"{path}: its exclusions leave nothing to analyse. Check their classes.")
    if len(kept) < len(regions):
        warnings.append(f"{len(regions) - len(kept)} of the regions are excluded entirely.")
    return Regions(kept, warnings, only_exclusions=only_exclusions)


def drawn_areas(path: Place, shapes: list[Shape]) -> tuple[list[Shape], Geometries, list[str]]:
    """The annotations that enclose an area, their valid geometries, and notes on the others."""
    drawn = [shape for shape in shapes if not shape.detection]
    if shapes and not drawn:
        raise SlideError(
            f"{path}: it holds {len(shapes)} detections, such as cells, but no annotations. "
            "In QuPath, select the annotations and export those."
        )
    outlines = np.array([shape_geometry(shape.polygons) for shape in drawn], object)
    invalid = ~shapely.is_valid(outlines)
    _refuse_scribbles(path, outlines, outlines[invalid])
    as_drawn = shapely.area(outlines)
    outlines[invalid] = enclosed(outlines[invalid])
    invalid[invalid] = ~shapely.is_valid(outlines[invalid])  # Now and then it leaves a fault.
    outlines[invalid] = polygonal(shapely.make_valid(outlines[invalid]))
    areas = shapely.area(outlines)
    has_area = areas > 0
    # Most freehand outlines cross themselves a little where they close.
    tangled = has_area & ~np.isclose(as_drawn, areas, rtol=0.02)
    if not has_area.any():
        raise SlideError(
            f"{path}: it holds no annotation that encloses an area. "
            "Draw regions as polygons, rectangles or ellipses."
        )
    notes = [
        (len(shapes) - len(drawn), "Detections in the regions file were passed over"),
        (np.count_nonzero(~has_area), "Points and lines in the regions file were passed over"),
        (np.count_nonzero(tangled), "Self-crossing outlines were filled to their outer edge"),
    ]
    kept = [shape for shape, keep in zip(drawn, has_area, strict=True) if keep]
    return kept, outlines[has_area], [f"{what} ({count})." for count, what in notes if count]


def _refuse_scribbles(path: Place, outlines: Geometries, invalid: Geometries) -> None:
    advice = "Simplify or redraw them."
    if shapely.length(outlines).sum() > MAX_LENGTH_PX:
        raise SlideError(f"{path}: its outlines are over {MAX_LENGTH_PX:,} px long. {advice}")
    crossings = 0
    for outline in invalid:
        rings = shapely.get_rings(shapely.get_parts(outline))
        points, ring = shapely.get_coordinates(rings, return_index=True)
        starts = np.flatnonzero((ring[1:] == ring[:-1]) & np.diff(points, axis=0).any(axis=1))
        edges = shapely.linestrings(np.stack([points[starts], points[starts + 1]], axis=1))
        tree = shapely.STRtree(edges)
        for first in range(0, len(edges), 64):
            one, other = tree.query(edges[first : first + 64], "intersects")
            crossings += int(np.count_nonzero(other > one + first + 1))
            if crossings > MAX_CROSSINGS + len(rings):
                raise SlideError(
                    f"{path}: its outlines cross themselves over {MAX_CROSSINGS:,} times. {advice}"
                )
        crossings -= len(rings)  # A ring's last edge meets its first.


def enclosed(outlines: Any) -> Any:
    """As valid areas, all that one or more outlines go around, also where they go around twice."""
    return shapely.make_valid(outlines, method="structure", keep_collapsed=False)


def polygonal(geometries: Geometries) -> Geometries:
    """Geometries without the points and lines that an overlay leaves where shapes only touch."""
    for index in np.flatnonzero(shapely.get_type_id(geometries) == 7):
        parts = shapely.get_parts(geometries[index])
        geometries[index] = shapely.union_all(parts[shapely.area(parts) > 0])
    return geometries


def _missed(
    path: Place, shape: Shape, outline: shapely.Geometry, count: int, scanned: Box, shifted: bool
) -> SlideError:
    left, top, right, bottom = outline.bounds
    label = shape.name or shape.class_name
    advice = " If QuPath did not crop it, add --set slide.geojson_origin=canvas." * shifted
    return SlideError(
        f"{path}: {count} of its regions miss the slide. {repr(label) if label else 'One'} lies at "
        f"x {left:.0f} to {right:.0f}, y {top:.0f} to {bottom:.0f}, but the scan covers x "
        f"{scanned.left} to {scanned.right}, y {scanned.top} to {scanned.bottom}. "
        f"Check that they were drawn on this slide, in pixels.{advice}"
    )


def _subtract(shapes: list[Shape], outlines: Geometries, is_cut: NDArray[np.bool_]) -> Geometries:
    """Cut the exclusions out of the regions that they apply to.

    An excluded class applies to all. A negative outline applies within its layer, but not to an
    island drawn inside it; in a layer of nothing else it applies to all.
    """
    cuts, regions = np.flatnonzero(is_cut), np.flatnonzero(~is_cut)
    layers = np.array([shape.layer for shape in shapes])
    is_local = np.array([shape.negative for shape in shapes]) & np.isin(layers, layers[regions])
    tree = shapely.STRtree(outlines[cuts])
    result = outlines.copy()
    for index in regions if cuts.size else ():
        near = np.sort(cuts[tree.query(outlines[index], "intersects")])
        own = (layers[near] == layers[index]) & ~shapely.covers(outlines[near], outlines[index])
        if (near := near[~is_local[near] | own]).size:
            result[index] = shapely.difference(outlines[index], shapely.union_all(outlines[near]))
    return result


def _named(shapes: list[Shape], outlines: Geometries, is_cut: NDArray[np.bool_]) -> list[Region]:
    """Regions under unique names: their own, or their class's, numbered where that repeats."""
    found = [
        (shape.name or shape.class_name or "Region", shape.class_name or UNCLASSIFIED, outline)
        for shape, outline, cut in zip(shapes, outlines, is_cut, strict=True)
        if not cut
    ]
    uses, numbers = Counter(name for name, _, _ in found), Counter[str]()
    regions = []
    for stem, class_name, outline in found:
        name = stem
        while uses[stem] > 1 and name in uses:
            numbers[stem] += 1
            name = f"{stem} {numbers[stem]}"
        regions.append(Region(name, class_name, outline))
    return regions
