"""A microarray's map, as people save and type it."""

import json
import re

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.regions.test_files import feature, square
from wsi_pipeline.cohort.tma.map_files import Reading, read_map
from wsi_pipeline.core.errors import UsageError

CLEAN = {
    "A1": "P1",
    "A2": "P2",
    "A3": "",
    "B1": "P3",
    "B2": "P3",
    "B3": "P4",
    "C1": "",
    "C2": "P5",
    "C3": "P6",
}
TABLE = "".join(f"{core},{patient}\n" for core, patient in CLEAN.items() if patient)
SPELLINGS = {
    "bare": "P1,P2,\nP3,P3,P4\n,P5,P6\n",
    "headings": ",1,2,3\nA,P1,P2,\nB,P3,P3,P4\nC,,P5,P6\n",
    "top only": "1,2,3\nP1,P2,\nP3,P3,P4\n,P5,P6\n",
    "left only": "A,P1,P2,\nB,P3,P3,P4\nC,,P5,P6\n",
    "from R": '"1","2","3"\n"A","P1","P2",NA\n"B","P3","P3","P4"\n"C",NA,"P5","P6"\n',
    "in words": "Row/Col;Col 1;Col 2;Col 3\nRow A;P1;P2;empty\nRow B;P3;P3;P4\nRow C;-;P5;P6\n",
    "title and note": "TMA 7, breast\n\nP1\tP2\nP3\tP3\tP4\n\tP5\tP6\n\nCut on 3 May\n",
    "short title": "BR1505,,,\n,1,2,3\nA,P1,P2,\nB,P3,P3,P4\nC,,P5,P6\n",
    "initials below": ",1,2,3\nA,P1,P2,\nB,P3,P3,P4\nC,,P5,P6\n\nv2\nMK\n",
    "margins": "\ufeff,,,\r\n,, P1 ,P2\r\n\r\n,,P3,P3,P4\r\n\r\n,,,P5,P6\r\n",
    "headings on both sides": ",1,2,3,\nA,P1,P2,,A\nB,P3,P3,P4,B\nC,,P5,P6,C\n,1,2,3,\n",
    "a Notes column": ",1,2,3,Notes\nA,P1,P2,,torn\nB,P3,P3,P4,\nC,,P5,P6,recut 2020\n",
    "a column of words": "Row,Site,1,2,3\nA,colon,P1,P2,\nB,lung,P3,P3,P4\nC,lung,,P5,P6\n",
    "notes without a heading": "P1,P2,,folded at one edge\nP3,P3,P4\n,P5,P6,cut 2 of 3\n",
    "totals": ",1,2,3,Total\nA,P1,P2,,2\nB,P3,P3,P4,3\nC,,P5,P6,2\nTotal,2,3,2,7\n",
    "signed": "Block,7\n,1,2,3\nA,P1,P2,\nB,P3,P3,P4\nC,,P5,P6\nScored by,MK\nJS,checked\n",
    "headings below and right": "P1,P2,,A\nP3,P3,P4,B\n,P5,P6,C\n1,2,3,\n",
    "a table": "Map of block 7\nCore ID,Case ID\n" + TABLE,
    "a table with rows": "Row;Col;Patient\n"
    + "".join(f"{c[0]};{c[1]};{p}\n" for c, p in reversed(CLEAN.items())),
    "a table of many slides": "slide_id,core,patient_id\nother,A1,P9\n"
    + "".join(f"S.svs,{line}\n" for line in TABLE.split()),
}


def read(tmp_path, text, *reading):
    (tmp_path / "map.csv").write_text(text, "utf-8", newline="")
    return read_map(tmp_path / "map.csv", "s", Reading(*reading))


def layout(array):
    names = [*(one.patient_id for one in array.positions), "|"]
    return [[names[index] for index in row] for row in array.table() if (row >= 0).any()]


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_clean_map(name, tmp_path):
    array = read(tmp_path, SPELLINGS[name])
    assert {one.core: one.patient_id for one in array.positions} == CLEAN
    assert [row[-3:] for row in layout(array)] == [
        ["P1", "P2", ""],
        ["P3", "P3", "P4"],
        ["", "P5", "P6"],
    ]


def test_patients_numbered_from_one_are_not_taken_for_headings(tmp_path):
    assert layout(read(tmp_path, "1,2,3\n4,5,6\n")) == [["1", "2", "3"], ["4", "5", "6"]]
    assert layout(read(tmp_path, "1,3\n2,4\n")) == [["1", "3"], ["2", "4"]]
    assert layout(read(tmp_path, "C1,C2\nC3,C4\n")) == [["C1", "C2"], ["C3", "C4"]]
    assert layout(read(tmp_path, "1,2,3\n504,17,99\n")) == [["504", "17", "99"]]


