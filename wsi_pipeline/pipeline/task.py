"""One slide to analyse, with everything that its result depends on."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.measure.columns import Column, Needs, list_columns
from wsi_pipeline.nuclei.detector import abilities_of
from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.pipeline.planning.digests import release
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.slide.discover import fingerprint

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from wsi_pipeline.classification.classifier import Classifier
    from wsi_pipeline.nuclei.detector import Detector
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.regions.tma.array_map import ArrayMap
    from wsi_pipeline.slide.view import View


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """What tasks know of a slide. Each process opens the slide itself, if it needs its ``view``."""

    source: Place | NDArray[np.uint8]
    settings: Settings
    mpp: float | None = None
    regions: Regions | None = None
    detector: Detector | None = None
    """None if no nuclei are wanted."""
    classifier: Classifier | None = None
    tma: ArrayMap | None = None
    need_mpp: bool = True
    fingerprint: str | None = None
    """If given, the file must still have it when a worker opens it."""
    keeps_fields: bool = False
    """The slide's file is not at hand, so the report shows the fields that it showed before."""
    release: str = field(default_factory=release)

    @cached_property
    def stain_names(self) -> tuple[str, ...]:
        return tuple(stain.name for stain in self.settings.stain.priors)

    @cached_property
    def scored_stain(self) -> str | None:
        """The second nuclear stain, such as DAB, if there is one."""
        nuclear = [stain.name for stain in self.settings.stain.priors if stain.nuclear]
        return nuclear[1] if len(nuclear) > 1 else None

    @property
    def has_built_in_types(self) -> bool:
        return self._detector_types == CELL_TYPES

    @property
    def _detector_types(self) -> tuple[str, ...]:
        """The detector's own cell types, which hold on H&E alone."""
        is_h_e = self.stain_names == ("hematoxylin", "eosin")
        return abilities_of(self.detector).types if is_h_e else ()

    @property
    def has_bodies(self) -> bool:
        return self.scored_stain is not None and self.settings.score.compartment != "nucleus"

    @property
    def cell_types(self) -> tuple[str, ...]:
        if self.classifier is not None:
            return self.classifier.names
        return self._detector_types

    @cached_property
    def columns(self) -> list[Column]:
        """Of the slide's table."""
        has = {
            Needs.NETWORK: abilities_of(self.detector).probability,
            Needs.REGIONS: self.regions is not None,
            Needs.CORES: self.tma is not None,
            Needs.SECOND_NUCLEAR_STAIN: self.scored_stain is not None,
            Needs.BODIES: self.has_bodies,
            Needs.BUILT_IN_TYPES: self.has_built_in_types,
            Needs.TYPES: bool(self.cell_types),
        }
        return list_columns(self.stain_names, [need for need in has if has[need]])

    @cached_property
    def view(self) -> View:
        from wsi_pipeline.slide.slide import Slide, open_slide
        from wsi_pipeline.slide.view import NOMINAL_MPP, View, analysis_grid

        if self.release != release():
            raise SlideError(
                f"A worker runs wsi-pipeline {release()}, not {self.release}. "
                "Install the same version on every node."
            )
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
