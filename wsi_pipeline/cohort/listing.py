"""The slides that a results folder holds, finished or not."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.cohort.study import Study
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import Summary, read_summary
from wsi_pipeline.store.workspace import finished_summary

Item = TypeVar("Item")
Value = TypeVar("Value")

_REMOTE_READERS = 16


class Listing(NamedTuple):
    """Slides by id, which is the name of their folder, sorted."""

    finished: dict[str, SlideResult]
    unfinished: tuple[str, ...]
    dropped: tuple[str, ...] = ()
    """No longer in the study, since their manifest has ceased to list them."""
    renamed: tuple[str, ...] = ()
    """No longer in it, since a manifest lists the same pixels under another id."""


def read_each(folder: Folder, read: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply ``read`` to each item, many at a time where each waits on an object store."""
    if folder.is_local:
        return list(map(read, items))
    with ThreadPoolExecutor(_REMOTE_READERS) as pool:
        return list(pool.map(read, items))


def require_slides(folder: Folder) -> None:
    """Refuse a folder in which no slide's run has started."""
    places = (folder / name for name in folder.names())
    if not any(layout.PRIVATE in place.names() or read_summary(place) for place in places):
        raise UsageError(f"{folder} holds no results. Give the folder that was given to run's -o.")


def list_slides(folder: Folder, ids: Iterable[str] | None = None) -> Listing:
    """Read the summaries of all slides, or of ``ids``. Other files and folders are passed over."""

    outdated = (folder / layout.FAILURES).names()

    def read(name: str) -> SlideResult | bool:
        """The result; failing that, whether a run has started here."""
        place = folder / name
        if summary := finished_summary(
            folder / layout.FAILURES / name if name in outdated else place
        ):
            return SlideResult(place, summary)
        return layout.PRIVATE in place.names()

    names = sorted(ids) if ids is not None else [n for n in folder.names() if n[0] != "."]
    found = dict(zip(names, read_each(folder, read, names), strict=True))
    finished = {name: result for name, result in found.items() if isinstance(result, SlideResult)}
    study = Study(folder)
    listed, dropped = study.listed, study.dropped
    taken = {pixels_of(one.summary) for name, one in finished.items() if name in listed} - {None}
    renamed = {n for n, one in finished.items() if pixels_of(one.summary) in taken} - listed
    gone = dropped | renamed
    return Listing(
        {name: result for name, result in finished.items() if name not in gone},
        tuple(name for name, result in found.items() if result is True and name not in gone),
        tuple(name for name in names if found[name] and name in dropped and name not in renamed),
        tuple(sorted(renamed)),
    )


def pixels_of(summary: Summary) -> tuple[str | None, ...] | None:
    """Equal for results of the same pixels analysed alike; None if the slide failed."""
    if summary.origin is None or summary.run_status == "failed":
        return None
    within = summary.origin.regions_digest if summary.analysed_within == "regions" else None
    return summary.origin.fingerprint, within, summary.settings_digest
