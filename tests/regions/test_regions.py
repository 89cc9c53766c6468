import pickle

import numpy as np
import pytest
import shapely
from hypothesis import assume, given
from hypothesis import strategies as st

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.regions.regions import Region, Regions

GRID = Grid(shape=(100, 150), step=(2, 1.5), pixel_um=(0.5, 0.6))
coordinates = st.integers(-80, 960).map(lambda quarters: quarters / 4)


@st.composite
def polygons(draw):
    ring = draw(st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=9))
    polygon = shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
    polygon -= shapely.Point(draw(coordinates), draw(coordinates)).buffer(20)
    assume(polygon.area > 1)
    return polygon


def regions_of(*geometries):
    return Regions(Region(f"r{i}", "ab"[i % 2], one) for i, one in enumerate(geometries))


@given(st.lists(polygons(), min_size=1, max_size=4), st.integers(0, 99))
def test_areas_equal_the_overlay_with_the_marked_squares(geometries, seed):
    mask = np.random.default_rng(seed).random(GRID.squares.shape) < 0.6
    squares = (
        Box(r, c, r + 1, c + 1).finer(SQUARE_PX).clipped(GRID.box) for r, c in np.argwhere(mask)
    )
    marked = shapely.union_all(
        [shapely.box(1.5 * b[1], 2 * b[0], 1.5 * b[3], 2 * b[2]) for b in squares]
    )

    def mm2(parts):
        return pytest.approx((shapely.union_all(parts) & marked).area * 0.25 * 0.4 / 1e6, abs=1e-9)

    assert regions_of(*geometries).areas_mm2(mask, GRID) == (
        mm2(geometries),
        {"ab"[i]: mm2(geometries[i::2]) for i in range(min(2, len(geometries)))},
        {f"r{i}": mm2([one]) for i, one in enumerate(geometries)},
    )


def test_a_region_over_no_tissue_has_no_area_at_all():
    mask = np.zeros(GRID.squares.shape, bool)
    mask[:, :3] = True
    assert regions_of(shapely.Point(150.3, 90.7).buffer(41)).areas_mm2(mask, GRID)[0] == 0


@given(st.lists(polygons(), min_size=1, max_size=5))
def test_a_point_goes_to_the_smallest_region_that_holds_it(geometries):
    x, y = np.random.default_rng(0).uniform(0, 220, (2, 400))
    holds = np.array([shapely.contains(one, shapely.points(x, y)) for one in geometries])
    areas = np.where(holds, shapely.area(geometries)[:, None], np.inf)
    regions = regions_of(*geometries)
    assert regions.assign(x, y).tolist() == np.where(holds.any(0), areas.argmin(0), -1).tolist()
    members = {index: points.tolist() for index, points in regions.members(x, y)}
    assert members == {i: np.flatnonzero(row).tolist() for i, row in enumerate(holds) if row.any()}


def test_a_point_on_a_shared_border_is_counted_once():
    upper = shapely.Polygon([(0, 0), (10, 0), (10, 10)])
    regions = regions_of(upper, shapely.box(0, 0, 10, 10) - upper, shapely.box(10, 0, 20, 10))
    x, y = np.mgrid[0:20, 0:10].reshape(2, -1)
    counted = np.concatenate([points for _, points in regions.members(x, y)])
    assert sorted(counted) == list(range(200))
    assert regions.assign([], []).size == 0


def test_a_block_inside_a_hole_is_near_only_with_a_margin():
    """A block is 40 px high and 30 wide at level 0."""
    regions = regions_of(shapely.box(0, 0, 200, 200) - shapely.box(25, 35, 95, 85))
    assert np.argwhere(~regions.near_blocks(GRID, 20, 0)[:3, :4]).tolist() == [[1, 1], [1, 2]]
    assert regions.near_blocks(GRID, 20, 4)[:3, :4].all()


@given(st.lists(polygons(), min_size=1, max_size=3))
def test_regions_survive_json_and_pickle_exactly(geometries):
    regions = Regions([Region(f'"<{i}>é', "a", one) for i, one in enumerate(geometries)], ["note"])
    for copy in (Regions.from_json(regions.to_json()), pickle.loads(pickle.dumps(regions))):
        assert (copy.regions, copy.warnings) == (regions.regions, regions.warnings)
        assert copy.to_json() == regions.to_json() != regions_of(*geometries).to_json()
