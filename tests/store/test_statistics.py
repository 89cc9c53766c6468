import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from tests.cohort.stored import STAINS, random_nuclei
from tests.cohort.stored import describe as describe_batches
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.neighbours import Neighbours
from wsi_pipeline.measure.settings import NEIGHBOUR_REACH_UM
from wsi_pipeline.measure.tally import PERCENTILES, Binned, Tally
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.store.batches import Batches, write_batch

PIXEL_UM = (0.25, 0.5)
REGIONS = Regions(
    [
        Region("big", "Tumor", shapely.box(0, 0, 1500, 1500)),
        Region("nested", "Hotspot", shapely.box(400, 400, 700, 700)),
        Region("overlapping", "Tumor", shapely.box(1000, 1000, 1900, 1900)),
        Region("empty", "Fat", shapely.box(3000, 3000, 3100, 3100)),
    ]
)


def describe(folder, parts, regions=None, stains=STAINS):
    files = {Folder(folder) / f"{index}.arrow": part for index, part in enumerate(parts) if part}
    for file, part in files.items():
        write_batch(file, part)
    return describe_batches(Batches(list(files)), stains, PIXEL_UM, regions)


def in_shards(table, side_px):
    shard = table["x_px"].to_numpy() // side_px * 1000 + table["y_px"].to_numpy() // side_px
    return [table.filter(shard == each) for each in np.unique(shard)]


def expected_values(table, measures, chosen):
    frame = table.to_pandas()
    frame.loc[frame.touches_edge, measures[: measures.index("irregularity") + 1]] = np.nan
    points = frame[["y_px", "x_px"]].to_numpy() * PIXEL_UM
    frame["nearest_neighbour_um"] = KDTree(points).query(points, 2)[0][:, 1]
    frame = frame.loc[chosen, measures]
    percentiles = [frame.quantile(share / 100) for share in PERCENTILES.values()]
    return np.transpose([frame.mean(), frame.std(), *percentiles])


def test_slide_regions_and_classes_agree_with_pandas(tmp_path):
    table = random_nuclei(6000)
    found = describe(tmp_path, in_shards(table, 512), REGIONS)
    x, y = table["x_px"].to_numpy(), table["y_px"].to_numpy()
    inside = {r.name: shapely.contains_xy(r.geometry, x, y) for r in REGIONS.regions}
    for described, chosen in [
        (found["slide"], np.ones(len(x), bool)),
        (found["regions"]["big"], inside["big"]),
        (found["regions"]["nested"], inside["nested"]),
        (found["classes"]["Tumor"], inside["big"] | inside["overlapping"]),
    ]:
        expected = expected_values(table, found["measures"], chosen)
        assert described["nuclei"] == chosen.sum()
        np.testing.assert_allclose(described["values"], expected, rtol=0.005, atol=0.0005)
        np.testing.assert_allclose(
            np.array(described["values"])[:-1, 0], expected[:-1, 0], atol=1e-5
        )
    assert found["regions"]["empty"]["nuclei"] == found["classes"]["Fat"]["nuclei"] == 0
    assert {value for row in found["regions"]["empty"]["values"] for value in row} == {None}


def test_order_and_batching_change_nothing(tmp_path):
    table = random_nuclei(3000)
    shuffled = table.take(np.random.default_rng(1).permutation(len(table)))
    ways = [
        [table],
        in_shards(table, 300),
        [shuffled.slice(0, 1), shuffled.slice(1, 0), shuffled.slice(1, 999), shuffled.slice(1000)],
    ]
    found = {
        json.dumps(describe(tmp_path / str(index), parts, REGIONS), allow_nan=False)
        for index, parts in enumerate(ways)
    }
    assert len(found) == 1


def test_positive_nuclei_are_counted_where_they_are_marked(tmp_path):
    stains = ("hematoxylin", "dab")
    table = random_nuclei(500, stains=stains)
    found = describe(tmp_path, in_shards(table, 1000), stains=stains)
    assert found["flags"] == ["positive", "dab_grade_1", "dab_grade_2", "dab_grade_3"]
    assert found["slide"]["flagged"][0] == table["positive"].to_numpy().sum() > 0


def test_no_nuclei_and_one_nucleus_leave_the_undefined_empty(tmp_path):
    none = describe(tmp_path / "none", [])["slide"]
    assert none["nuclei"] == 0
    assert none["values"][0] == [None] * 7
    table = random_nuclei(1)
    one = describe(tmp_path / "one", [table])["slide"]
    assert one["values"][0][:2] == [pytest.approx(table["area_um2"][0].as_py(), abs=1e-5), None]


coordinates = st.integers(0, 300) | st.integers(0, 60_000) | st.integers(0, 5_000_000)


@given(st.lists(st.tuples(coordinates, coordinates), min_size=2, max_size=60))
def test_neighbours_are_those_of_a_kd_tree(points):
    points = np.array(points)
    tree, neighbours = KDTree(points), Neighbours.of(points.T / 100)
    expected = np.minimum(tree.query(points, 2)[0][:, 1] / 100, NEIGHBOUR_REACH_UM)
    np.testing.assert_allclose(neighbours.nearest_um(), expected)
    values = (np.arange(2 * len(points), dtype=np.uint8) + 100).reshape(-1, 2)
    sums = [values[near].sum(axis=0) for near in tree.query_ball_point(points, 2500)]
    np.testing.assert_array_equal(neighbours.sums(values, 25) + values, sums)


values = st.lists(st.floats(0, 5000) | st.floats(0, 2) | st.just(np.nan), max_size=30)


@given(values, values)
def test_stored_tallies_add_up_to_the_tally_of_all(first, second):
    def tally(numbers):
        column = np.array(numbers, float)
        return Tally.of(Binned.of([column, column / 7], [column > 1]))

    def reread(numbers):
        return Tally.from_json(json.loads(json.dumps(tally(numbers).to_json())))

    assert reread(first).plus(reread(second)).to_json() == tally(first + second).to_json()
