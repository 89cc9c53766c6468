"""Which stages a slide still needs, given what its folder holds."""

from functools import cache
from typing import NamedTuple

from pydantic import JsonValue

from wsi_pipeline.classification.grades import DAB_OUTSIDE
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.nuclei.detector import abilities_of
from wsi_pipeline.pipeline.planning.digests import VERSIONS, Stamps
from wsi_pipeline.pipeline.planning.request import Request
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.store import layout
from wsi_pipeline.store.damage import MADE_BY, damaged_parts
from wsi_pipeline.store.stages import Stage, analysis_settings, stage_of
from wsi_pipeline.store.summary import Summary, read_summary


class Plan(NamedTuple):
    """The work on one slide."""

    first: Stage | None
    """It and the stages after it are done. None if the stored result is the answer."""
    stamps: Stamps
    stored: Summary | None = None
    """The result that is built on."""
    reason: str | None = None
    """Why that result will not do as it is."""


class _Change(NamedTuple):
    stage: Stage
    what: str


def plan_slide(request: Request, *, overwrite: bool) -> Plan:
    """Raises UsageError if the stored nuclei would have to give way to others."""
    stored = None if overwrite else read_summary(request.folder)
    if stored is None or stored.run_status == "failed":
        return Plan(Stage.FIT, request.stamps)
    changes = _changes(request, stored)
    for change in changes:
        if change.stage.is_before(Stage.MEASURE):
            raise _in_the_way(request, f"results of {change.what}")
    names = request.folder.names()
    losses = [
        _Change(MADE_BY[part], f"no whole {part}") for part in damaged_parts(request.folder, stored)
    ]
    if request.settings.output.images and layout.IMAGES not in names:
        losses.append(_Change(Stage.DETECT, f"no {layout.IMAGES}"))
    if not changes + losses:
        return Plan(None, stored.stages, stored)

    first, reason = min(changes + losses, key=lambda change: list(Stage).index(change.stage))
    needs_detections = request.classifier is not None or abilities_of(request.detector).types
    if first is Stage.SCORE and needs_detections and layout.DETECTIONS not in names:
        first = Stage.DETECT
    if first is not Stage.SCORE:
        is_searched = _was_searched(request)
        if is_searched is False:
            raise _in_the_way(request, "results of other regions, which the new ones reach beyond")
        if first is Stage.MEASURE and (is_searched is None or layout.IMAGES not in names):
            first = Stage.DETECT
    # Detecting again is harmless only if it finds the same nuclei.
    is_old = any(stored.stages[one].version != VERSIONS[one] for one in (Stage.FIT, Stage.DETECT))
    if first.is_before(Stage.MEASURE) and is_old:
        raise _in_the_way(request, f"results of an earlier version, with {reason}")
    is_mending = first is Stage.SCORE and not changes
    kept = {one: stored.stages[one] for one in Stage if one.is_before(first) or is_mending}
    return Plan(first, request.stamps_after(kept), stored, reason)


@cache
def _default_settings() -> dict[str, JsonValue]:
    """What a result counts as having had, of settings that it does not list."""
    return analysis_settings(Settings().model_dump(mode="json"))


def _in_the_way(request: Request, what: str) -> UsageError:
    return UsageError(
        f"{request.folder} holds {what}. "
        "Add --overwrite to replace them, or choose another results folder."
    )


def _changes(request: Request, stored: Summary) -> list[_Change]:
    old, new = stored.origin, request.origin
    if old is None or old.fingerprint != new.fingerprint:
        return [_Change(Stage.FIT, "another slide with the same id")]
    file = request.file_now(stored)
    if file and stored.file and stored.file.may_be_changed_in(file):
        return [_Change(Stage.FIT, "the slide as it was before its file changed")]
    changes = []
    if (name := stored.detector.get("name", request.detector.name)) != request.detector.name:
        changes.append(_Change(Stage.FIT, f"another detector ({name})"))
    before = _default_settings() | analysis_settings(stored.settings)
    for key, value in analysis_settings(request.settings.model_dump(mode="json")).items():
        if before[key] != value:
            what = f"other settings ({key} was {before[key]!r}, and is now {value!r})"
            changes.append(_Change(stage_of(key), what))
    if (old.mpp, old.mpp_forced) != (new.mpp, new.mpp_forced):
        from wsi_pipeline.slide.slide import open_slide

        with open_slide(request.path, mpp=request.mpp, settings=request.settings.slide) as slide:
            if list(slide.pixel_um or ()) != (pixel_um := stored.slide["pixel_um"]):
                changes.append(_Change(Stage.FIT, f"another pixel size ({pixel_um[1]:g} µm)"))
    if stored.classifier != request.classifier_digest:
        changes.append(_Change(Stage.SCORE, "other cell types"))
    if DAB_OUTSIDE in stored.warnings and "compartment" in request.settings.score.model_fields_set:
        changes.append(_Change(Stage.SCORE, "no compartment named"))
    if old.regions_digest != new.regions_digest:
        changes.append(_Change(Stage.MEASURE, "other regions"))
    if old.exclusions_digest != new.exclusions_digest:
        changes.append(_Change(Stage.MEASURE, "other exclusions"))
    if old.tma_digest != new.tma_digest:
        stage = Stage.MEASURE if stored.analysed_within == "regions" else Stage.SCORE
        changes.append(_Change(stage, "another map of its cores"))
    return changes


def _was_searched(request: Request) -> bool | None:
    """Whether the stored detections cover all that the request would search; None without any."""
    from wsi_pipeline.pipeline.search import Search, read_search
    from wsi_pipeline.pipeline.slide_model import read_model

    model, done = read_model(request.folder), read_search(request.folder)
    if model is None or done is None:
        return None
    return done.covers(
        Search.of(model, request.read_regions(model.slide), request.settings, request.array_map),
        model,
    )
