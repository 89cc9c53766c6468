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


def test_a_new_verdict_keeps_the_users_other_rows_and_columns(results):
    (results / "review.csv").write_text("slide_id,qc_status,by\na,accepted,JR\nzz,rejected,JR\n")
    save_verdict(open_results(results / "a"), Verdict("rejected", "pale"))
    lines = (results / "review.csv").read_text().splitlines()
    assert lines == ["slide_id,qc_status,qc_reason,by", "a,rejected,pale,JR", "zz,rejected,,JR"]
    assert "names no slide of the study, or no core: zz" in summarize(results).warnings[0]
