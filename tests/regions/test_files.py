import gzip
import json
import math
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

import wsi_pipeline
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.regions.files import find_slide_file, read_regions
from wsi_pipeline.slide.readers.image_source import ArraySource
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen


def blank_slide(bounds=None, **options):
    source = ArraySource(np.broadcast_to(np.uint8(255), (2000, 3000, 3)))
    source.bounds, source.stated_um = bounds, (0.25, 0.25)
    return Slide(source, None, None, SlideSettings(**options))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("regions") / "drawn"

    def read(content, slide=None):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        slide = slide or blank_slide()
        return read_regions(path, slide.info, slide.settings)

    return read


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]


def feature(*rings, kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": list(rings)}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def asap(*annotations):
    body = "".join(
        f'<Annotation Name="A" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>'
            for i, (x, y) in sorted(enumerate(ring), key=lambda vertex: vertex[0] % 2)
        )
        + "</Coordinates></Annotation>"
        for kind, group, ring in annotations
    )
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def imagescope(mpp=0.25, **layers):
    body = "".join(
        f'<Annotation Name="{name}"><Regions>'
        + "".join(
            f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>'
            + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
            + "</Vertices></Region>"
            for kind, negative, ring in regions
        )
        + "</Regions></Annotation>"
        for name, regions in layers.items()
    )
    return f'<Annotations MicronsPerPixel="{mpp}">{body}</Annotations>'


def described(regions):
    return [(one.name, one.class_name, round(one.geometry.area)) for one in regions.regions]


TUMOR = feature(square(0, 0, 100), square(10, 10, 10), classification={"name": "Tumor"})
CELL = feature(square(5, 5, 3), objectType="cell")


@pytest.mark.parametrize(
    "content",
    [
        TUMOR,
        [TUMOR],
        {"type": "FeatureCollection", "features": [TUMOR, CELL, feature(3, 4, kind="Point")]},
        [TUMOR, feature(square(5, 5, 3), object_type="detection")],
        [TUMOR, {**feature(square(5, 5, 3)), "id": "PathCellObject"}],
        [TUMOR, feature(square(5, 5, 30), objectType="tmaCore", isMissing=True)],
        {"type": "Feature", "properties": {"objectType": "root", "childObjects": [TUMOR]}},
        feature(TUMOR["geometry"]["coordinates"], kind="MultiPolygon", classification="Tumor"),
        {**TUMOR, "geometry": {"type": "GeometryCollection", "geometries": [TUMOR["geometry"]]}},
        json.dumps(TUMOR).encode("utf-8-sig"),
        json.dumps(TUMOR, indent=2).encode("utf-16"),
    ],
    ids=range(11),
)
def test_geojson_in_all_its_shapes(read, content):
    assert described(read(content)) == [("Tumor", "Tumor", 9900)]


def test_compressed_exports(tmp_path):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(json.dumps(TUMOR).encode()))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.geojson", json.dumps(TUMOR))
    for slide_id in "ab":
        assert len(read_regions(find_slide_file(tmp_path, slide_id), blank_slide().info)) == 1


def test_names_are_unique_and_derived_classes_keep_their_parts(read):
    names = ["I", "I", "I 1", None, " two\nlines "]
    features = [feature(square(0, 0, 9), name=name) for name in names]
    features.append(feature(square(0, 0, 9), classification={"names": ["Tumor", "Positive"]}))
    found = read(features).regions
    assert [one.name for one in found] == [
        "I 2",
        "I 3",
        "I 1",
        "Region",
        "two lines",
        "Tumor: Positive",
    ]
    assert {one.class_name for one in found} == {"Unclassified", "Tumor: Positive"}


def test_asap_vertices_follow_their_order_and_may_have_decimal_commas(read):
    halves = [(f"{x},5", f"{y},5") for x, y in square(0, 0, 20)]
    regions = read(
        asap(
            ("Polygon", "tumor", square(0, 0, 10)),
            ("Spline", "None", halves),
            ("PointSet", "x", halves),
        )
    )
    assert described(regions) == [("A 1", "tumor", 100), ("A 2", "Unclassified", 400)]
    assert regions.regions[1].geometry.bounds == (0.5, 0.5, 20.5, 20.5)


def test_imagescope_rectangles_ellipses_and_rulers(read):
    corners = [(100, 100), (300, 200)]
    regions = read(
        imagescope(T=[(1, 0, corners), (2, 0, corners), (3, 0, corners), (4, 0, corners)])
    )
    rectangle, ellipse = (one.geometry for one in regions.regions)
    assert rectangle.equals(shapely.box(100, 100, 300, 200)) and ellipse.bounds == rectangle.bounds
    assert ellipse.area == pytest.approx(math.pi * 100 * 50, rel=2e-4)
    assert regions.warnings == ("Points and lines in the regions file were passed over (2).",)


