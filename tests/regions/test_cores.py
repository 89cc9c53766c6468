"""Finding cores and their grid, on arrays whose truth is known."""

import io
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from tests.regions.arrays import NOBODY, as_map, outcome, random_array, troubled_array
from tests.regions.overviews import GRIDS, overview
from wsi_pipeline.regions.tma.array_map import Anchor, MapMismatch, Orientation
from wsi_pipeline.regions.tma.cores import find_cores


def find(array, patients=None, **options):
    patients = array.patients if patients is None else patients
    return find_cores(as_map(patients, **options), array.mask, array.grid)


def assert_rightly_given(array, **options):
    """Most cores are pooled, each for its own patient, and none with tissue is called missing."""
    counts = outcome(array, **options)
    assert counts["overlooked"] == 0, counts
    assert counts["wrong"] == 0 and counts["pooled"] > 0.75 * counts["present"] > 0, counts


def test_random_arrays_never_give_a_core_to_the_wrong_patient():
    """scripts/benchmarks/microarrays.py tries many more."""
    arrays = [random_array(seed) for seed in range(1000, 1019)] + [random_array(0, shape=(15, 20))]
    counts = sum(map(outcome, arrays), Counter())
    assert counts["wrong"] == 0 and counts["stopped"] <= 1
    assert counts["pooled"] > 0.9 * counts["present"]


def test_scanned_arrays_never_give_a_core_to_the_wrong_patient(shared_data):
    counts = sum((outcome(overview(shared_data, name)) for name in GRIDS), Counter())
    assert counts["wrong"] == 0 and counts["stopped"] <= 1
    assert counts["pooled"] > 0.9 * counts["present"]


BESIDE = {
    "a marker": [(0, -1, 1)],
    "a scrap": [(2, -1, 0.3)],
    "three markers": [(row, -1, 1) for row in range(3)],
    "a block of markers": [(row, column, 1) for row in (0, 1) for column in (-3, -2)],
    "a line of scraps": [(row, -1, 0.35) for row in range(7)],
    "a line of controls": [(row, -2, 1) for row in range(7)],
    "a cover slip's edge": [(row, -1.2, 1) for row in np.arange(-1, 8, 0.1)],
}


@pytest.mark.parametrize("name", BESIDE)
def test_tissue_beside_the_array_does_not_stand_in_for_a_lost_column(name):
    options = {"shape": (7, 6), "missing": 0.05, "beside": BESIDE[name]}
    with pytest.raises(MapMismatch, match="more than one offset"):
        find(random_array(4, empty=0, lost_columns=[5], **options))
    assert_rightly_given(random_array(4, empty=0.2, lost_columns=[5], **options))
    assert_rightly_given(random_array(4, empty=0, **options))


@pytest.mark.parametrize("shape", [(2, 3), (3, 4), (4, 5), (12, 7)])
def test_a_marker_with_the_far_column_lost_stops_at_every_size(shape):
    options = {"lost_columns": [shape[1] - 1], "beside": BESIDE["a marker"]}
    with pytest.raises(MapMismatch):
        find(random_array(1, shape=shape, missing=0, empty=0, **options))


@pytest.mark.parametrize("name", ["a block of markers", "a line of controls"])
def test_markers_beyond_a_lost_column_do_not_get_its_patients(name):
    options = {"lost_columns": [0], "beside": BESIDE[name]}
    assert outcome(random_array(4, shape=(7, 6), missing=0, empty=0.1, **options))["wrong"] == 0


def test_controls_beyond_a_lost_column_are_settled_by_an_anchor_elsewhere():
    array = random_array(
        4, shape=(7, 6), missing=0, empty=0, lost_columns=[0], beside=BESIDE["a line of controls"]
    )
    y, x = 16 * np.argwhere(array.owners == 16).mean(axis=0)
    assert_rightly_given(array, anchors=[Anchor(core="C4", x_px=x, y_px=y)])


def test_a_crumb_in_the_place_of_a_lost_core_waits_for_review():
    array = random_array(4, shape=(4, 5), missing=0, empty=0, damage=0)
    rows, columns = np.nonzero(array.owners == 7)
    is_outer = np.hypot(rows - rows.mean(), columns - columns.mean()) > np.ptp(rows) / 7
    array.owners[rows[is_outer], columns[is_outer]] = 0
    assert {one.core: one.status for one in find(array)}["B2"] == "displaced"


def test_a_scrap_in_a_lost_column_waits_for_review():
    array = random_array(4, shape=(7, 6), empty=0.2, lost_columns=[0], beside=[(2, 0, 0.3)])
    assert {one.core: one.status for one in find(array)}["C1"] == "displaced"


@pytest.mark.parametrize("gap_um", [0, 30, 70])
def test_cores_with_narrow_gaps_are_told_apart(gap_um):
    assert_rightly_given(random_array(1, shape=(6, 7), missing=0, damage=0, gap_um=gap_um))


@pytest.mark.parametrize("options", [{"fatty": 1}, {"fatty": 0.5}, {"fatty": 1, "gap_um": 70}])
def test_fatty_cores_are_found(options):
    assert_rightly_given(random_array(3, shape=(6, 7), missing=0.05, damage=0, **options))


def slipped(part, steps, *, away=0, **options):
    """An array of whole cores, of which those at some rows and columns have moved down."""
    options = {"seed": 4, "shape": (6, 7), "missing": 0, "empty": 0, "damage": 0} | options
    moved = np.zeros((*options["shape"], 2))
    moved[part] = steps, away
    return random_array(moved=moved, **options)


