"""Parsing annotation files: QuPath's GeoJSON, and the XML of ASAP and of ImageScope."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.slide.settings import SlideSettings

MAX_BYTES = 200_000_000
MAX_VERTICES = 2_000_000
MAX_SHAPES = 100_000
MAX_COORDINATE_PX = 10_000_000

Ring = NDArray[np.float64]
"""The x and y of a ring's vertices, of shape (n, 2)."""

_QUPATH_DETECTIONS = ("detection", "cell", "tile")
_QUPATH_0_2_DETECTIONS = ("PathDetectionObject", "PathCellObject", "PathTileObject")
_QUPATH_CORES = ("tmaCore", "tma_core", "TMACoreObject")
_QUPATH_INTENSITIES = ("positive", "negative", "1+", "2+", "3+")
_VERTEX_TAGS = ("Coordinate", "Vertex", "V")
_ELLIPSE_VERTICES = 256


class TmaCore(NamedTuple):
    is_missing: bool
    metadata: dict[str, str]


class Shape(NamedTuple):
    """One drawn object, as the file has it."""

    name: str
    class_name: str
    polygons: list[list[Ring]]
    """The shape's areas, each an outline and its holes. Points, lines and rulers have none."""
    detection: bool = False
    """A cell or tile that QuPath found, rather than an annotation."""
    negative: bool = False
    layer: int = 0
    points: Ring | None = None
    """The points of a GeoJSON Point or MultiPoint, or ASAP's dots."""
    nucleus: list[list[Ring]] | None = None
    """The polygons of a QuPath cell's nucleus."""
    core: TmaCore | None = None
    lines: tuple[Ring, ...] = ()
    """The vertices of a GeoJSON LineString, or of each part of a MultiLineString."""

    def is_excluded(self, settings: SlideSettings) -> bool:
        """Whether the shape is to be cut out of the others."""
        excluded = map(str.casefold, settings.exclude_classes)
        return self.negative or (self.class_name or self.name).casefold() in excluded


def cell_type_of(class_name: str) -> str:
    """The cell type that a class names by QuPath's conventions, or "" if it names none.

    A class that ends in a star is no cell type, and "Tumor: Positive" and "Tumor: 2+" are "Tumor".
    """
    parts = [part.strip() for part in class_name.split(":") if part.strip()]
    if any(part.endswith("*") for part in parts):
        return ""
    return ": ".join(parts[:1] + [p for p in parts[1:] if p.casefold() not in _QUPATH_INTENSITIES])


def shape_geometry(polygons: list[list[Ring]]) -> shapely.Geometry:
    """Polygons as one geometry, which may be empty or cross itself."""
    parts = [
        shapely.Polygon(rings[0], [hole for hole in rings[1:] if len(hole) >= 3])
        for rings in polygons
        if rings and len(rings[0]) >= 3
    ]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


class Annotations(NamedTuple):
    shapes: list[Shape]
    is_geojson: bool
    mpp: float | None = None
    """The pixel size of the image that they were drawn on, if the file says."""

    def corner(self, slide: SlideInfo, settings: SlideSettings) -> tuple[int, int]:
        """The level-0 x and y from which the shapes' coordinates count."""
        return slide.geojson_corner(settings.geojson_origin) if self.is_geojson else (0, 0)


class _Refused(Exception):
    """Cause and next step, without the file's name."""


