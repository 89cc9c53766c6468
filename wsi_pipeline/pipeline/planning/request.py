"""A slide that a run is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place
from wsi_pipeline.nuclei.built_in import SGMS, Earlier
from wsi_pipeline.nuclei.detector import features_of
from wsi_pipeline.pipeline.planning.digests import Stamps, stamp_stages
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.regions.tma.array_map import ArrayMap
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store import layout
from wsi_pipeline.store.cores import read_array_map
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import Stage
from wsi_pipeline.store.summary import Origin, RunStatus, Summary, read_summary

if TYPE_CHECKING:
    from wsi_pipeline.classification.classifier import Classifier
    from wsi_pipeline.nuclei.detector import Detector
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.slide.file_state import FileState
    from wsi_pipeline.slide.info import SlideInfo


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a task that fails.
class Request:
    """One slide of a run."""

    slide_id: str
    path: Place
    folder: Folder
    settings: Settings
    detector: Detector
    classifier: Classifier | None = None
    mpp: float | None = None
    regions: Place | None = None
    metadata: dict[str, str] | None = None
    """None without a manifest: a run of the bare file keeps the columns that one gave."""
    problem: str | None = None
    """Why the slide must fail, if that is known before it is opened."""
    tma: ArrayMap | None = None

    @cached_property
    def array_map(self) -> ArrayMap | None:
        """The map that was given, or else the cores among regions from QuPath."""
        if self.tma is not None or self.regions is None:
            return self.tma
        from wsi_pipeline.regions.annotations import may_hold_cores
        from wsi_pipeline.regions.tma.qupath import read_qupath_cores

        cores = read_qupath_cores(self.regions) if may_hold_cores(self.regions) else []
        return ArrayMap(positions=tuple(cores)) if cores else None

    @property
    def kept_detector(self) -> Detector:
        """The detector of the slide's stored nuclei if it has any, else the one asked for."""
        stored = read_summary(self.folder)
        if stored is None or stored.run_status == "failed":
            return self.detector
        return Earlier.of(stored.detector)

    @cached_property
    def stamps(self) -> Stamps:
        """Those of a run from the start."""
        return self.stamps_after({})

    def stamps_after(self, kept: Stamps) -> Stamps:
        return stamp_stages(self.settings, features_of(self.detector), self.classifier_digest, kept)

    @cached_property
    def classifier_digest(self) -> str | None:
        return None if self.classifier is None else self.classifier.digest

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
                exclusions_digest=self._exclusions_digest(),
                tma_digest=self._tma_digest,
            )
        except OSError as error:
            raise SlideError(f"{error.filename}: {error.strerror}. Check the path.") from error

    def summary(self, run_status: RunStatus, stamps: Stamps | None = None) -> Summary:
        """What a summary says of the request itself."""
        stamps = stamps or self.stamps
        # With sgms's settings left out, the stored ones select the same detector again.
        unused = "network" if self.detector.name == SGMS else "detection"
        return Summary(
            slide_id=self.slide_id,
            run_status=run_status,
            metadata=self.metadata or {},
            settings=self.settings.model_dump(mode="json", exclude={unused}),
            classifier=self.classifier_digest,
            stages=stamps,
            settings_digest=stamps[Stage.SCORE].digest,
        )

    def file_now(self, stored: Summary) -> FileState | None:
        return stored.file and stored.file.now(self.path)

    def with_metadata(self, stored: Summary) -> Summary:
        if self.metadata is None:
            return stored
        return stored.model_copy(update={"metadata": self.metadata})

    def may_be_of(self, stored: Summary) -> bool:
        """Whether a result is of this slide. If the file is gone, the patient must be the same."""
        if self.tma and stored.origin and stored.origin.tma_digest not in (None, self._tma_digest):
            return False  # Its cores may be given to the wrong patients.
        try:
            return stored.origin is not None and fingerprint(self.path) == stored.origin.fingerprint
        except SlideError:
            patients = (
                one.metadata.get("patient_id") for one in (stored, self.with_metadata(stored))
            )
            return len(set(filter(None, patients))) < 2

    def read_regions(self, slide: SlideInfo) -> Regions | None:
        """The drawn regions, less what the review excludes."""
        drawn = self._read_drawn(slide)
        if self.origin.exclusions_digest is None:
            return drawn
        from wsi_pipeline.regions.review import without_exclusions

        corner = slide.geojson_corner(self.settings.slide.geojson_origin)
        return without_exclusions(drawn, self._exclusions, slide, corner)

    @property
    def _tma_digest(self) -> str | None:
        return self.array_map.digest if self.array_map else None

    @property
    def _exclusions(self) -> Folder:
        return self.folder.parent / layout.EXCLUSIONS / f"{self.slide_id}.geojson"

    def _exclusions_digest(self) -> str | None:
        if not self._exclusions.exists():
            return None
        from wsi_pipeline.regions.review import read_features

        outlines = [one["geometry"] for one in read_features(self._exclusions)]
        return digest_of(outlines) if outlines else None

    def _read_drawn(self, slide: SlideInfo) -> Regions | None:
        if self.regions is None:
            return None
        from wsi_pipeline.regions.files import read_regions

        return read_regions(self.regions, slide, self.settings.slide)


class StoredRequest(Request):
    """A finished slide, to be scored again as it was analysed. Its file is not needed."""

    @classmethod
    def of(cls, result: StoredSlide) -> StoredRequest:
        summary = result.summary
        detector = Earlier.of(summary.detector)
        settings = load_settings(overrides=summary.settings)
        name, tma = result.folder.name, read_array_map(result.folder)
        return cls(name, Path(summary.slide_id), result.folder, settings, detector, tma=tma)

    @cached_property
    def origin(self) -> Origin:
        origin = StoredSlide(self.folder).summary.origin
        assert origin is not None
        return origin.model_copy(update={"exclusions_digest": self._exclusions_digest()})

    def file_now(self, stored: Summary) -> FileState | None:
        return stored.file

    def may_be_of(self, stored: Summary) -> bool:
        return True

    def _read_drawn(self, slide: SlideInfo) -> Regions | None:
        regions = StoredSlide(self.folder).regions
        return regions and regions.drawn
