import csv
import datetime
import io
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsi_pipeline.cohort import spreadsheet
from wsi_pipeline.cohort.inputs import SlideEntry, collect_slides, select_slides
from wsi_pipeline.cohort.spreadsheet import format_csv, read_sheet
from wsi_pipeline.core.errors import UsageError

CLEAN = """\
path,slide_id,patient_id,mpp,site,age
slides/a.svs,007,01,0.25,Zürich,61.5
slides/b.svs,,02,,=1+1,70
"""

SAVED_AS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";").replace("0.25", "0,25").replace("61.5", "61,5"),
    "tabs, decimal commas": CLEAN.replace(",", "\t").replace("0.25", "0,25").replace(".5", ",5"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case": CLEAN.replace("path,slide_id,patient_id,mpp", " Path,Slide ID,PatientID ,MPP"),
    "title": 'The "pilot" study; slides, by path,,\n\n' + CLEAN,
    "empty rows and columns": "\n" + CLEAN.replace("\n", ",,\n,,,,\n \n"),
    "padding": CLEAN.replace(",", " , "),
    "quoted": CLEAN.replace("Zürich", '"Zürich"').replace("0.25", '"0,25"'),
    "unit": CLEAN.replace("0.25", "0.25 µm/px"),
    "from R": "".join(
        f"{number},{line}\n"
        for number, line in zip(["", 1, 2], CLEAN.replace("02,", "02,NA").split(), strict=True)
    ),
    "Windows paths": CLEAN.replace("slides/", ".\\slides\\"),
    "joined files": CLEAN.replace("slides/b", CLEAN.split()[0] + "\nslides/b"),
}


def expected(folder, name="m.csv"):
    first = {"patient_id": "01", "site": "Zürich", "age": "61.5"}
    second = {"patient_id": "02", "site": "=1+1", "age": "70"}
    listed = {"manifest": folder / name}
    return [
        SlideEntry("007", folder / "slides/a.svs", 0.25, None, None, first, True, **listed),
        SlideEntry("b", folder / "slides/b.svs", None, None, None, second, **listed),
    ]


def collect(folder, text, **options):
    (folder / "m.csv").write_bytes(text.encode())
    return collect_slides(folder / "m.csv", **options)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x")