def read_annotations(path: Place) -> Annotations:
    """Parse a file, which may be gzipped or zipped. Its content tells its format."""
    try:
        data = _read_bytes(path)
        if b"<" in data[:64].lstrip()[:4]:
            return _parse_xml(data)
        return _parse_geojson(data)
    except _Refused as error:
        raise SlideError(f"{path}: {error}") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SlideError(f"{path}: cannot be read ({cause}). Check or copy it again.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as e:
        cause = f"no {e}" if isinstance(e, KeyError) else " ".join(str(e).split())[:120]
        raise SlideError(
            f"{path}: not valid QuPath GeoJSON, ASAP XML or ImageScope XML ({cause}). "
            "Export the annotations again."
        ) from e


def may_hold_cores(path: Place) -> bool:
    """A test that is much quicker than parsing. A faulty file is left for that to name."""
    with suppress(_Refused, OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError):
        data = _read_bytes(path)
        return any(f'"{kind}"'.encode() in data for kind in _QUPATH_CORES)
    return False


def _read_bytes(path: Place) -> bytes:
    _check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    data = path.read_bytes()
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise _Refused(f"the archive holds {len(names)} files, not one. Unpack it.")
            with archive.open(names[0]) as member:
                data = member.read(MAX_BYTES + 1)
    elif path.suffix.lower() == ".gz":
        with gzip.open(io.BytesIO(data)) as file:
            data = file.read(MAX_BYTES + 1)
    _check_limit(len(data), MAX_BYTES, "bytes")
    if not data or data.isspace():
        raise _Refused("the file is empty. Export the annotations again.")
    return data


def _check_limit(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise _Refused(
            f"it is past the limit of {limit:,} {what}. "
            "Export annotations only, without detections, or simplify their outlines."
        )


def _ring(points: Any) -> Ring:
    ring = np.array(points, float) if len(points) else np.empty((0, 2))
    if ring.ndim != 2 or ring.shape[1] < 2:
        raise ValueError("an outline is not a list of [x, y]")
    if not (np.abs(ring[:, :2]) <= MAX_COORDINATE_PX).all():
        raise ValueError(f"a coordinate is not a number within {MAX_COORDINATE_PX:,} px")
    return ring[:, :2]


def _text(value: Any) -> str:
    """A label on one line, fit for any table."""
    words = " ".join(("" if value is None else str(value))[:200].split())
    return "".join(filter(str.isprintable, words))


def _parse_geojson(data: bytes) -> Annotations:
    # Counted before parsing, which takes some hundred bytes for every value.
    _check_limit(max(data.count(b"["), data.count(b",") / 4), MAX_VERTICES, "vertices")
    _check_limit(data.count(b"{") / 8, MAX_SHAPES, "shapes")
    shapes = list(_features(json.loads(data)))
    _check_limit(len(shapes), MAX_SHAPES, "shapes")
    return Annotations(shapes, is_geojson=True)


def _features(node: Any) -> Iterator[Shape]:
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for item in node if isinstance(node, list) else node["features"]:
            yield from _features(item)
    elif node["type"] != "Feature":
        yield Shape("", "", _polygons(node), points=_points(node), lines=_lines(node))
    else:
        properties = node.get("properties") or {}
        kind = properties.get("objectType") or properties.get("object_type")
        detection = kind in _QUPATH_DETECTIONS or node.get("id") in _QUPATH_0_2_DETECTIONS
        is_core = kind in _QUPATH_CORES or node.get("id") in _QUPATH_CORES
        if kind != "root":
            yield Shape(
                name=_text(properties.get("name")),
                class_name=_class_of(properties),
                polygons=_polygons(node.get("geometry")),
                detection=detection,
                points=_points(node.get("geometry")),
                lines=_lines(node.get("geometry")),
                nucleus=_polygons(node.get("nucleusGeometry")) or None,
                core=_core_of(properties) if is_core or properties.get("isMissing") else None,
            )
        yield from _features(properties.get("childObjects") or [])


def _core_of(properties: dict[str, Any]) -> TmaCore:
    metadata = properties.get("metadata") or {}
    return TmaCore(bool(properties.get("isMissing")), {k: _text(v) for k, v in metadata.items()})


def _class_of(properties: dict[str, Any]) -> str:
    found = properties.get("classification") or properties.get("class")
    if isinstance(found, dict):
        found = found.get("names") or found.get("name")
    return _text(": ".join(found) if isinstance(found, list) else found)


def _polygons(geometry: dict[str, Any] | None) -> list[list[Ring]]:
    if geometry is None:
        return []
    match geometry["type"]:
        case "Polygon":
            return [[_ring(ring) for ring in geometry["coordinates"]]]
        case "MultiPolygon":
            return [[_ring(ring) for ring in polygon] for polygon in geometry["coordinates"]]
        case "GeometryCollection":
            return [polygon for part in geometry["geometries"] for polygon in _polygons(part)]
        case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            return []
        case unknown:
            raise ValueError(f"unknown geometry {_text(unknown)!r}")


def _points(geometry: dict[str, Any] | None) -> Ring | None:
    if geometry is None or geometry["type"] not in ("Point", "MultiPoint"):
        return None
    found = geometry["coordinates"]
    return _ring([found] if geometry["type"] == "Point" else found)


def _lines(geometry: dict[str, Any] | None) -> tuple[Ring, ...]:
    if geometry is None or geometry["type"] not in ("LineString", "MultiLineString"):
        return ()
    found = geometry["coordinates"]
    return tuple(map(_ring, [found] if geometry["type"] == "LineString" else found))


def _parse_xml(data: bytes) -> Annotations:
    _check_limit(data.count(b"<") - data.count(b"</"), MAX_VERTICES, "vertices")
    root, outlines = _xml_tree(data)
    if root.tag == "ASAP_Annotations" or root.find(".//Coordinates") is not None:
        found = Annotations(list(_asap_shapes(root, outlines)), is_geojson=False)
    elif root.tag == "Annotations":
        mpp = _number(root.get("MicronsPerPixel") or "0") or None
        found = Annotations(list(_imagescope_shapes(root, outlines)), is_geojson=False, mpp=mpp)
    else:
        raise ValueError(f"its root element is <{root.tag}>")
    _check_limit(len(found.shapes), MAX_SHAPES, "shapes")
    return found


def _number(text: str) -> float:
    """Parse a number. Annotation programs write a decimal comma in some languages."""
    return float(text.replace(",", "."))


def _xml_tree(data: bytes) -> tuple[Element, dict[Element, Ring]]:
    """The document without its vertices, and the vertices by the element that holds them."""
    builder, outlines = TreeBuilder(), {}
    vertices: list[tuple[int, float, float]] = []
    elements = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal elements
        if tag in _VERTEX_TAGS:
            order = int(attributes.get("Order", len(vertices)))
            vertices.append((order, _number(attributes["X"]), _number(attributes["Y"])))
        else:
            elements += 1
            _check_limit(elements / 8, MAX_SHAPES, "shapes")
            builder.start(tag, attributes)

    def end(tag: str) -> None:
        if tag not in _VERTEX_TAGS:
            element = builder.end(tag)
            if vertices:
                outlines[element] = _ring(np.array(sorted(vertices), float)[:, 1:])
                vertices.clear()

    def refuse_doctype(*_: object) -> None:
        raise _Refused("XML with a DOCTYPE is not read, as it can define entities. Remove that.")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ValueError(str(error)) from error
    return builder.close(), outlines


def _asap_shapes(root: Element, outlines: dict[Element, Ring]) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        group = annotation.get("PartOfGroup")
        rings = [outlines[one] for one in annotation if one in outlines]
        points = (
            np.vstack(rings) if rings and annotation.get("Type") in ("Dot", "PointSet") else None
        )
        if annotation.get("Type") in ("Dot", "PointSet", "Measurement"):
            rings = []
        # In CAMELYON, the group _2 is what its annotators cut out of the others.
        class_name = {"None": "", "_2": "Exclusion"}.get(group or "", _text(group))
        yield Shape(
            _text(annotation.get("Name")), class_name, [[ring] for ring in rings], points=points
        )


def _imagescope_shapes(root: Element, outlines: dict[Element, Ring]) -> Iterator[Shape]:
    for number, layer in enumerate(root.iterfind("Annotation"), start=1):
        layer_name = _text(layer.get("Name")) or _attribute_label(layer)
        for region in layer.iterfind("Regions/Region"):
            rings = [outlines[one] for one in region if one in outlines]
            text = _text(region.get("Text"))
            yield Shape(
                name=text,
                class_name=layer_name or _attribute_label(region) or text or f"Layer {number}",
                polygons=[[_imagescope_ring(region.get("Type"), ring)] for ring in rings],
                negative=region.get("NegativeROA") == "1",
                layer=number,
            )


def _attribute_label(element: Element) -> str:
    """What was typed into the first attribute: its value, or else a name of the user's own."""
    for attribute in element.iterfind("Attributes/Attribute[1]"):
        name = attribute.get("Name", "")
        is_own = name != "Description" and not name.isdigit()
        return _text(attribute.get("Value") or (name if is_own else ""))
    return ""


def _imagescope_ring(kind: str | None, points: Ring) -> Ring:
    """Ellipses, and some rectangles, are stored as two opposite corners. HALO spells types out."""
    low, high = points.min(axis=0), points.max(axis=0)
    if kind in ("2", "Ellipse") and len(points) in (2, 4):
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
        circle = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(6)
        return (low + high) / 2 + (high - low) / 2 * circle
    if kind in ("1", "Rectangle") and len(points) == 2:
        return np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    return points[:0] if kind in ("3", "4", "Ruler") else points
