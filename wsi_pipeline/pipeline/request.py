"""A slide that a run is asked for, and whether its folder already holds the answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline.settings import Settings, analysis_settings
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import Origin, Summary, read_summary

if TYPE_CHECKING:
    from wsi_pipeline.nuclei.detector import Detector


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a task that fails.
class Request:
    """One slide of a run."""

    slide_id: str
    path: Path
    folder: Folder
    settings: Settings
    mpp: float | None = None
    regions: Path | None = None
    detector: Detector | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    """Why the slide must fail, if that is known before it is opened."""

    @cached_property
    def settings_digest(self) -> str:
        return self.settings.digest(None if self.detector is None else self.detector.name)

    @cached_property
    def origin(self) -> Origin:
        if self.problem is not None:
            raise SlideError(self.problem)
        try:
            regions = (
                None if self.regions is None else sha256(self.regions.read_bytes()).hexdigest()
            )
            return Origin(
                fingerprint=fingerprint(self.path),
                mpp=self.mpp,
                mpp_forced=self.mpp is not None and self.settings.slide.force_mpp,
                regions_digest=regions,
            )
        except OSError as error:
            raise SlideError(f"{error.filename}: {error.strerror}. Check the path.") from error

    def summary(self, **outcome: Any) -> Summary:
        """A summary of this request, with the given outcome."""
        return Summary(
            slide_id=self.slide_id,
            metadata=self.metadata,
            settings=self.settings.model_dump(mode="json"),
            settings_digest=self.settings_digest,
            **outcome,
        )


def reusable_summary(request: Request) -> Summary | None:
    """The stored result, if it is what the request would compute; None if there is work to do.

    Raises UsageError if a different result is in the way.
    """
    stored = read_summary(request.folder)
    if stored is None or stored.run_status == "failed":
        return None
    if difference := _difference(request, stored):
        raise UsageError(
            f"{request.folder} holds results of {difference}. "
            "Add --overwrite to replace them, or choose another results folder."
        )
    needed = [layout.TABLE, layout.MASK, layout.REPORT]
    needed += [layout.IMAGES] * request.settings.output.images
    return stored if set(needed) <= set(request.folder.names()) else None


def _difference(request: Request, stored: Summary) -> str | None:
    old, new = stored.origin, request.origin
    if old is None or old.fingerprint != new.fingerprint:
        return "another slide with the same id"
    if old.regions_digest != new.regions_digest:
        return "other regions"
    if stored.settings_digest != request.settings_digest:
        before = analysis_settings(stored.settings)
        for key, value in analysis_settings(request.settings.model_dump(mode="json")).items():
            if before.get(key, value) != value:
                return f"other settings ({key} was {before[key]!r}, and is now {value!r})"
        return "another detector or another version of the algorithm"
    if old != new:
        from wsi_pipeline.slide.slide import open_slide

        with open_slide(request.path, mpp=request.mpp, settings=request.settings.slide) as slide:
            if list(slide.pixel_um or ()) != stored.slide["pixel_um"]:
                return f"another pixel size ({stored.slide['pixel_um'][1]:g} µm)"
    return None
