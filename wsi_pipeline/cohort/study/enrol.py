"""Entering the slides of a run in the record. Decisions belong to a scan, whatever its id."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from wsi_pipeline.cohort.study.choices import OF_THE_SCAN, UNKNOWN_SCAN, Choices
from wsi_pipeline.cohort.study.named import Named
from wsi_pipeline.cohort.study.record import Study, is_set_aside, marks_file, set_aside_name
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import read_each
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import read_finished

_WORDS = {"metadata": "manifest's columns", "mpp": "pixel size", "tma": "map"}


def identify(study: Study, slide: Named, *, is_first_run: bool) -> Named:
    """The slide with its fingerprint. One that cannot be read must fail.

    A file that is gone counts as the scan that its id stood for, unless its patient has changed.
    """
    entry = slide.entry
    if is_first_run and not isinstance(entry.path, Path):
        return slide  # There is nothing to compare it with, and it may have to be fetched whole.
    try:
        return slide._replace(fingerprint=fingerprint(entry.path))
    except SlideError as error:
        slide = slide._replace(problem=slide.problem or str(error), fingerprint=UNKNOWN_SCAN)
    choices, stored = study.choices(entry.slide_id), read_finished(study.results / entry.slide_id)
    known = [(stored.inputs["fingerprint"], stored.metadata)] if stored else []
    known += [(choices.fingerprint, choices.metadata)] if choices else []
    for scan, metadata in reversed(known):
        patients = {one.get("patient_id") or None for one in (metadata, entry.metadata)} - {None}
        if scan not in (None, UNKNOWN_SCAN) and len(patients) < 2:
            return slide._replace(fingerprint=scan)
    return slide


def enrol(study: Study, slides: Sequence[Named]) -> list[str]:
    """Give each slide's id the decisions about its scan, and then what the run names.

    The manifests must be in the record already. Returns what the user should be told.
    """
    named = {one.entry.slide_id: one for one in slides}
    before = dict(zip(named, read_each(study.results, study.choices, named), strict=True))
    live = {name: one for name, one in before.items() if one and not one.has_left}
    arrivals = [
        one
        for name, one in named.items()
        if one.fingerprint and (name not in live or live[name].fingerprint != one.fingerprint)
    ]
    replaced = {
        name: set_aside_name(name, scan)
        for name in (one.entry.slide_id for one in arrivals)
        if name in live and (scan := live[name].fingerprint) and scan != UNKNOWN_SCAN
    }
    for name, aside in replaced.items():
        study.set_choices(aside, live[name])
        study.set_choices(name, live[name].for_another_scan())
    asides = {name: [aside] for name, aside in replaced.items()}
    reviewed = set(_pass_on_reviews(study, asides, replaced))

    heirs, leaving = _find_heirs(study, arrivals, named, set(replaced.values()))
    inherited = {heir: study.choices(source) for source, ids in heirs.items() for heir in ids}
    for source in leaving:
        study.set_choices(source, None if is_set_aside(source) else Choices(has_left=True))
    notes = [
        f"{heir} is the scan that was {source}, and takes over its review."
        for source in _pass_on_reviews(study, heirs, leaving)
        for heir in heirs[source]
    ]

    fresh = Choices(detector=study.common.detector, settings=study.common.scoring)
    for name, slide in named.items():
        own = live[name].for_another_scan() if name in replaced else live.get(name)
        old = inherited.get(name) or own or fresh
        known = {"fingerprint": slide.fingerprint or old.fingerprint}
        new = old.changed(slide.change).model_copy(update=known)
        if not (new.tma or new.drawn_cores):  # A mixed cohort's turn is not meant for it.
            reading = {
                key: getattr(new, key) and getattr(old, key) for key in ("orientation", "anchors")
            }
            new = new.model_copy(update=reading)
        study.set_choices(name, new)
        notes += _remarks(study, name, old, new, slide.change.values)
        if name in replaced and replaced[name] not in leaving:
            notes += _losses(name, live[name], new, was_reviewed=name in reviewed)
    return notes


def _find_heirs(
    study: Study, arrivals: Sequence[Named], named: Collection[str], just_replaced: set[str]
) -> tuple[dict[str, list[str]], set[str]]:
    """Find the ids at which each entry's scan has arrived, and the entries that scans have left."""
    heirs, leaving = defaultdict[str, list[str]](list), set[str]()
    if not arrivals:
        return heirs, leaving
    by_scan, names = defaultdict[str | None, dict[str, Choices]](dict), study.names()
    for name, one in zip(names, read_each(study.results, study.choices, names), strict=True):
        if one and one.fingerprint != UNKNOWN_SCAN:
            by_scan[one.fingerprint][name] = one
    listed, given_up = study.listed, study.dropped | just_replaced

    for slide in arrivals:
        slide_id, change, ranks = slide.entry.slide_id, slide.change, {}
        own_aside = set_aside_name(slide_id, slide.fingerprint or "")
        patient = slide.entry.metadata.get("patient_id")
        for name, one in by_scan[slide.fingerprint].items():
            # One scan can have several ids, each for the regions of another patient.
            kept = None if "regions" in change.blank else one.regions
            is_alike = _digest(change.values.get("regions", kept)) == _digest(one.regions)
            is_free, is_aside = name in given_up, is_set_aside(name)
            if is_alike or is_free or is_aside:
                is_patients = one.metadata.get("patient_id") == patient
                ranks[name] = name == own_aside, is_alike, is_free, is_patients, is_aside
        if ranks:
            heirs[source := max(ranks, key=ranks.__getitem__)].append(slide_id)
            is_outlisted = slide_id in listed and source not in listed and source not in named
            if source in given_up or is_set_aside(source) or is_outlisted:
                leaving.add(source)
    return heirs, leaving


