"""model.json: all that the fit learns of a slide, and that later stages go by."""

from typing import Any

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.sgms.detector import SgmsModel
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store import layout
from wsi_pipeline.tissue.mask import TissueModel
from wsi_pipeline.tissue.shortlist import Shortlist


class SlideModel(Record):
    """All that is known of a slide beyond a tile's own pixels. It depends on no later stage."""

    slide: SlideInfo
    grid: Grid
    has_tissue: bool
    """Whether tissue was found. If not, the models are stand-ins, and nothing is searched."""
    shortlist: Shortlist
    tissue: TissueModel
    stains: StainModel
    sgms: SgmsModel | None = None
    """The fit of sgms. The network needs none, and a user's detector cannot safely be stored."""
    detector: dict[str, Any] = {}
    """What any detector says of its fit, as JSON for the summary."""
    warnings: tuple[str, ...] = ()


def read_model(result: Folder) -> SlideModel | None:
    """Read a result's model.json. None if it is absent or not whole."""
    try:
        return SlideModel.model_validate_json((result / layout.MODEL).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_model(result: Folder, model: SlideModel) -> None:
    (result / layout.MODEL).write_bytes(model.model_dump_json(indent=1).encode())
