"""One slide to analyse, with or without its file, and everything that its result depends on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from wsi_pipeline.classification.cell_types import neighbour_groups
from wsi_pipeline.classification.grades import Scoring, list_scorings
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.measure.columns import Column, Needs, list_columns
from wsi_pipeline.nuclei.built_in import SGMS
from wsi_pipeline.nuclei.detector import abilities_of
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.store.stages import release
from wsi_pipeline.store.summary import Origin, Summary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from wsi_pipeline.nuclei.detector import Detector
    from wsi_pipeline.pipeline.classifiers import AnyClassifier
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.regions.tma.array_map import ArrayMap
    from wsi_pipeline.regions.tumour import DrawnTumour
    from wsi_pipeline.slide.info import SlideInfo
    from wsi_pipeline.slide.settings import SlideSettings
    from wsi_pipeline.slide.view import View

Drawn = TypeVar("Drawn")

AS_READ = ".read"
"""The suffix of a file of regions that an earlier format kept only as it had read them."""


class Drawing(NamedTuple):
    """A file of outlines. It can be read only once the slide's size and bounds are known."""

    digest: str
    file: Place
    name: str
    """What messages call it, since the file may be the study's copy of the user's."""

    def read(
        self,
        reader: Callable[[Place, SlideInfo, SlideSettings], Drawn],
        slide: SlideInfo,
        settings: SlideSettings,
    ) -> Drawn:
        try:
            return reader(self.file, slide, settings)
        except SlideError as error:
            raise SlideError(str(error).replace(str(self.file), self.name)) from error


@dataclass(frozen=True, eq=False, repr=False)  # Dask logs the arguments of work that fails.
class Task:
    """One slide's task. Each process opens the slide itself, if it needs its ``view``."""

    source: Place | NDArray[np.uint8] | None
    """The slide; None if its file is not at hand. The stages after ``detect`` do without it."""
    settings: Settings
    mpp: float | None = None
    detector: Detector | None = None
    """The detector; None if no nuclei are wanted."""
    classifier: AnyClassifier | None = None
    tma: ArrayMap | None = None
    drawn_regions: Drawing | None = None
    drawn_tumour: Drawing | None = None
    exclusions: tuple[dict[str, Any], ...] = ()
    """The GeoJSON geometries that a reviewer has excluded."""
    regions: Regions | None = None
    """The drawn regions less the exclusions, once `placed_on` has read them."""
    tumour: DrawnTumour | None = None
    """The drawn tumour, once `placed_on` has read it."""
    is_compartment_named: bool = False
    slide_id: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    """The fingerprint, if any, that the file must still have when a worker opens it."""
    problem: str | None = None
    """Why the slide must fail, if that is known before it is opened."""
    need_mpp: bool = True
    release: str = field(default_factory=release)

    def placed_on(self, slide: SlideInfo) -> Task:
        """The task with its drawings read, in the pixels of this slide."""
        regions, settings = None, self.settings.slide
        if self.drawn_regions is not None:
            regions = self.drawn_regions.read(_read_regions, slide, settings)
        if self.exclusions:
            from wsi_pipeline.regions.review import without_exclusions

            corner = slide.geojson_corner(settings.geojson_origin)
            regions = without_exclusions(regions, self.exclusions, slide, corner)
        if self.drawn_tumour is None:
            return replace(self, regions=regions)
        from wsi_pipeline.regions.tumour import read_tumour

        tumour = self.drawn_tumour.read(read_tumour, slide, settings)
        return replace(self, regions=regions, tumour=tumour)

    @cached_property
    def summary(self) -> Summary:
        """What a summary says of the task itself. Two tasks with the same one give one result."""
        # With sgms's settings left out, the stored ones select the same detector again.
        unused = "network" if self.detector and self.detector.name == SGMS else "detection"
        origin = Origin(
            fingerprint=self.fingerprint or "",
            mpp=self.mpp,
            mpp_forced=self.mpp is not None and self.settings.slide.force_mpp,
            regions_digest=self.drawn_regions.digest if self.drawn_regions else None,
            exclusions_digest=digest_of(self.exclusions) if self.exclusions else None,
            tma_digest=self.tma.digest if self.tma else None,
            tumour_digest=self.drawn_tumour.digest if self.drawn_tumour else None,
            is_compartment_named=self.is_compartment_named and bool(self.scorings),
        )
        return Summary(
            slide_id=self.slide_id,
            run_status="ok",
            metadata=self.metadata,
            origin=origin,
            settings=self.settings.model_dump(mode="json", exclude={unused}),
            classifier=self.classifier.digest if self.classifier else None,
        )

    @cached_property
    def stain_names(self) -> tuple[str, ...]:
        return tuple(stain.name for stain in self.settings.stain.priors)

    @cached_property
    def scorings(self) -> list[Scoring]:
        """How each chromogen is scored, but for the thresholds that the slide's fit will set."""
        return list_scorings(self.settings.stain.chromogens, self.settings.model_dump())

    @property
    def cell_types(self) -> tuple[str, ...]:
        """The classifier's types, or else the detector's own, which hold on H&E alone."""
        if self.classifier is not None:
            return self.classifier.names
        is_h_e = self.stain_names == ("hematoxylin", "eosin")
        return abilities_of(self.detector).types if is_h_e else ()

    @cached_property
    def columns(self) -> list[Column]:
        """The columns of the slide's table."""
        has = {
            Needs.NETWORK: abilities_of(self.detector).probability,
            Needs.REGIONS: self.regions is not None,
            Needs.CORES: self.tma is not None,
            Needs.CHROMOGEN: bool(self.scorings),
            Needs.BODIES: any(scoring.has_bodies for scoring in self.scorings),
            Needs.TYPES: bool(self.cell_types),
        }
        markers = {scoring.marker: scoring.has_bodies for scoring in self.scorings}
        needs, neighbours = [need for need in has if has[need]], neighbour_groups(self.cell_types)
        return list_columns(self.stain_names, needs, markers, list(neighbours))

    @cached_property
    def view(self) -> View:
        from wsi_pipeline.slide.slide import Slide, open_slide
        from wsi_pipeline.slide.view import NOMINAL_MPP, View, analysis_grid

        if self.release != release():
            raise SlideError(
                f"A worker runs wsi-pipeline {release()}, not {self.release}. "
                "Install the same version on every node."
            )
        assert self.source is not None
        if not isinstance(self.source, Place):
            slide = Slide.from_array(self.source, mpp=self.mpp)
        else:
            slide = open_slide(self.source, mpp=self.mpp, settings=self.settings.slide)
            if self.fingerprint not in (None, fingerprint(self.source)):
                raise SlideError(
                    f"{self.source}: the file has changed since the run began, or differs between "
                    "nodes. Run again once it is fully copied."
                )
        wanted, own_mpp = self.settings.slide, abilities_of(self.detector).mpp
        if own_mpp and wanted.analysis_mpp == NOMINAL_MPP:
            wanted = wanted.model_copy(update={"analysis_mpp": own_mpp})
        return View(slide, analysis_grid(slide, wanted, need_mpp=self.need_mpp))

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def _read_regions(file: Place, slide: SlideInfo, settings: SlideSettings) -> Regions | None:
    from wsi_pipeline.regions.files import read_regions
    from wsi_pipeline.regions.regions import Regions

    if file.suffix == AS_READ:
        return Regions.from_json(file.read_bytes().decode()).drawn
    return read_regions(file, slide, settings)