@pytest.mark.parametrize("text", [CLEAN, *SAVED_AS.values()], ids=["clean", *SAVED_AS])
def test_ways_of_saving_give_the_same_slides(tmp_path, text):
    assert collect(tmp_path, text) == expected(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("site", ["Zürich", "é", "Besançon – 5 µm", "Ærø ÅÄÖ"])
def test_excels_encodings_give_the_same_text(tmp_path, encoding, site):
    (tmp_path / "m.csv").write_bytes(CLEAN.replace("Zürich", site).encode(encoding))
    assert collect_slides(tmp_path / "m.csv")[0].metadata["site"] == site


def test_columns_that_are_named_nearly_right_are_taken_or_named(tmp_path, caplog):
    touch(tmp_path, "a.geojson")
    header = "path,Patient,stain,mpp (µm),regions_file"
    (entry,) = collect(tmp_path, f"{header}\na.svs,p1,H-DAB,0.25,a.geojson")
    assert (entry.stains, entry.mpp, entry.regions.name) == ("H-DAB", 0.25, "a.geojson")
    assert entry.metadata["patient_id"] == entry.metadata["Patient"] == "p1"
    (entry,) = collect(tmp_path, "path,stain\na.svs,our usual")
    assert entry.stains is None
    assert "column 'stain' is only copied" in caplog.text


def test_a_column_has_decimal_commas_throughout_or_not_at_all(tmp_path, caplog):
    entries = collect(tmp_path, "path;months\na.svs;12,5\nb.svs;>60\nc.svs;not known")
    assert [entry.metadata["months"] for entry in entries] == ["12.5", ">60", "not known"]
    assert "'months' are read as decimal points" in caplog.text
    (entry,) = collect(tmp_path, "path;blocks;dose\na.svs;1,2;0.5")
    assert entry.metadata == {"blocks": "1,2", "dose": "0.5"}


@pytest.mark.parametrize("number_format", ['"P"000', r"\P000"])
def test_a_workbooks_id_keeps_the_letters_that_it_is_shown_with(tmp_path, number_format):
    book = openpyxl.Workbook()
    book.active.append(["path", "patient_id"])
    book.active.append(["a.svs", 8])
    book.active["B2"].number_format = number_format
    book.save(tmp_path / "m.xlsx")
    assert collect_slides(tmp_path / "m.xlsx")[0].metadata == {"patient_id": "P008"}


def test_workbook_entries_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheet = book.create_sheet("slides")
    sheet.append(["Pilot"])
    sheet.append([])
    sheet.append(["Path", "Slide ID", "Patient ID", "MPP", "site", "age"])
    sheet.append(["slides/a.svs", 7, "01", 0.25, "Zürich", 61.5])
    sheet.append(["slides/b.svs", None, 2, None, "=1+1", 70.0])
    sheet["B4"].number_format, sheet["C5"].number_format = "000", "00"
    book.save(tmp_path / "m.xlsx")
    assert collect_slides(tmp_path / "m.xlsx") == expected(tmp_path, "m.xlsx")

    sheet.merge_cells("C4:C5")
    sheet["F5"] = datetime.date(2024, 2, 1)
    book.save(tmp_path / "m.xlsx")
    last = collect_slides(tmp_path / "m.xlsx")[1]
    assert (last.metadata["patient_id"], last.metadata["age"]) == ("01", "2024-02-01")

    book.copy_worksheet(sheet)
    book.save(tmp_path / "m.xlsx")
    with pytest.raises(UsageError, match="several sheets"):
        collect_slides(tmp_path / "m.xlsx")


def test_all_problems_are_listed_at_once_with_their_rows(tmp_path):
    text = """\
path,slide_id,patient_id,mpp,stains,regions,Nuclei,site,Site
a.svs,A,p1,fine
b.svs,a,P1
,C
d.svs,../D
e.svs,Slides.csv
f.svs,F,,,no-such-preset
g.svs,G,,,,gone.geojson
h.svs,H,,0,,,,,,stray
i.svs,1.23457E+11,#N/A
other/A.svs
"""
    with pytest.raises(UsageError) as raised:
        collect(tmp_path, text)
    lines = str(raised.value).splitlines()[1:]
    causes = [
        (1, "2 columns named 'site'"),
        (1, "'Nuclei' has the name of a column in the results"),
        (2, "mpp is 'fine'"),
        (3, "slide id 'a' differs only in case"),
        (3, "patient id 'P1' differs only in case"),
        (4, "'path' is empty"),
        (5, "looks like a path"),
        (6, "name of a cohort file"),
        (7, "no-such-preset"),
        (8, "gone.geojson not found"),
        (9, "mpp is '0'"),
        (9, "'stray' is in column 10"),
        (10, "rounded"),
        (10, "failed formula"),
        (11, "slide id 'A' is also the id of"),
    ]
    assert len(lines) == len(causes)
    for row, cause in causes:
        assert any(f"m.csv, row {row}: " in line and cause in line for line in lines), cause


@pytest.mark.parametrize(
    "slide_id", ["a/b", "a\\b", "..", ".hidden", "/tmp/x", "C:x", "a\nb", "é" * 101, "REPORT.html"]
)
def test_ids_that_cannot_name_a_folder_are_refused(tmp_path, slide_id):
    with pytest.raises(UsageError, match="row 2: slide id"):
        collect(tmp_path, f'path,slide_id\na.svs,"{slide_id}"\n')


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", b"", "no row has a column named 'path'"),
        ("m.csv", b"file,site\na.svs,x\n", "no row has a column named 'path'"),
        ("m.csv", b"path,site\n", "no slides are listed"),
        ("m.csv", b"path,site\na.svs,x\na.svs,x\n", "row 3: slide id 'a' is also"),
        ("m.csv", b"path,age\na.svs,61\nTotal,61\n", "row 3: 'Total' is not a slide's file"),
        ("m.csv", b"path,area_um2_median\na.svs,1\n", "column in the results"),
        ("m.csv", b'path,note\na.svs,"open\nb.svs,x\n', "line 2: .* quotation marks"),
        ("m.xlsx", CLEAN.encode(), "not a readable Excel workbook"),
        ("m.xls", b"x", "Save it as .xlsx"),
    ],
)
def test_unusable_manifests_are_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        collect_slides(tmp_path / name)


pieces = st.sampled_from([*',,;\t\n"\\/.~\0é', "a.svs", "0,5", "NA", "h-e", "x" * 300])


@given(st.lists(st.lists(pieces, max_size=3).map("".join), min_size=6, max_size=12))
def test_any_entries_give_slides_or_a_message(tmp_path_factory, texts):
    text = "path,slide_id,patient_id,mpp,stains,regions\na.svs," + ",".join(texts[:5])
    try:
        entries = collect(tmp_path_factory.getbasetemp(), f"{text}\n{','.join(texts[5:])}")
    except UsageError as error:
        assert "m.csv" in str(error)
    else:
        assert all(Path(entry.slide_id).name == entry.slide_id for entry in entries)


