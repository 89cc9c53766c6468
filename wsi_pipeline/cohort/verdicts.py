"""A reviewer's verdicts on slides and cores. A core's verdict stays on its tissue."""

import math
import re

from wsi_pipeline.cohort.study.earlier import places_of
from wsi_pipeline.cohort.study.record import Study, is_set_aside
from wsi_pipeline.cohort.study.review_sheet import ACCEPTED, REJECTED, Subject, Verdict, subject
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.regions.tma.array_map import core_key
from wsi_pipeline.store.summary import read_finished

__all__ = ["ACCEPTED", "REJECTED", "Subject", "Verdict", "read_verdicts", "subject"]

Places = dict[str, tuple[float, float]]
_PLACE = re.compile(r"@(\d+),(\d+)")
"""The name of tissue that has a verdict, while the map gives it no name."""


def read_verdicts(results: Folder) -> dict[Subject, Verdict]:
    """The verdicts of review.csv, with each core named as its slide's result names it."""
    study = Study(results)
    sheet = study.sheet
    arrays = {study.id_of(sheet.slide_of(cells)) for cells in sheet.rows if sheet.core_of(cells)}
    for slide_id in filter(None, arrays):  # A run may have been killed before it could do this.
        choices, stored = study.choices(slide_id), read_finished(results / slide_id)
        named_by = choices and choices.cores and choices.cores.tma_digest
        if stored and named_by != stored.inputs["tma_digest"]:
            follow_cores(study, slide_id)
    return {key: one for key, one in sheet.verdicts().items() if not is_set_aside(key[0])}


def follow_cores(study: Study, slide_id: str) -> list[str]:
    """Rename the cores in a slide's verdicts as its result now names them. Says which changed."""
    choices, stored = study.choices(slide_id), read_finished(study.results / slide_id)
    if not choices or not stored or choices.fingerprint != stored.inputs["fingerprint"]:
        return []
    if (now := places_of(study.results / slide_id, stored)) in (None, choices.cores):
        return []
    assert now is not None
    before, sheet, notes = choices.cores.places if choices.cores else {}, study.sheet, []
    known = {core_key(name): place for name, place in before.items()}
    for cells in sheet.rows:
        if sheet.slide_of(cells).casefold() != slide_id.casefold():
            continue
        typed = _PLACE.fullmatch(old := sheet.core_of(cells))
        if place := (float(typed[1]), float(typed[2])) if typed else known.get(core_key(old)):
            new = core_at(place, now.places, before)
            if core_key(new) != core_key(old):
                sheet.rename_core(cells, new)
                notes.append(
                    f"{slide_id}: the verdict on core {old} stays on its tissue, now {new}."
                )
    study.set_choices(slide_id, choices.model_copy(update={"cores": now}))
    study.save_sheet()
    return notes


def core_at(place: tuple[float, float], cores: Places, others: Places) -> str:
    """The name of the core at a place, or else the place as a name.

    The core must be less than half as far away as the second nearest, among ``cores`` and among the
    ``others`` that the place was taken from.
    """
    (distance, name), *rest = sorted((math.dist(place, at), name) for name, at in cores.items())
    rivals = [one for one, _ in rest[:1]] + sorted(math.dist(place, at) for at in others.values())[
        1:2
    ]
    return (
        name if 2 * distance < min(rivals, default=math.inf) else f"@{place[0]:.0f},{place[1]:.0f}"
    )
