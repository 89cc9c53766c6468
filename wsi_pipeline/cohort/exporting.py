"""What a cohort's export takes of each slide, and what it says of it."""

from collections.abc import Iterator, Sequence

from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.study.record import Study
from wsi_pipeline.cohort.study.tasks import RecordedTasks
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.exports.rows import Labelled
from wsi_pipeline.exports.selection import Selection
from wsi_pipeline.regions.regions import Regions
from wsi_pipeline.slide.info import SlideInfo


def select_cohort(results: Results, region: str | None) -> Sequence[Labelled]:
    """All nuclei that count for the cohort's tables, or those in regions of one name or class."""
    if not (slides := list(_select(results, region))):
        what = f"a region or class {region!r}" if region else "nuclei"
        raise UsageError(f"{results.folder}: no slide that counts has {what}. See its slides.csv.")
    return slides


def _select(results: Results, region: str | None) -> Iterator[Labelled]:
    record, study = RecordedTasks(results.folder), Study(results.folder)
    for slide_id, result in results.items():
        summary = result.summary
        if summary.run_status != "ok" or slide_id in results.rejected:
            continue
        task, regions = record.read(slide_id, summary, study), None
        if task is None:
            continue
        if task.problem is not None:
            raise UsageError(task.problem)
        old, new = (one.inputs["exclusions_digest"] for one in (summary, task.summary))
        if region is not None or old != new:  # The table may not have the exclusions yet.
            regions = task.placed_on(SlideInfo.model_validate(summary.slide)).regions
        if region is not None:
            drawn = regions.regions if regions else ()
            if not (regions := Regions(one for one in drawn if region in one[:2])):
                continue

        labels = {"slide_id": slide_id, "patient_id": "", **summary.metadata}
        left_out = results.cores_left_out(slide_id)
        cores = {
            core.core: labels | core.metadata | {"patient_id": core.patient_id}
            for core, _, _ in result.cores
            if core.outline and core.core not in left_out
        }
        chosen = list(cores) if result.cores else None
        yield Labelled(Selection(result, None, regions, result.grid.box, chosen), labels, cores)