def test_workbooks_past_the_limits_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(spreadsheet.MAX_BYTES + 1))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "path", "stray"
    book.save(tmp_path / "wide.xlsx")
    for name in ("packed.xlsx", "wide.xlsx"):
        with pytest.raises(UsageError, match="over the limit"):
            collect_slides(tmp_path / name)


def test_folders_are_searched_and_a_slide_named_twice_runs_once(tmp_path):
    touch(tmp_path, "uuid-1/A.1.svs", "uuid-2/deeper/A.2.svs", "notes.txt")
    found = collect_slides([str(tmp_path), tmp_path / "uuid-1/A.1.svs"])
    assert [entry.slide_id for entry in found] == ["A.1", "A.2"]

    touch(tmp_path, "uuid-3/A.1.ndpi")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match=r"(?s)3 problems.*no slides in.*no such file.*is also"):
        collect_slides([tmp_path, tmp_path / "empty", tmp_path / "gone.svs"])


def test_a_manifests_values_override_the_options(tmp_path):
    touch(tmp_path, "own.geojson", "drawn/b.geojson")
    text = "path,mpp,stains,regions\na.svs,0.25,h-dab,own.geojson\nb.svs\nc.svs\n"
    a, b, c = collect(tmp_path, text, mpp=0.5, stains="h-e", regions=tmp_path / "drawn")
    assert (a.mpp, a.mpp_forced, a.stains, a.regions.name) == (0.25, True, "h-dab", "own.geojson")
    assert (b.mpp, b.mpp_forced, b.stains, b.regions.name) == (0.5, False, "h-e", "b.geojson")
    assert a.problem is b.problem is None
    assert "no region file for slide 'c'" in c.problem


def test_stains_are_a_preset_as_typed_or_a_file_beside_the_manifest(tmp_path):
    vectors = {"hematoxylin": [0.65, 0.7, 0.29], "eosin": [0.2, 0.9, 0.35]}
    stains = [{"name": name, "vector": vector} for name, vector in vectors.items()]
    (tmp_path / "lab.json").write_text(json.dumps({"stains": stains}))
    entries = collect(tmp_path, "path,stains\na.svs,H&E\nb.svs,lab.json\n")
    assert [entry.stains for entry in entries] == ["H&E", str(tmp_path / "lab.json")]


def test_decimal_commas_are_rewritten_only_where_they_are_certain(tmp_path):
    def values(delimiter):
        lines = ["path|days|dose|blocks", "a.svs|1,250|1.070,25|1,2", "b.svs|900|0,5|1,2,3"]
        entries = collect(tmp_path, "\n".join(lines).replace("|", delimiter))
        return list(entries[0].metadata.values())

    assert values(";") == ["1.250", "1070.25", "1,2"]
    assert values("\t") == ["1,250", "1070.25", "1,2"]


def test_the_parts_of_a_job_array_hold_each_slide_once(tmp_path):
    entries = collect(tmp_path, "path\n" + "".join(f"{name}.svs\n" for name in "abcde"))

    def ids(only=None, part=None):
        return "".join(entry.slide_id for entry in select_slides(entries, only=only, part=part))

    assert [ids(part=f"{k}/3") for k in (1, 2, 3)] == ["ad", "be", "c"]
    assert (ids(part="9/9"), ids(only="c"), ids(only=["e", "a"])) == ("", "c", "ae")
    for wrong in ({"only": "z"}, {"part": "0/3"}, {"part": "4/3"}, {"part": "2"}):
        with pytest.raises(UsageError, match=f"--{next(iter(wrong))}"):
            ids(**wrong)


def test_formulas_are_written_as_text_and_numbers_as_numbers():
    entries = ["=1+1", "@A1", "+cmd", "-2+3", "\t=1", "-3.5", "+/-", "007", "<script>", -1.5, None]
    written = format_csv(["=name", "n"], [{"=name": entry} for entry in entries]).decode()
    assert [row[0] for row in csv.reader(io.StringIO(written))] == [
        *("'=name", "'=1+1", "'@A1", "'+cmd", "'-2+3", "'\t=1"),
        *("-3.5", "+/-", "007", "<script>", "-1.5", ""),
    ]


@given(st.lists(st.text("=+-@'\",;\t\n <a0é", min_size=1).map(str.strip).filter(bool), max_size=8))
def test_written_text_reads_back_the_same(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(format_csv(["path", "id"], [{"path": "a", "id": text} for text in texts]))
    sheet = read_sheet(path, is_header=lambda entries: "path" in entries)
    assert [row.entries[1] for row in sheet.rows] == texts
