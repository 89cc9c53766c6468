"""The facts about a slide that may be passed on."""

from typing import Literal

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record

IccChoice = Literal["none", "already sRGB", "converted to sRGB", "not applied", "unusable"]


_NEVER_CROPPED = ("generic-tiff", "philips", "aperio")
"""The OpenSlide 4.0.0 in QuPath 0.5 to 0.7 finds no bounds in these, though later ones do."""


class SlideInfo(Record):
    """All that results, reports and logs learn of a slide's metadata: an allow-list.

    It holds numbers and our own words only, never text or images from the file.
    """

    format: str
    width_px: int
    height_px: int
    levels: int
    pixel_um: tuple[float, float] | None
    """Height and width of a level-0 pixel; None if unknown."""
    pixel_um_source: str | None
    """Where that came from: "scanner", "OME-XML", "TIFF resolution" or "given"."""
    stated_um: tuple[float, float] | None = None
    """What the file states, used or not."""
    objective_power: float | None = None
    bounds: Box | None = None
    """The scanned part of level 0, if the file names one."""
    icc: IccChoice = "none"
    warnings: tuple[str, ...] = ()

    def geojson_corner(self, origin: str) -> tuple[int, int]:
        """The x and y that GeoJSON counts from, under the setting ``slide.geojson_origin``."""
        if self.bounds is None or origin != "bounds" or self.format in _NEVER_CROPPED:
            return 0, 0
        return self.bounds.left, self.bounds.top
