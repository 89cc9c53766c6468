"""summary.json: what became of a slide, and all that is needed to repeat the run."""

import json
from typing import Any, Literal

from typing_extensions import TypedDict

from wsi_pipeline import __version__
from wsi_pipeline.classification.grades import Scoring, list_scorings
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.built_in import SGMS
from wsi_pipeline.slide.file_state import FileState
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store import layout
from wsi_pipeline.store.earlier.migrate import migrate_summary
from wsi_pipeline.store.stages import StageStamp

FORMAT_VERSION = 3

RunStatus = Literal["ok", "no_tissue", "failed"]


class Stain(Record):
    name: str
    vector: tuple[float, float, float]
    """Unit optical density in R, G, B order."""


class Origin(Record):
    """What a result was computed from. The slide's path is left out: it can identify a patient."""

    fingerprint: str
    """Sampled hash of the slide's content."""
    mpp: float | None = None
    """The pixel size that the user gave, if any."""
    mpp_forced: bool = False
    regions_digest: str | None = None
    """Hash of the regions file, if one was used."""
    exclusions_digest: str | None = None
    """Hash of the areas that a reviewer has excluded, if there are any."""
    tma_digest: str | None = None
    """Hash of the microarray's map, if the slide is one."""
    tumour_digest: str | None = None
    """Hash of the tumour's outline, if the user has drawn one."""
    is_compartment_named: bool = False
    """Whether the user has said that DAB lies in the nuclei, which is otherwise only assumed."""


class RegionAreas(TypedDict):
    """Analysed mm², by name."""

    classes: dict[str, float]
    regions: dict[str, float]


class Summary(Record):
    """One slide's outcome. What was not measured is None."""

    format_version: int = FORMAT_VERSION
    slide_id: str
    run_status: RunStatus
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    nuclei: int | None = None
    analysed_mm2: float | None = None
    """Tissue that was searched for nuclei: without artefacts, and within the regions if any."""
    excluded_mm2: float = 0.0
    """Tissue that a review, or a file of nothing but exclusions, took from that."""
    stains: tuple[Stain, ...] = ()
    areas_mm2: dict[str, float] = {}
    """Area of each class of the tissue map."""
    analysed_within: Literal["slide", "regions"] = "slide"
    """A slide with exclusions and no other regions counts as whole."""
    region_areas_mm2: RegionAreas | None = None
    """Analysed area of each region and each class of regions."""
    metadata: dict[str, str] = {}
    """The manifest's other columns, as typed."""
    version: str = __version__
    libraries: dict[str, str] = {}
    seconds: dict[str, float] = {}
    """Wall time of each stage that the last run did."""
    origin: Origin | None = None
    file: FileState | None = None
    sizes: dict[str, int] = {}
    """The bytes in each part of the result, by which damage shows."""
    stages: dict[str, StageStamp] = {}
    settings_digest: str | None = None
    """A hash that is equal for slides with the same algorithm, detector and settings."""
    settings: dict[str, Any] = {}
    slide: dict[str, Any] = {}
    """Facts about the slide's file, from an allow-list."""
    grid: Grid | None = None
    stain_model: StainModel | None = None
    tissue_model: dict[str, Any] = {}
    detector: dict[str, Any] = {}
    cell_types: tuple[str, ...] = ()
    classifier: str | None = None
    """The digest of the user's classifier, if the types are not the built-in ones."""

    @property
    def is_array(self) -> bool:
        """Whether the slide is a microarray."""
        return bool(self.origin and self.origin.tma_digest)

    @property
    def detector_name(self) -> str:
        """The name of the slide's detector. The earliest results name none, and are of sgms."""
        return self.detector.get("name", SGMS)

    @property
    def scorings(self) -> list[Scoring]:
        """How each of the slide's chromogens is scored."""
        stains = self.stain_model
        return list_scorings(stains.chromogens, self.settings, stains) if stains else []

    @property
    def inputs(self) -> dict[str, Any]:
        """All but the settings that the result was made from, as the stages name it."""
        assert self.origin is not None
        return self.origin.model_dump() | {
            "classifier": self.classifier,
            # Within regions, a map changes what is searched.
            "tma_in_regions": self.origin.regions_digest and self.origin.tma_digest,
        }


def read_summary(folder: Folder) -> Summary | None:
    """The summary in a slide's folder, or None if the folder holds no finished result."""
    try:
        fields = json.loads((folder / layout.SUMMARY).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UsageError(
                f"{folder} holds results of format version {fields['format_version']}, and this "
                f"release reads up to {FORMAT_VERSION}. Upgrade wsi-pipeline."
            )
        return Summary.model_validate(migrate_summary(fields), extra="ignore")
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def read_finished(folder: Folder) -> Summary | None:
    """The summary in a slide's folder, unless there is none or the slide failed."""
    summary = read_summary(folder)
    return summary if summary and summary.origin and summary.run_status != "failed" else None


def write_summary(folder: Folder, summary: Summary) -> None:
    (folder / layout.SUMMARY).write_bytes(summary.model_dump_json(indent=1).encode())
