"""Saving a reviewer's steps. Each names the result on screen, and so the tissue it is about."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from wsi_pipeline.cohort.study.record import Study, editing, marks_file
from wsi_pipeline.cohort.verdicts import Verdict, core_at, follow_cores, subject
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.regions.review import Feature, parse_features
from wsi_pipeline.store.result import StoredSlide

NO_VERDICT = Verdict("", "")


def save_verdict(
    result: StoredSlide, verdict: Verdict, core: str = "", expected: Verdict | None = None
) -> None:
    """Save a verdict in review.csv.

    Args:
        result: The slide as the reviewer sees it.
        verdict: An empty status takes the verdict back.
        core: One of that result's cores, if the verdict is not on the whole slide.
        expected: If given, the saved verdict must still be this one.
    """
    slide_id = result.folder.name
    with _reviewing(result) as study:
        if core:
            follow_cores(study, slide_id)
            seen = {one.core: (one.x_px, one.y_px) for one, _, _ in result.cores}
            if core not in seen:
                raise UsageError(f"{slide_id} has no core {core!r}. Reload the page.")
            if (choices := study.choices(slide_id)) and choices.cores:
                core = core_at(seen[core], choices.cores.places, seen)
        if expected not in (None, study.sheet.verdicts().get(subject(slide_id, core), NO_VERDICT)):
            raise UsageError(f"The verdict on {slide_id} {core} has changed meanwhile. Look again.")
        study.sheet.set(slide_id, core, verdict)
        study.save_sheet()


def read_marks(result: StoredSlide, kind: str) -> list[Feature]:
    """A slide's GeoJSON features of one of the `layout.MARKS`."""
    return _read(Study(result.folder.parent), marks_file(result.folder.name, kind))


def change_marks(
    result: StoredSlide, kind: str, change: Callable[[list[Feature]], list[Feature]]
) -> None:
    """Replace a slide's marks with what ``change`` makes of them, so that two people's add up."""
    with _reviewing(result) as study:
        features = change(_read(study, name := marks_file(result.folder.name, kind)))
        study.files.write(
            name, json.dumps({"type": "FeatureCollection", "features": features}).encode()
        )


def _read(study: Study, name: str) -> list[Feature]:
    return parse_features(study.files.read(name), study.results / name)


@contextmanager
def _reviewing(result: StoredSlide) -> Iterator[Study]:
    with editing(result.folder.parent) as study:
        choices, origin = study.choices(result.folder.name), result.summary.origin
        if choices and (choices.has_left or (origin and choices.fingerprint != origin.fingerprint)):
            raise UsageError(
                f"{result.folder.name} has been given another id or another scan meanwhile, so "
                "this step is not saved. Reload the page."
            )
        yield study