@settings(max_examples=300)
@given(data=st.data())
def test_small_ids_with_headings_on_one_side_are_read_rightly_or_refused(data, tmp_path_factory):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    rows, columns, lowest = draw(2, 3, 8), draw(3, 4, 12), draw(1, 5, 14, 40, 400)
    ids = st.integers(lowest, lowest + 2 * rows * columns).map(str)
    line = st.lists(ids, min_size=columns, max_size=columns)
    patients = data.draw(st.lists(line, min_size=rows, max_size=rows))
    first, is_below = draw((1, False), (0, False), (7, False), (1, True))
    headings = [str(first + at) for at in range(columns)][:: draw(1, -1)]
    lines = [*patients, headings] if is_below else [headings, *patients]
    assume(set(np.diff(np.array(lines, int).ravel())) != {1})  # That is a numbering of patients.
    if draw(False, True):
        lines, patients = np.transpose(lines), np.transpose(patients).tolist()
    try:
        array = read(tmp_path_factory.getbasetemp(), "".join(",".join(one) + "\n" for one in lines))
    except UsageError as error:
        assert re.search("map.csv: .* headings or patients. Give it headings on two", str(error))
    else:
        assert layout(array) == patients


@pytest.mark.parametrize(
    ("text", "patients"),
    [
        ("504,317,299\n1,2,3\n", [["504", "317", "299"]]),
        ("1,2,3\n4,Tonsil,6\n7,,8\n", [["1", "2", "3"], ["4", "Tonsil", "6"], ["7", "", "8"]]),
        ("41,41,42\n42,43,43\n,,45\n", [["41", "41", "42"], ["42", "43", "43"], ["", "", "45"]]),
        (",1,2,3\nA,5,4,5\nB,9,6,8\n", [["5", "4", "5"], ["9", "6", "8"]]),
    ],
)
def test_numbers_that_have_only_one_likely_reading_get_it(text, patients, tmp_path):
    assert layout(read(tmp_path, text)) == patients


@pytest.mark.parametrize(
    "word", ["0", "0.0", "--", "—", "n.a.", "N/A", "no core", "No Tissue", "(empty)", "?", "xx"]
)
def test_words_for_no_core_are_no_patients(word, tmp_path):
    for text in (
        f",1,2,3\nA,P1,P2,{word}\nB,P3,P3,P4\nC,{word},P5,P6\n",
        f"P1,P2,{word}\nP3,P3,P4\n{word},P5,P6\n",
        f"core,patient\n{TABLE}A3,{word}\n",
    ):
        assert {one.core: one.patient_id for one in read(tmp_path, text).positions} == CLEAN


@pytest.mark.parametrize(
    ("text", "patients"),
    [
        (",1,2,3\nA,P1,P2,P3\n", {"A1": "P1", "A2": "P2", "A3": "P3"}),
        ("E,P1,P2\n", {"E1": "P1", "E2": "P2"}),
        (",1\nA,P1\nB,P2\n", {"A1": "P1", "B1": "P2"}),
        (",A,B\n1,11,12\n", {"A1": "11", "B1": "12"}),
        (",7,8\nE,P1,P2\nF,P3,P4\n", {"E7": "P1", "E8": "P2", "F7": "P3", "F8": "P4"}),
        (",7,8\n4,5,6\n5,9,9\n", {"4-7": "5", "4-8": "6", "5-7": "9", "5-8": "9"}),
        ("A,1,2\nB,3,4\n", {"A1": "1", "A2": "2", "B1": "3", "B2": "4"}),
        (",1,2\nA,1,2\nB,3,4\n", {"A1": "1", "A2": "2", "B1": "3", "B2": "4"}),
        ("A,MK,JS\nB,LT,AB\n", {"A1": "MK", "A2": "JS", "B1": "LT", "B2": "AB"}),
        (",1,2\nA,Liver control 1,\nB,P1,P2\n", {"A1": "Liver control 1", "B1": "P1", "B2": "P2"}),
        (",1,2\nA,TMA marker,\nB,P1,P2\n", {"A1": "TMA marker", "B1": "P1", "B2": "P2"}),
        (",1,2\nA,P1,P2\nTonsil,T1,\n", {"A1": "P1", "A2": "P2", "Tonsil1": "T1"}),
        ("P1,P2\nP3,normal human lung\n", {"A1": "P1", "A2": "P2", "B1": "P3"}),
        ("control: liver,\nP1,P2\n", {"A1": "control: liver", "B1": "P1", "B2": "P2"}),
    ],
)
def test_headings_are_never_patients_and_patients_never_headings(text, patients, tmp_path):
    found = {one.core: one.patient_id for one in read(tmp_path, text).positions if one.patient_id}
    assert {core: name for core, name in found.items() if "lung" not in name} == patients


