"""Outlines, borders, distances, TILs and aggregates, of cells whose places and types are known."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import disk

from tests.cases.tumours import blob, carcinoma, scatter
from tests.spatial.sections import Mapped, dice
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.regions.tumour import DrawnTumour
from wsi_pipeline.spatial.border import find_border
from wsi_pipeline.spatial.lattice import over_disc
from wsi_pipeline.spatial.numbers import figures
from wsi_pipeline.spatial.segments import Segments
from wsi_pipeline.spatial.zones import ZONE_OF_BAND

SECTION = carcinoma()
NOTHING = shapely.MultiPolygon()


def with_cells(section, area, kind, spacing):
    """The section with the cells in an area replaced."""
    kept = ~shapely.contains_xy(area, *section.centres.T)
    new = scatter(area, spacing, 0.1 * spacing, np.random.default_rng(0))
    kinds = np.append(section.kinds[kept], np.full(len(new), kind))
    return section._replace(centres=np.vstack([section.centres[kept], new]), kinds=kinds)


def zone_areas(mapped):
    return np.bincount(ZONE_OF_BAND, mapped.numbers["bands"]["mm2"])


@given(st.integers(0, 1000), st.integers(2, 300))
def test_distances_from_any_line_are_shapelys(seed, vertices):
    random = np.random.default_rng(seed)
    line = shapely.MultiLineString([random.normal(0, 30, (vertices, 2)).cumsum(axis=0)])
    points = random.normal(0, 500, (2, 200))
    found, _ = Segments.along(line, np.ones((2, 1))).nearest(points)
    np.testing.assert_allclose(found, shapely.distance(line, shapely.points(points.T)), atol=1e-9)


@pytest.mark.parametrize("radius", [0, 1, 4, 9])
def test_sums_over_a_disc_are_a_convolution(radius):
    values = np.random.default_rng(0).integers(0, 9, (7, 30))
    expected = ndimage.convolve(values, disk(radius), mode="constant")
    assert (over_disc(np.add, values, radius) == expected).all()


@pytest.mark.parametrize(("per_mm2", "nest_um"), [(300, 60), (4000, 35), (4000, 90), (12_000, 40)])
def test_outline_tils_and_aggregates_are_the_true_ones(per_mm2, nest_um):
    section = carcinoma(tils_per_mm2=per_mm2, nest_um=nest_um, seed=1)
    mapped = Mapped(section)
    assert dice(mapped.survey.outline, section.tumour & section.tissue) > 0.93
    assert mapped.figures["stromal_til_percent"] == pytest.approx(section.til_percent, abs=3)
    pairs = zip(mapped.survey.aggregates, section.aggregates, strict=True)
    assert all(dice(*pair) > 0.85 for pair in pairs)


def test_a_sixth_of_wrong_types_leaves_the_outline_and_makes_no_focus():
    random = np.random.default_rng(0)
    shifts = random.integers(1, 3, len(SECTION.kinds)) * (random.random(len(SECTION.kinds)) < 1 / 6)
    outline = Mapped(SECTION._replace(kinds=(SECTION.kinds + shifts) % 3)).survey.outline
    assert len(outline.geoms) == 1
    assert dice(outline, SECTION.tumour & SECTION.tissue) > 0.93


def test_the_cut_edge_the_lumen_and_an_exclusion_are_no_border():
    excluded = shapely.box(380, 330, 560, 480)
    regions = Regions([Region("all", "", shapely.box(0, 0, 1500, 1500) - excluded)])
    true_border = SECTION.tumour.exterior & SECTION.tissue
    for drawn in (None, DrawnTumour(SECTION.tumour & SECTION.tissue - excluded)):
        border = Mapped(SECTION, drawn, regions=regions).survey.border
        assert true_border.buffer(70).covers(border)
        assert border.length > 0.85 * true_border.length


def test_a_small_nest_in_the_corner_of_an_image_has_its_border():
    lattice = Mapped(SECTION).survey.lattice
    nest = shapely.MultiPolygon([shapely.Polygon([(0, 0), (60, 0), (0, 60)])])
    border = find_border(nest, np.ones(lattice.shape, bool), None, lattice)
    assert shapely.hausdorff_distance(border, shapely.LineString([(60, 0), (0, 60)])) < 1


def test_distances_and_zones_of_a_drawn_tumour_are_shapelys():
    drawn = blob(900, 750, 330, waves=0.1)
    mapped = Mapped(SECTION, DrawnTumour(drawn), margin_um=120)
    expected = shapely.distance(drawn.exterior, mapped.points)
    expected[shapely.contains(drawn, mapped.points)] *= -1
    np.testing.assert_allclose(mapped.places.distance_um, expected, atol=0.02)
    assert (mapped.zones == np.searchsorted([-120, 0, 120], expected)).mean() > 0.999
    within = [(drawn.buffer(by) & SECTION.tissue).area / 1e6 for by in (-120, 0, 120, 9999)]
    np.testing.assert_allclose(zone_areas(mapped), np.diff(within, prepend=0), rtol=0.01)
    assert mapped.figures["tumour_mm2"] == pytest.approx(zone_areas(mapped)[:2].sum(), rel=1e-4)


def test_an_outline_that_is_given_back_gives_the_same():
    found = Mapped(SECTION)
    again = Mapped(SECTION, DrawnTumour(found.survey.outline))
    np.testing.assert_allclose(again.places.distance_um, found.places.distance_um, atol=1)
    assert again.figures == pytest.approx(found.figures)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("types", [("Lymphocyte", "Stroma", "Tumor"), ()])
def test_the_tumour_is_behind_a_drawn_front_whichever_way_it_was_drawn(step, types):
    section = carcinoma(tils_per_mm2=500)
    line = shapely.LineString(
        [(700, 300), (1000, 600), (960, 700), (1000, 900), (700, 1200)][::step]
    )
    mapped = Mapped(section, DrawnTumour(NOTHING, shapely.MultiLineString([line])), types=types)
    distances, (x, y) = mapped.places.distance_um, section.centres.T
    np.testing.assert_allclose(abs(distances), shapely.distance(line, mapped.points), atol=0.02)
    beside = (y > 300) & (y < 1200) & (abs(distances) > 8)
    is_left = x < np.interp(y, *np.array(line.xy)[::-1, ::step])
    assert ((distances < 0) == is_left)[beside].all()


def test_a_tumour_that_fills_the_section_has_no_border_and_is_all_centre():
    mapped = Mapped(with_cells(SECTION, SECTION.tissue, 2, 16))
    assert mapped.survey.border.is_empty
    assert not mapped.zones.any()
    assert mapped.figures["tumour_mm2"] == pytest.approx(SECTION.tissue.area / 1e6, rel=0.01)
    assert "stromal_til_percent" not in mapped.figures


def test_a_solid_nest_is_scored_on_the_stroma_at_its_edge():
    nest = blob(750, 1000, 150)
    section = with_cells(with_cells(SECTION, SECTION.tissue, 0, 16), nest, 2, 15)
    expected = 100 * np.pi * 3.8**2 / 16**2
    assert Mapped(section).figures["stromal_til_percent"] == pytest.approx(expected, abs=2)


def test_a_taught_tumour_class_leaves_out_normal_glands_and_the_built_in_type_does_not():
    gland = blob(1320, 750, 90)
    section = with_cells(SECTION, gland, 3, 12)
    taught = Mapped(section, types=("Lymphocyte", "Stroma", "Tumor", "Normal epithelium"))
    merged = section._replace(kinds=section.kinds.clip(max=2))
    built_in = Mapped(merged, types=("inflammatory", "stromal", "epithelial"))
    assert (taught.survey.source, built_in.survey.source) == ("taught", "epithelium")
    assert not taught.survey.outline.intersects(gland)
    assert built_in.survey.outline.contains(gland.centroid)
    assert taught.figures["epithelium_mm2"] == built_in.figures["epithelium_mm2"]


def test_a_germinal_centre_that_is_typed_as_tumour_is_part_of_its_aggregate():
    follicle, centre = blob(1260, 375, 160), blob(1260, 375, 95)
    section = with_cells(with_cells(SECTION, follicle, 0, 9), centre, 2, 12)
    mapped = Mapped(section)
    assert not mapped.survey.outline.intersects(centre)
    assert dice(mapped.survey.aggregates[0], follicle) > 0.9


def test_aggregates_hold_the_nuclei_inside_their_outlines():
    mapped = Mapped(SECTION)
    for at, (outline, measured) in enumerate(mapped.account.aggregates()):
        inside = shapely.contains(outline, mapped.points)
        assert (inside == (mapped.places.aggregate == at)).all()
        assert measured["nuclei"] == inside.sum()
        assert measured["immune_nuclei"] == (inside & (SECTION.kinds == 0)).sum()
        far = shapely.distance(mapped.survey.outline, outline.centroid)
        assert measured["distance_to_tumour_um"] == pytest.approx(far, abs=0.1)


def test_regions_get_their_own_tils_and_add_up_to_the_slide():
    halves = shapely.box(0, 0, 1500, 750), shapely.box(0, 750, 1500, 1500)
    quiet = (
        (SECTION.kinds == 0)
        & (SECTION.centres[:, 1] > 750)
        & (np.arange(len(SECTION.kinds)) % 4 > 0)
    )
    section = SECTION._replace(centres=SECTION.centres[~quiet], kinds=SECTION.kinds[~quiet])
    regions = Regions(Region(name, "Bed", half) for name, half in zip("ab", halves, strict=True))
    numbers = Mapped(section, regions=regions).numbers
    for name, half in zip("ab", halves, strict=True):
        true = section._replace(tissue=section.tissue & half).til_percent
        assert figures(numbers["regions"][name])["stromal_til_percent"] == pytest.approx(
            true, abs=1.5
        )
    assert numbers["classes"]["Bed"] == pytest.approx(numbers["slide"])
    for key, total in numbers["slide"].items():
        assert sum(one[key] for one in numbers["regions"].values()) == pytest.approx(
            total, rel=0.01
        )


def test_nothing_depends_on_how_the_nuclei_are_batched():
    one, other = Mapped(SECTION), Mapped(SECTION, batches=7)
    assert one.numbers == other.numbers
    assert one.survey.outline.wkb == other.survey.outline.wkb


def test_what_cannot_be_measured_is_absent_and_not_zero():
    assert Mapped(SECTION, types=()).figures == {}
    assert set(Mapped(SECTION, DrawnTumour(SECTION.tumour), types=()).figures) == {"tumour_mm2"}
    benign = Mapped(SECTION._replace(kinds=SECTION.kinds.clip(max=1))).figures
    assert not [name for name in benign if "tumour" in name or "til" in name]
    assert benign["lymphoid_aggregates"] == 2
