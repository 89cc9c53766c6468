"""The slides that a results folder holds, finished or not."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.cohort.study.record import Study, is_set_aside
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import Summary, read_summary
from wsi_pipeline.store.workspace import finished_summary


class Listing(NamedTuple):
    """Slides by id, which is the name of their folder, sorted."""

    finished: dict[str, SlideResult]
    unfinished: tuple[str, ...]
    dropped: tuple[str, ...] = ()
    """The slides that have left the study, since their manifest has ceased to list them."""
    renamed: tuple[str, ...] = ()
    """The slides that have left it, since a manifest lists the same pixels under another id."""
    set_aside: tuple[str, ...] = ()
    """The names under which the reviews of replaced scans are kept."""
    misplaced: tuple[str, ...] = ()
    """The former ids under which a review still stands."""
    behind: tuple[str, ...] = ()
    """Finished slides that are known to lack some of the user's decisions."""


def refuse_one_slide(folder: Folder) -> None:
    """Refuse a slide's own folder where a cohort's is wanted."""
    if read_summary(folder) is not None:
        raise UsageError(f"{folder} is one slide's result. Give the folder above it.")


def require_slides(folder: Folder) -> None:
    """Refuse a folder in which no slide's run has started."""
    places = (folder / name for name in folder.names())
    if not any(layout.PRIVATE in place.names() or read_summary(place) for place in places):
        raise UsageError(f"{folder} holds no results. Give the folder that was given to run's -o.")


def list_slides(folder: Folder, ids: Iterable[str] | None = None) -> Listing:
    """Read the summaries of all slides, or of ``ids``. Other files and folders are passed over."""
    study, outdated, left = Study(folder), (folder / layout.FAILURES).names(), set()

    def read(name: str) -> SlideResult | bool:
        """The result of the scan that the id now stands for; else whether a run has started."""
        place, choices = folder / name, study.recorded(name)
        summary = finished_summary(folder / layout.FAILURES / name if name in outdated else place)
        if choices and choices.has_left:
            left.add(name)
        scan = choices and choices.fingerprint
        if summary and not (scan and summary.origin and summary.origin.fingerprint != scan):
            return SlideResult(place, summary)
        return summary is not None or layout.PRIVATE in place.names()

    names = sorted(ids) if ids is not None else [n for n in folder.names() if n[0] != "."]
    found = dict(zip(names, read_each(folder, read, names), strict=True))
    finished = {name: result for name, result in found.items() if isinstance(result, SlideResult)}
    listed, dropped = study.listed, study.dropped
    taken = {pixels_of(one.summary) for name, one in finished.items() if name in listed} - {None}
    renamed = {n for n, one in finished.items() if pixels_of(one.summary) in taken} - listed
    renamed |= left
    gone, reviewed = dropped | renamed, _reviewed(study)
    return Listing(
        {name: result for name, result in finished.items() if name not in gone},
        tuple(name for name, result in found.items() if result is True and name not in gone),
        tuple(name for name in names if found[name] and name in dropped and name not in renamed),
        tuple(sorted(renamed)),
        tuple(sorted(filter(is_set_aside, reviewed))),
        tuple(sorted(reviewed & renamed)),
    )


def _reviewed(study: Study) -> set[str]:
    """The names that have a verdict or marks. A faulty review.csv is named by the tables."""
    files = (name for folder in layout.MARKS.values() for name in study.files.names(folder))
    names = {name.removesuffix(".geojson") for name in files}
    with suppress(UsageError):
        names.update(map(study.sheet.slide_of, study.sheet.rows))
    return names


def pixels_of(summary: Summary) -> tuple[str | None, ...] | None:
    """A key that is equal for results of the same pixels analysed alike; None for a failure."""
    if summary.origin is None or summary.run_status == "failed":
        return None
    within = summary.origin.regions_digest if summary.analysed_within == "regions" else None
    return summary.origin.fingerprint, within, summary.settings_digest