def _digest(copy: str | None) -> str | None:
    return copy and copy.partition(".")[0]


def _pass_on_reviews(
    study: Study, heirs: Mapping[str, Sequence[str]], leaving: Collection[str]
) -> list[str]:
    """Give the verdicts and marks of some ids to others. Returns the ids that had any."""
    if not heirs:
        return []
    files, sheet = study.files, study.sheet
    judged = {key[0] for key in sheet.verdicts()}
    reviewed = {source for source in heirs if source.casefold() in judged}
    sheet.pass_on(heirs, leaving)
    study.save_sheet()
    for source, ids in heirs.items():
        for kind in layout.MARKS:
            if (marks := files.read(marks_file(source, kind))) is not None:
                reviewed.add(source)
                free = [heir for heir in ids if files.read(marks_file(heir, kind)) is None]
                for heir in free:
                    files.write(marks_file(heir, kind), marks)
                if free and source in leaving:
                    files.write(marks_file(source, kind), None)
    return sorted(reviewed)


def _remarks(
    study: Study, name: str, old: Choices, new: Choices, named: Collection[str]
) -> Iterator[str]:
    """What a run keeps or replaces that the user may not expect."""
    if old.orientation and new.tma and new.orientation != old.orientation:
        yield f"{name}: its map no longer has {old.orientation}."
    elif old.orientation and new.tma not in (None, old.tma) and "orientation" not in named:
        yield f"{name}: the new map keeps {old.orientation}. To undo that, add --tma-turn none."
    file = marks_file(name, "tumour")
    if "tumour" in named and new.tumour and b"coordinates" in (study.files.read(file) or b""):
        yield f"{name}: the tumour that was drawn in the viewer overrules --tumour. See {file}."


def _losses(name: str, old: Choices, new: Choices, *, was_reviewed: bool) -> Iterator[str]:
    """What a replaced scan had that its successor lacks."""
    lost = [key for key in OF_THE_SCAN if getattr(old, key) and not getattr(new, key)]
    if words := [_WORDS.get(key, key) for key in lost] + ["review"] * was_reviewed:
        yield (
            f"{name} is another scan now. These are set aside, and return with the old scan: "
            f"its {', '.join(words)}."
        )
