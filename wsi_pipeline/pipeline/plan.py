"""Which stages a slide still needs, given what its folder holds. Nothing else decides that."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place
from wsi_pipeline.nuclei.built_in import Earlier
from wsi_pipeline.nuclei.detector import features_of
from wsi_pipeline.pipeline.settings import Settings, default_settings
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store import layout
from wsi_pipeline.store.damage import damaged_parts
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import (
    ASSIGN,
    DETECT,
    FIT,
    MADE_BY,
    MEASURE,
    SCORE,
    STAGES,
    Stage,
    StageStamp,
    analysis_settings,
    stage_of,
)
from wsi_pipeline.store.summary import Summary

_OVERWRITE = "Add --overwrite to replace them, or choose another results folder."


class Plan(NamedTuple):
    """The work on one slide."""

    first: Stage | None
    """The first stage that is to be done, or None if the stored result is the answer."""
    stored: Summary | None = None
    """The result that is built on."""
    reason: str | None = None
    """Why that result will not do as it is."""
    obstacle: str | None = None
    """Why the work may not be done as things stand, with the next step."""


class _Change(NamedTuple):
    stage: Stage
    what: str


def plan_slide(task: Task, folder: Folder, stored: Summary | None, *, mend: bool = True) -> Plan:
    """Find the first stage whose settings or inputs differ, or whose output is lost.

    Args:
        task: What is wanted of the slide.
        folder: The slide's folder.
        stored: The result in it, unless there is none or it is to be replaced.
        mend: Look for lost parts even if nothing has changed, which lists every file.
    """
    if stored is None:
        return Plan(FIT, obstacle=_why_not_detect(task, folder, "no result"))
    changes = sorted(_changes(task, stored), key=_order)
    if changes and changes[0].stage.is_before(MEASURE):
        obstacle = f"{folder} holds results of {changes[0].what}. {_OVERWRITE}"
        return Plan(FIT, stored, obstacle=obstacle)
    names = folder.names()
    if changes or mend:
        changes += [
            _Change(MADE_BY[one], f"no whole {one}") for one in damaged_parts(folder, stored)
        ]
    if mend and task.settings.output.images and layout.IMAGES not in names:
        changes.append(_Change(DETECT, f"no {layout.IMAGES}"))
    if mend and task.tma is not None and ASSIGN.name not in stored.stages:
        changes.append(_Change(ASSIGN, "cores that an earlier version placed"))
    if not changes:
        return Plan(None, stored)

    first, reason = min(changes, key=_order)
    # A stage that the result's version did not have is made up for.
    first = next(one for one in STAGES if one is first or one.name not in stored.stages)
    if MEASURE.is_before(first) and _lacks_rows(task, folder, stored):
        first = MEASURE
    if first is SCORE and task.cell_types and layout.DETECTIONS not in names:
        first = DETECT
    if first.is_before(SCORE):
        is_searched = _was_searched(task, folder)
        if is_searched is False:
            beyond = "other regions, which the new ones reach beyond"
            return Plan(first, stored, obstacle=f"{folder} holds results of {beyond}. {_OVERWRITE}")
        if first is MEASURE and (is_searched is None or layout.IMAGES not in names):
            first = DETECT
    if not first.is_before(MEASURE):
        return Plan(first, stored, reason)
    # Detecting again is harmless only if it finds the same nuclei.
    if any(stored.stages[one.name].version != one.version for one in (FIT, DETECT)):
        obstacle = f"{folder} holds results of an earlier version, with {reason}. {_OVERWRITE}"
        return Plan(first, stored, reason, obstacle)
    return Plan(first, stored, reason, _why_not_detect(task, folder, f"results with {reason}"))


def stamp_stages(
    settings: Settings,
    features: str,
    classifier: str | None = None,
    kept: Mapping[str, StageStamp] | None = None,
) -> dict[str, StageStamp]:
    """Each stage's stamp by its name. The last one's digest is equal for slides analysed alike.

    Args:
        settings: The slide's settings.
        features: The name of its detector's features.
        classifier: The digest of its classifier, if it has one.
        kept: The stamps of the stages that are not done again.
    """
    values, stamps, before = analysis_settings(settings.model_dump(mode="json")), {}, features
    for stage in STAGES:
        own = {key: value for key, value in values.items() if stage_of(key) is stage}
        # A stage in its first form sets no result apart from those that were made before it.
        is_plain = stage.version == 1 and own.items() <= default_settings().items()
        own |= {"classifier": classifier} if stage is SCORE else {}
        digest = before if is_plain else digest_of(before, stage.version, own)
        fresh = StageStamp(version=stage.version, digest=digest)
        stamps[stage.name] = (kept or {}).get(stage.name, fresh)
        before = stamps[stage.name].digest
    return stamps


def planned_summary(task: Task, plan: Plan) -> Summary:
    """The summary that the stages start from: what the task says, over what the plan keeps."""
    assert task.detector is not None and plan.first is not None
    summary, stored = task.summary, plan.stored
    kept = {one.name for one in STAGES if one.is_before(plan.first)}
    stamps = {name: one for name, one in (stored.stages if stored else {}).items() if name in kept}
    stamps = stamp_stages(task.settings, features_of(task.detector), summary.classifier, stamps)
    own: dict[str, object] = {"stages": stamps, "settings_digest": stamps[STAGES[-1].name].digest}
    if stored is None:
        return summary.model_copy(update=own)
    assert summary.origin is not None and stored.origin is not None
    fitted_at = stored.origin.model_dump(include={"mpp", "mpp_forced"})
    own |= {"origin": summary.origin.model_copy(update=fitted_at), "sizes": stored.sizes}
    names = "format_version", "version", "slide_id", "metadata", "settings", "classifier"
    return stored.model_copy(update={name: getattr(summary, name) for name in names} | own)


def _order(change: _Change) -> int:
    return STAGES.index(change.stage)


def _changes(task: Task, stored: Summary) -> Iterator[_Change]:
    old, new = stored.inputs, task.summary.inputs
    for stage in STAGES:
        yield from (
            _Change(stage, what) for key, what in stage.inputs.items() if old[key] != new[key]
        )
    if old["fingerprint"] != new["fingerprint"]:
        return
    assert task.detector is not None
    if (name := stored.detector.get("name", task.detector.name)) != task.detector.name:
        yield _Change(FIT, f"another detector ({name})")
    before = default_settings() | analysis_settings(stored.settings)
    for key, value in analysis_settings(task.summary.settings).items():
        if before[key] != value:
            what = f"other settings ({key} was {before[key]!r}, and is now {value!r})"
            yield _Change(stage_of(key), what)
    if not isinstance(task.source, Place):
        return
    if stored.file and stored.file.may_be_changed_in(stored.file.now(task.source)):
        yield _Change(FIT, "the slide as it was before its file changed")
    elif any(old[key] != new[key] for key in ("mpp", "mpp_forced")):
        from wsi_pipeline.slide.slide import open_slide

        with open_slide(task.source, mpp=task.mpp, settings=task.settings.slide) as slide:
            if list(slide.pixel_um or ()) != (pixel_um := stored.slide["pixel_um"]):
                yield _Change(FIT, f"another pixel size ({pixel_um[1]:g} µm)")


def _why_not_detect(task: Task, folder: Folder, what: str) -> str | None:
    if task.source is None:
        return f"{folder} holds {what}, and its slide is needed. Give that to `run`."
    if isinstance(task.detector, Earlier):
        return f"{folder} needs the detector {task.detector.name}. Give it, or name another."
    return None


def _lacks_rows(task: Task, folder: Folder, stored: Summary) -> bool:
    """Whether an exclusion is taken back whose rows are gone, since format 2 did not keep them."""
    was, now = (one.inputs["exclusions_digest"] for one in (stored, task.summary))
    if was in (None, now) or (folder / layout.UNREVIEWED).exists():
        return False
    import shapely

    old = StoredSlide(folder, stored).regions
    new = task.placed_on(SlideInfo.model_validate(stored.slide)).regions
    if old is None or new is None:
        return old is not None
    kept, wanted = (
        shapely.union_all([one.geometry for one in each.regions]) for each in (old, new)
    )
    return wanted.difference(kept).area > 1


def _was_searched(task: Task, folder: Folder) -> bool | None:
    """Whether the stored detections cover all that the task would search; None without any."""
    from wsi_pipeline.pipeline.search import Search, read_search
    from wsi_pipeline.pipeline.slide_model import read_model

    model, done = read_model(folder), read_search(folder)
    if model is None or done is None:
        return None
    regions = task.placed_on(model.slide).regions
    return done.covers(Search.of(model, regions, task.settings, task.tma), model)
