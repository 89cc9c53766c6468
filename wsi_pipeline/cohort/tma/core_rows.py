"""The rows of cores.csv. A core stands for its slide among its patient's slides."""

from collections.abc import Iterator

from wsi_pipeline.cohort.slide_rows import Member, slide_row
from wsi_pipeline.cohort.verdicts import REJECTED, Subject, Verdict, subject
from wsi_pipeline.store.cores import CoreResult


def core_members(
    slide: Member, cores: list[CoreResult], verdicts: dict[Subject, Verdict]
) -> Iterator[Member]:
    """Yield a slide's cores, and take their verdicts out of ``verdicts``.

    A rejected slide's cores are all rejected.
    """
    slide_id = slide.row["slide_id"]
    for core, summary, statistics in cores:
        metadata = summary.metadata | core.metadata | {"patient_id": core.patient_id}
        reason = None if summary.run_status == "ok" else "The core has no tissue to analyse."
        summary = summary.model_copy(update={"metadata": metadata, "reason": reason})
        row = slide_row(slide_id, summary, statistics) | {
            "core": core.core,
            "core_status": core.status,
            "core_x_px": core.x_px,
            "core_y_px": core.y_px,
        }
        if verdict := verdicts.pop(subject(slide_id, core.core), None):
            row |= verdict._asdict()
        if slide.is_rejected:
            row |= {"qc_status": REJECTED, "qc_reason": slide.row["qc_reason"]}
        yield Member(summary, statistics, row)