@settings(max_examples=150)
@given(data=st.data())
def test_any_dress_gives_the_same_patients(data, tmp_path_factory):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    rows, columns, form = draw(1, 2, 3, 8), draw(1, 2, 3, 12), draw("P{}", "S19-{}", "40{}", "{}")
    numbers = data.draw(st.permutations(range(1, rows * columns + 1)))
    patients = [[form.format(n) for n in numbers[row::rows]] for row in range(rows)]
    if columns > 2:
        patients[-1][1] = draw(patients[-1][1], "Tonsil", "liver control 2")
    letter, number, notes = draw(65, 69), draw(1, 7), draw([], ["Notes"])
    lines = [[draw("", "Row"), *map(str, range(number, number + columns)), *notes]]
    for row, own in enumerate(patients):
        lines.append([chr(letter + row), *own, *(draw("", "torn", "see 2") for _ in notes)])
    if draw(False, True):
        lines, patients = zip(*lines, strict=True), list(map(list, zip(*patients, strict=True)))
    text = draw("", "TMA 3\n", "BR1505\n\n") + "".join(",".join(line) + "\n" for line in lines)
    assert layout(read(tmp_path_factory.getbasetemp(), text + draw("", "\nMK\n"))) == patients


def test_a_case_id_from_qupath_may_also_say_that_there_is_none(tmp_path):
    cores = [
        feature(square(200 * at, 0, 100), objectType="tmaCore", metadata={"Case ID": case})
        for at, case in enumerate(["P1", "n.a."])
    ]
    (tmp_path / "map.geojson").write_text(json.dumps(cores))
    array = read_map(tmp_path / "map.geojson", "s", Reading())
    assert [one.patient_id for one in array.positions] == ["P1", ""]


def test_a_lone_marker_and_a_gap_between_sectors_are_kept(tmp_path):
    array = read(tmp_path, "liver\nP1,P2,,P3\nP4,P5,,P6\n")
    assert layout(array) == [
        ["liver", "", "|", ""],
        ["P1", "P2", "|", "P3"],
        ["P4", "P5", "|", "P6"],
    ]


def test_a_workbook_with_a_patient_merged_over_their_cores(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Block 7"],
        [None, 1, 2, 3],
        ["A", "P1", "P2"],
        ["B", "P3", None, "P4"],
        ["C", None, "P5", "P6"],
    ):
        book.active.append(row)
    book.active.merge_cells("B4:C4")
    book.active.merge_cells("A1:D1")
    book.save(tmp_path / "map.xlsx")
    array = read_map(tmp_path / "map.xlsx", "s", Reading())
    assert {one.core: one.patient_id for one in array.positions} == CLEAN


def test_a_table_keeps_its_further_columns(tmp_path):
    first, second = read(
        tmp_path, "core;patient_id;size;Missing\nA-1;P1;1,5;false\nA-2;P2;2;true\n"
    ).positions
    assert (first.metadata, first.is_missing, second.is_missing) == ({"size": "1.5"}, False, True)


@pytest.mark.parametrize(
    ("text", "reading", "cause"),
    [
        ("", (), "must have 1 to"),
        ("1,2,3\n1,2,3\n4,5,6\n", (), "headings or patients"),
        ("1,2,3\n5,4,5\n9,6,8\n", (), "first row counts from 1"),
        ("1,2,3\n10,11,12\n", (), "first row counts from 1"),
        ("8,5,1\n4,9,2\n7,7,3\n", (), "last column counts from 1"),
        ("0,1,2\n1,4,7\n2,5,8\n", (), "first row counts from 0"),
        ("7,8,9\n504,17,99\n", (), "headings or patients"),
        (",1,2,Age\nA,P1,P2,54\nB,P3,P4,61\n", (), "column headed 'Age'"),
        ("core,site\nA1,x\n", (), "no column 'patient_id'"),
        ("core,patient\nA1,P1\nA1,P2\n", (), "two rows give the position of A1"),
        ("core,patient\n17,P1\n", (), "row 2 does not say where"),
        ("core,patient,nuclei\nA1,P1,3\n", (), "name of a column in the results"),
        ("P1,1.23E+11\nP2,P3\n", (), "has rounded"),
        ("P1,P2\n", ("45",), "its turn is '45'"),
        ("P1,P2\n", ("", "", "Z9@1,2"), "no core 'Z9'"),
        ("P1,P2\n", ("", "", "A1"), "its anchor is 'A1'"),
        ("P,P\n" * 6000, (), "1 to 5,000"),
    ],
    ids=range(17),
)
def test_what_is_unclear_is_named(text, reading, cause, tmp_path):
    with pytest.raises(UsageError, match=f"map.csv: .*{cause}"):
        read(tmp_path, text, *reading)
