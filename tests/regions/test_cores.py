"""Finding cores and their grid, on arrays whose truth is known."""

import io
import re

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.regions.arrays import as_map, random_array
from wsi_pipeline.regions.tma.array_map import Anchor, MapMismatch, Orientation
from wsi_pipeline.regions.tma.cores import find_cores, squares_in


def find(array, patients=None, **options):
    patients = array.patients if patients is None else patients
    return find_cores(as_map(patients, **options), array.mask, array.grid)


def assert_rightly_given(array, cores):
    """Each core that would be pooled is its patient's, and none with tissue is called missing."""
    patients = ["", *array.patients.flat, ""]
    has_tissue = {patients[owner] for owner in np.unique(array.owners)} - {""}
    for core in cores:
        if core.status in ("ok", "small"):
            inside = squares_in(shapely.Polygon(core.outline), array.owners, array.grid)[1]
            assert patients[np.bincount(inside[inside > 0]).argmax()] == core.patient_id
        assert (core.status == "missing") <= (core.patient_id not in has_tissue)
    assert sum(core.status in ("ok", "small") for core in cores) > 0.6 * len(has_tissue)


def test_random_arrays_never_give_a_core_to_the_wrong_patient():
    """scripts/benchmarks/microarrays.py tries many more."""
    arrays = [random_array(seed) for seed in range(1000, 1019)] + [random_array(0, shape=(15, 20))]
    stopped = 0
    for array in arrays:
        try:
            assert_rightly_given(array, find(array))
        except MapMismatch:
            stopped += 1
    assert stopped <= 1


def test_each_kind_of_damage_has_its_status():
    array = random_array(3, shape=(4, 5), missing=0, empty=0, damage=0)
    owners, (rows, columns) = array.owners, np.nonzero(array.owners == 7)
    owners[owners == 1] = 0
    owners[rows[rows > np.quantile(rows, 0.25)], columns[rows > np.quantile(rows, 0.25)]] = 0
    rows, columns = np.nonzero(owners == 20)
    owners[rows + np.ptp(rows) // 2, columns] = 20
    patients = array.patients.copy()
    patients[0, 0] = patients[2, 2] = ""
    statuses = {core.core: core.status for core in find(array, patients) if core.status != "ok"}
    assert statuses == {"A1": "empty", "B2": "small", "C3": "unexpected", "D5": "doubled"}


@pytest.mark.parametrize("lost", [0, 5])
def test_a_lost_edge_row_is_placed_by_the_empty_positions(lost):
    array = random_array(5, shape=(6, 10), empty=0.2, lost_rows=[lost])
    assert_rightly_given(array, find(array))


@pytest.mark.parametrize("lost", [0, 2, 5])
def test_without_empty_positions_a_lost_row_stops_until_an_anchor_settles_it(lost):
    array, anchors = random_array(6, shape=(6, 7), empty=0, lost_rows=[lost], missing=0.1), []
    with pytest.raises(MapMismatch, match="more than one offset") as first:
        find(array)
    assert Image.open(io.BytesIO(first.value.picture)).width > 500
    for _ in range(3):
        try:
            return assert_rightly_given(array, find(array, anchors=anchors))
        except MapMismatch as error:
            x, y = map(int, re.search(r"@(\d+),(\d+)", str(error)).groups())
            row, column = divmod(array.owners[y // 16, x // 16] - 1, 7)
            anchors.append(Anchor(core=f"{chr(65 + row)}{column + 1}", x_px=x, y_px=y))
    pytest.fail("the anchors settled nothing")


@pytest.mark.parametrize(("flip", "turn"), [(False, 180), (False, 90), (True, 0), (True, 270)])
def test_a_turned_map_stops_and_names_the_turn(flip, turn):
    array = random_array(8, shape=(7, 7), empty=0.15)
    turned = np.rot90(array.patients, turn // 90)
    turned, stated = turned[:, ::-1] if flip else turned, Orientation(flip=flip, turn_deg=turn)
    with pytest.raises(MapMismatch, match=f"give {stated};"):
        find(array, turned)
    assert_rightly_given(array, find(array, turned, orientation=stated))


def test_another_arrays_map_does_not_fit():
    array = random_array(9, shape=(7, 9), empty=0, missing=0.1)
    for patients in (array.patients[:5], random_array(1, shape=(7, 9), empty=0.2).patients):
        with pytest.raises(MapMismatch, match="do not fit the map"):
            find(array, patients)


def test_a_marker_and_a_control_section_beside_the_array_belong_to_nobody():
    array = random_array(10, shape=(5, 8), empty=0, damage=0)
    rows, columns = np.nonzero(array.owners == array.owners[array.owners < 9].max())
    owners = np.pad(array.owners, ((0, 0), (0, 500)))
    owners[rows - 5 * np.ptp(rows) // 4, columns] = 41
    owners[50:400, -380:-20] = 41
    array = array._replace(owners=owners)
    assert_rightly_given(array, find(array))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (2, 2)])
def test_tiny_arrays(shape):
    array = random_array(2, shape=shape, missing=0, empty=0, damage=0)
    assert_rightly_given(array, find(array))
