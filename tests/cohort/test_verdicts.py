import shutil
from pathlib import Path

import pytest

from tests.cohort.stored import random_nuclei, store_slide
from wsi_pipeline import UsageError, open_results, summarize
from wsi_pipeline.cohort.review import save_verdict
from wsi_pipeline.cohort.verdicts import Verdict


@pytest.fixture
def results(tmp_path):
    for name, patient, count in (("a", "1", 30), ("b", "1", 50), ("c", "2", 70)):
        store_slide(tmp_path, name, random_nuclei(count), metadata={"patient_id": patient})
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "slide_id,qc_status,qc_reason\na,accepted,\nb,rejected,torn\nc,rejected,\n",
        "My review\n\nSlide ID;QC status;QC reason\nA;Accept\n;;\nb;REJECTED;torn\nc;reject\n",
    ],
)
def test_rejected_slides_keep_their_row_and_leave_their_patients(results, text):
    (results / "review.csv").write_text(text)
    found = summarize(results)
    assert found.slides.qc_status.tolist() == ["accepted", "rejected", "rejected"]
    assert found.rejected == {"b": "torn", "c": ""}
    first, second = found.patients.itertuples()
    assert (first.nuclei, first.qc_status, first.qc_reason) == (30, "accepted", "b: torn")
    assert (second.slides_pooled, second.qc_status) == (0, "rejected")
    assert len(found.nuclei(["x_px"]).compute()) == 30
    assert "Of 3 slides, 2 failed review, leaving 1." in (results / "report.html").read_text()


@pytest.mark.parametrize(
    ("rows", "cause"), [("a,bad", "is 'bad'"), ("a,accepted\na,rejected", "both accepted and")]
)
def test_an_unclear_verdict_is_refused(results, rows, cause):
    (results / "review.csv").write_text(f"slide_id,qc_status\n{rows}")
    with pytest.raises(UsageError, match=cause):
        summarize(results)


@pytest.fixture
def array(tmp_path):
    """The study of format 2, whose slide "array" has the cores A1 to B2."""
    return shutil.copytree(
        Path(__file__).parents[1] / "fixtures/format-2/study", tmp_path / "study"
    )


@pytest.mark.parametrize(
    "heading", ["core", "core_id", "Core ID", "position", "TMA position", "Spot"]
)
def test_a_column_of_cores_goes_by_many_names(array, heading):
    other = "" if heading == "core" else "left"
    rows = f"slide_id,{heading},qc_status\narray,b-1,rejected\nhe,{other},rejected\n"
    (array / "review.csv").write_text(rows)
    found = open_results(array)
    assert (list(found.rejected), found.cores_left_out("array")) == (["he"], ["B1"])


@pytest.mark.parametrize(("heading", "cell"), [("Punch", "B1"), ("row", "B"), ("patient_id", "P1")])
def test_a_verdict_that_may_mean_one_core_does_not_reject_the_array(array, heading, cell):
    (array / "review.csv").write_text(f"slide_id,{heading},qc_status\narray,{cell},rejected\n")
    with pytest.raises(UsageError, match=f"one core, by its column '{heading}'"):
        summarize(array)


def test_a_new_verdict_keeps_titles_unnamed_columns_and_the_separator(results):
    title = "Review by Müller;;;\r\n\r\n"
    typed = f"{title};Slide ID;QC status;;QC reason\r\n1;a;accepted;look again;1,5 mm\r\n"
    (results / "review.csv").write_bytes(typed.encode("cp1252"))
    save_verdict(open_results(results / "b"), Verdict("rejected", "=torn"))
    saved = (results / "review.csv").read_bytes().decode("utf-8-sig")
    assert saved == f"{typed};b;rejected;;'=torn\r\n"
    with pytest.raises(UsageError, match="changed meanwhile"):
        save_verdict(open_results(results / "b"), Verdict("accepted", ""), expected=Verdict("", ""))


def test_a_new_verdict_keeps_the_users_other_rows_and_columns(results):
    (results / "review.csv").write_text("slide_id,qc_status,by\na,accepted,JR\nzz,rejected,JR\n")
    save_verdict(open_results(results / "a"), Verdict("rejected", "pale"))
    lines = (results / "review.csv").read_text().splitlines()
    assert lines == ["slide_id,qc_status,qc_reason,by", "a,rejected,pale,JR", "zz,rejected,,JR"]
    assert "names no slide of the study, or no core: zz" in summarize(results).warnings[0]