def test_a_negative_outline_cuts_its_own_layer_and_spares_islands(read):
    outer, hole, island = square(0, 0, 100), square(20, 20, 50), square(30, 30, 10)
    layers = {"T": [(0, 0, outer), (0, 1, hole), (0, 0, island)], "S": [(0, 0, outer)]}
    assert [area for *_, area in described(read(imagescope(**layers)))] == [7500, 100, 10_000]
    assert described(read(imagescope(S=layers["S"], N=[(0, 1, hole)]))) == [("S", "S", 7500)]


def test_an_excluded_class_is_cut_out_of_all_regions_or_of_the_whole_slide(read):
    ignore = feature(square(50, 0, 100), classification={"name": "Ignore*"})
    regions = read([TUMOR, ignore, feature(square(60, 10, 5))])
    assert described(regions) == [("Tumor", "Tumor", 4900)] and "entirely" in regions.warnings[0]
    assert described(read(ignore)) == [("Whole slide", "Unclassified", 6_000_000 - 10_000)]
    assert described(read([TUMOR, ignore], blank_slide(exclude_classes=["TUMOR"])))[0][2] == 5000


def test_self_crossing_outlines_keep_all_that_they_go_around(read):
    bow_tie = [[0, 0], [100, 100], [100, 0], [0, 100]]
    overshoot = [[0, 0], [100, 0], [100, 100], [10, 100], [10, 10], [50, 10], [50, 50], [0, 50]]
    assert [area for *_, area in described(read([feature(bow_tie), feature(overshoot)]))] == [
        5000,
        9500,
    ]


def test_an_outline_that_one_mending_leaves_invalid(read):
    (region,) = read(feature([[4, 3], [7, 3], [3, 6], [5, 0], [3, 4], [3, 6]])).regions
    assert region.geometry.is_valid and region.geometry.area == pytest.approx(6.5)


def test_camelyons_group_2_is_cut_out(read):
    text = asap(("Polygon", "_0", square(0, 0, 100)), ("Polygon", "_2", square(10, 10, 20)))
    assert [region.geometry.area for region in read(text).regions] == [100**2 - 20**2]


def test_qupath_counts_from_the_bounds_and_xml_from_the_canvas(read):
    bounds = Box(top=500, left=1000, bottom=1500, right=2000)
    assert read(TUMOR, blank_slide(bounds)).regions[0].geometry.bounds == (1000, 500, 1100, 600)
    ring = square(1200, 700, 10)
    with pytest.raises(SlideError, match=r"miss the slide.*geojson_origin=canvas"):
        read(feature(ring), blank_slide(bounds))
    for regions in (
        read(feature(ring), blank_slide(bounds, geojson_origin="canvas")),
        read(asap(("Polygon", "None", ring)), blank_slide(bounds)),
    ):
        assert regions.regions[0].geometry.bounds == (1200, 700, 1210, 710)


def test_signs_of_another_slide_are_reported(read):
    regions = read(imagescope(mpp=0.5, T=[(0, 0, square(2900, 0, 200))]))
    assert described(regions) == [("T", "T", 20_000)]
    assert ["0.5 µm" in regions.warnings[0], "edge" in regions.warnings[1]] == [True, True]


LAUGHS = '<!DOCTYPE a [<!ENTITY x "ha"><!ENTITY y "&x;&x;">]>' + asap(
    ("Polygon", "&y;", square(0, 0, 9))
)
SCRIBBLE = np.random.default_rng(0).uniform(0, 2000, (20_000, 2)).tolist()
REFUSED = {
    "1 of its regions miss the slide": [TUMOR, feature(square(3000, 0, 50))],
    "no annotations": [CELL],
    "encloses an area": [feature([[0, 0], [5, 5], [9, 9]]), feature(1, 2, kind="Point")],
    "leave nothing": [TUMOR, feature(square(0, 0, 100), name="exclude")],
    "not a number": feature([[0, 0], [float("nan"), 5], [9, 0]]),
    "no 'type'": {"shapes": []},
    "root element is <html>": "<html/>",
    "line 1": json.dumps(TUMOR)[:50],
    "recursion": "[" * 100_000,
    "empty": "",
    "DOCTYPE": LAUGHS,
    "cross themselves": feature(SCRIBBLE),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_their_cause(read, cause):
    with pytest.raises(SlideError, match=cause):
        read(REFUSED[cause])


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced memory cap")
def test_files_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "a.json").write_text("[" + "[1,2]," * 10_000_000 + "[1,2]]")
    (tmp_path / "b.xml").write_text("<Annotations>" + '<V X="1" Y="2"/>' * 2_100_000)
    with (tmp_path / "c.json").open("wb") as file:
        file.truncate(10**10)
    script = """if True:
        import pathlib, psutil, resource, sys
        from wsi_pipeline.regions.annotations import SlideError, read_annotations
        cap = psutil.Process().memory_info().vms + 150_000_000
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
            try:
                read_annotations(path)
            except SlideError as error:
                print(error)
            path.unlink()
    """
    said = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert said.count("limit of 2,000,000 vertices") == 2 and "limit of 200,000,000 bytes" in said


