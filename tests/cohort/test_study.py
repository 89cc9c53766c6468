"""The tables are true of the study as it now stands, whatever its history."""

import os
import random
import shutil

import pytest

import wsi_pipeline
from tests.cohort.stored import random_nuclei, store_slide
from wsi_pipeline.cohort.patient_rows import NO_ANTIBODY
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

HEADER = "path,slide_id,patient_id,died"


@pytest.fixture
def study(tmp_path):
    """Runs a manifest of some rows, whose slides are 0.tif to 4.tif."""
    for seed in range(5):
        write_slide(tmp_path / f"{seed}.tif", Specimen(shape=(160, 200), seed=seed))

    def run(*rows, header=HEADER, name="m.csv", into="results", **options):
        (tmp_path / name).write_text("\n".join([header, *rows]))
        return wsi_pipeline.run(tmp_path / name, tmp_path / into, **options)

    return run


def test_a_dropped_slide_leaves_the_tables_and_keeps_its_files(study, tmp_path):
    study("0.tif,a,p1", "1.tif,b,p1")
    results = study("0.tif,a,p1", only=["a"])
    assert results.patients.nuclei.tolist() == [results["a"].summary.nuclei]
    assert "No longer in their manifest, and so left out: b." in results.warnings[0]
    assert len(wsi_pipeline.open_results(tmp_path / "results/b").nuclei()) > 0
    assert list(wsi_pipeline.summarize(tmp_path / "results")) == ["a"]
    assert list(study("0.tif,a,p1", "1.tif,b,p1", part="1/2")) == ["a", "b"]


def test_other_inputs_into_the_folder_drop_nothing(study, tmp_path):
    study("0.tif,a,p1")
    study("1.tif,b,p2", name="second.csv")
    assert list(wsi_pipeline.run(tmp_path / "2.tif", tmp_path / "results")) == ["2", "a", "b"]
    with pytest.raises(wsi_pipeline.UsageError, match="'P1' differs only in case from 'p1'"):
        study("3.tif,c,P1", name="third.csv")


def test_a_slide_that_gets_an_id_counts_once_and_its_old_name_goes(study, tmp_path, caplog):
    wsi_pipeline.run(shutil.copy(tmp_path / "0.tif", tmp_path / "Smith.tif"), tmp_path / "results")
    assert list(study("Smith.tif,a,p1")) == ["a"]
    assert "Smith is left out" in caplog.text
    assert "Smith" not in (tmp_path / "results/report.html").read_text()


def test_the_same_pixels_are_pooled_once(study):
    results = study("0.tif,a,p1", "0.tif,b,p1")
    assert results.patients.nuclei.tolist() == [results["a"].summary.nuclei]
    assert "b has the same pixels" in results.patients.warnings[0]


def test_an_archived_slide_takes_its_edited_columns(study, tmp_path):
    study("0.tif,a,p1,0")
    (tmp_path / "0.tif").unlink()
    row = study("0.tif,a,p1,1", allow_failed=True).patients.iloc[0]
    assert (row.died, row.run_status) == ("1", "ok")


@pytest.mark.parametrize("file", ["broken.tif", "absent.tif"])
def test_an_id_that_moves_to_an_unreadable_slide_has_no_numbers(study, tmp_path, file):
    before = study("0.tif,a,p1")["a"].summary.nuclei
    (tmp_path / "broken.tif").write_text("not a slide")
    results = study(f"{file},a,p2", overwrite=True, allow_failed=True)
    assert results.patients[["patient_id", "run_status"]].to_numpy().tolist() == [["p2", "failed"]]
    assert results.slides.nuclei.isna().all()
    assert study("0.tif,a,p1").slides.nuclei.tolist() == [before]


def test_a_manifest_cut_down_to_paths_has_no_patients_but_a_bare_file_keeps_them(study, tmp_path):
    study("0.tif,0,p1")
    assert len(wsi_pipeline.run(tmp_path / "0.tif", tmp_path / "results").patients) == 1
    assert study("0.tif", header="path").patients.empty


def test_slides_pool_only_within_an_antibody(tmp_path):
    for folder, antibodies in (("named", ["Ki-67", "CD3", "ki67"]), ("unnamed", ["", "", ""])):
        for index, antibody in enumerate(antibodies):
            nuclei = random_nuclei(100 + index, stains=("hematoxylin", "dab"))
            metadata = {"patient_id": "1", "antibody": antibody}
            store_slide(tmp_path / folder, str(index), nuclei, metadata=metadata)
    named = wsi_pipeline.summarize(tmp_path / "named")
    assert named.patients.set_index("antibody").nuclei.to_dict() == {"Ki-67": 202, "CD3": 101}
    assert named.warnings == []
    assert wsi_pipeline.summarize(tmp_path / "unnamed").warnings == [NO_ANTIBODY]


class Interrupter(wsi_pipeline.Progress):
    def finish(self, outcome):
        raise KeyboardInterrupt


def test_an_interrupted_overwrite_leaves_nothing_that_misleads_the_next(study, tmp_path):
    rows = "0.tif,a,p1", "1.tif,b,p1"
    with pytest.raises(KeyboardInterrupt):
        study(*rows, overwrite=True, progress=Interrupter())
    for name in "01":
        shutil.copy(tmp_path / f"{int(name) + 2}.tif", tmp_path / f"{name}.tif")
    assert study(*rows, overwrite=True).slides.equals(study(*rows, into="fresh").slides)

    with pytest.raises(KeyboardInterrupt):
        study(*rows, overwrite=True, progress=Interrupter())
    study(*rows)
    tables = list(tmp_path.glob("results/*/nuclei.parquet"))
    for table in tables:
        os.utime(table, (0, 0))
    study(*rows, overwrite=True)
    assert all(table.stat().st_mtime for table in tables)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_with_the_tables_of_one_fresh_run(study, tmp_path, seed):
    chance, rows = random.Random(seed), {0: ("s0", "p0", "0")}

    def lines():
        return [",".join([f"{file}.tif", *row]) for file, row in rows.items()]

    for step in range(1, 9):
        file = chance.randrange(5)
        if file in rows and len(rows) > 1 and chance.random() < 0.5:
            del rows[file]
        else:
            slide_id = rows[file][0] if file in rows and chance.random() < 0.5 else f"s{step}"
            rows[file] = slide_id, f"p{chance.randrange(2)}", chance.choice("01")
        if chance.random() < 0.3:
            with pytest.raises(KeyboardInterrupt):
                study(*lines(), progress=Interrupter(), overwrite=chance.random() < 0.5)
        else:
            study(*lines(), part=chance.choice([None, "1/2"]))
    for into in ("results", "fresh"):
        study(*lines(), into=into)
    for table in ("slides.csv", "patients.csv", "patient_types.csv"):
        assert (tmp_path / "results" / table).read_text() == (
            tmp_path / "fresh" / table
        ).read_text()