def middle_of(array, core):
    """An anchor that rightly names a core of a map with seven columns."""
    number = 7 * (ord(core[0]) - 65) + int(core[1])
    y, x = 16 * np.argwhere(array.owners == number).mean(axis=0)
    return Anchor(core=core, x_px=x, y_px=y)


SLIPS = {
    "a side": (np.s_[:, 5:], 0.75, 0, []),
    "a side, by nearly a step": (np.s_[:, 4:], 0.88, 0, []),
    "a column whose last core is lost": (np.s_[:, 3], 0.85, 0, [39]),
    "a corner": (np.s_[3:, 5:], 0.85, 0, []),
    "a slanting tear": (np.add.outer(range(6), 2 * np.arange(7)) > 11, 0.85, 0, []),
    "a sector whose last row is lost": (np.s_[:, 4:], 1, 0.5, [40, 41, 42]),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_part_that_has_slipped_is_not_read_one_row_off(name):
    part, steps, away, lost = SLIPS[name]
    array = slipped(part, steps, away=away)
    array.owners[np.isin(array.owners, lost)] = 0
    with pytest.raises(MapMismatch, match="out of line with the rest"):
        find(array)


def test_a_part_that_has_slipped_a_little_is_placed_without_a_question():
    assert_rightly_given(slipped(np.s_[:, 5:], 0.2))


def test_no_piece_counts_in_a_column_that_has_slipped_by_half_a_step():
    array = slipped(np.s_[:, 3], 0.5)
    rows, columns = np.nonzero(array.owners == 18)
    is_upper = rows < np.quantile(rows, 0.7)
    array.owners[rows[is_upper], columns[is_upper]] = 0
    array.owners[np.isin(array.owners, [25, 39])] = 0
    counts = outcome(array)
    assert counts["wrong"] == 0 and counts["pooled"] == 36


def test_half_of_a_torn_core_between_two_places_does_not_count():
    counts = outcome(troubled_array(2011, "slipped corner"))
    assert counts["wrong"] == 0 < counts["pooled"]


@pytest.mark.parametrize("cores", [["C7"], ["C7", "D2"]])
def test_right_anchors_on_a_slipped_part_do_not_shift_the_rest(cores):
    array = slipped(np.s_[:, 5:], 0.85)
    with pytest.raises(MapMismatch, match="QuPath"):
        find(array, anchors=[middle_of(array, one) for one in cores], orientation=Orientation())


def test_an_anchor_confirms_a_part_that_is_a_little_out_of_line():
    array = slipped(np.s_[:, 6], 0.28)
    array.owners[array.owners == 42] = 0
    with pytest.raises(MapMismatch, match="out of line with the rest") as raised:
        find(array)
    core, x, y = re.search(r"(\w+)@(\d+),(\d+)", str(raised.value)).groups()
    assert_rightly_given(array, anchors=[Anchor(core=core, x_px=x, y_px=y)])


def test_a_refusal_names_its_cause():
    array = random_array(4, shape=(6, 7), missing=0, empty=0, damage=0)
    with pytest.raises(MapMismatch, match=r"cores of \d\.\d mm were found, but .* staggered"):
        find(slipped(np.s_[:, 1::2], 0.5))
    with pytest.raises(MapMismatch, match="no round pieces of tissue"):
        find(array._replace(owners=0 * array.owners))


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
    assert_rightly_given(array)


@pytest.mark.parametrize("lost", [0, 2, 5])
def test_without_empty_positions_a_lost_row_stops_until_an_anchor_settles_it(lost):
    array, anchors = random_array(6, shape=(6, 7), empty=0, lost_rows=[lost], missing=0.1), []
    with pytest.raises(MapMismatch, match="more than one offset") as first:
        find(array)
    assert Image.open(io.BytesIO(first.value.picture)).width > 500
    for _ in range(3):
        try:
            find(array, anchors=anchors)
            return assert_rightly_given(array, anchors=anchors)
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
    placed = {core.patient_id: core.outline for core in find(array, turned, orientation=stated)}
    assert all(placed[core.patient_id] == core.outline for core in find(array) if core.patient_id)


def test_an_anchor_does_not_hide_that_the_map_is_turned():
    array = random_array(8, shape=(7, 7), empty=0.15, missing=0)
    y, x = 16 * np.argwhere(array.owners == 25).mean(axis=0)
    with pytest.raises(MapMismatch, match="give --tma-turn 180;"):
        find(array, np.rot90(array.patients, 2), anchors=[Anchor(core="D4", x_px=x, y_px=y)])


def test_another_arrays_map_does_not_fit():
    array = random_array(9, shape=(7, 9), empty=0, missing=0.1)
    for patients in (array.patients[:5], random_array(1, shape=(7, 9), empty=0.2).patients):
        with pytest.raises(MapMismatch, match="do not fit the map"):
            find(array, patients)


def test_a_marker_and_a_control_section_beside_the_array_belong_to_nobody():
    array = random_array(10, shape=(5, 8), missing=0.1, empty=0, damage=0)
    rows, columns = np.nonzero(array.owners == array.owners[array.owners < 9].max())
    owners = np.pad(array.owners, ((0, 0), (0, 500)))
    owners[rows - 5 * np.ptp(rows) // 4, columns] = NOBODY
    owners[50:400, -380:-20] = NOBODY
    array = array._replace(owners=owners)
    assert_rightly_given(array)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (4, 1), (2, 2)])
def test_tiny_arrays(shape):
    array = random_array(2, shape=shape, missing=0, empty=0, damage=0)
    assert_rightly_given(array)