def assert_sound_or_refused(read, content):
    try:
        regions = read(content).regions
    except SlideError as error:
        assert "\n" not in str(error)
        return
    assert len({one.name for one in regions}) == len(regions) > 0
    for _, _, geometry in regions:
        assert geometry.is_valid and geometry.area > 0 and geometry.geom_type.endswith("Polygon")
        assert shapely.box(0, 0, 3000, 2000).covers(geometry)


rings = st.lists(st.tuples(*[st.integers(-2, 8).map(lambda n: 400 * n)] * 2), max_size=8)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.lists(rings, max_size=3), st.sampled_from(["a", "Ignore"])), max_size=3)
)
def test_any_drawing_gives_valid_regions_or_a_refusal(read, drawn):
    assert_sound_or_refused(read, [feature(*rings, classification=name) for rings, name in drawn])


@given(rings)
def test_the_three_formats_agree(read, ring):
    ring = [(100, 100), (2500, 150), (900, 1900), *((x + 1, y + 3) for x, y in ring)]
    files = feature(ring), asap(("Polygon", "T", ring)), imagescope(T=[(0, 0, ring)])
    assert len({read(content).regions[0].geometry.wkb for content in files}) == 1


@settings(max_examples=300)
@given(st.data())
def test_mangled_files_give_valid_regions_or_a_refusal(read, data):
    ring = square(10, 10, 500)
    samples = [
        json.dumps([TUMOR, CELL]),
        asap(("Polygon", "T", ring)),
        imagescope(T=[(2, 0, ring)]),
    ]
    text = data.draw(st.sampled_from(samples))
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
    words = st.sampled_from(["", "null", "[]", "{}", "-", "e99", '"', ",0", "<V/>", "\\ud800"])
    assert_sound_or_refused(read, text[:at] + data.draw(words) + text[at + cut :])


def test_a_folder_is_matched_by_the_whole_id(tmp_path):
    for name in ("A.1.geojson", "A.svs.XML", "A1.json", "B.json", "B.xml", "C.txt"):
        (tmp_path / name).touch()
    assert find_slide_file(tmp_path, "A.1").name == "A.1.geojson"
    assert find_slide_file(tmp_path, "A").name == "A.svs.XML"
    assert find_slide_file(tmp_path, "C") is None
    with pytest.raises(UsageError, match=r"both B\.json and B\.xml"):
        find_slide_file(tmp_path, "B")


def test_regions_keep_the_very_nuclei_of_the_whole_slide_that_lie_in_them(tmp_path):
    slide, drawn = tmp_path / "a.tif", tmp_path / "a.geojson"
    write_slide(slide, Specimen(shape=(900, 1100), mpp=0.25))
    outer, hole, spot = (
        square(100.3, 50.3, 700),
        square(150.3, 100.3, 200),
        square(500.3, 400.3, 200),
    )
    drawn.write_text(
        json.dumps([feature(outer, hole, classification="T"), feature(spot, name="S")])
    )

    everything = wsi_pipeline.run(slide, tmp_path / "all", summarize=False)["a"].nuclei()
    result = wsi_pipeline.run(slide, tmp_path / "some", regions=drawn, summarize=False)["a"]

    inside = shapely.contains_xy(shapely.Polygon(outer, [hole]), everything.x_px, everything.y_px)
    kept = result.nuclei()
    assert len(kept) > 30
    own = everything.columns.drop(["distance_to_tumour_um", "zone", "tissue_type", "aggregate"])
    assert kept[own].equals(everything[inside][own].reset_index(drop=True))
    in_spot = shapely.contains_xy(shapely.Polygon(spot), kept.x_px, kept.y_px)
    assert kept.region.tolist() == np.where(in_spot, "S", "T").tolist() and in_spot.any()
    assert result.summary.analysed_mm2 == pytest.approx((700**2 - 200**2) / 16e6, rel=1e-4)
