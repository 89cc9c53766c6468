"""The contact sheet of ``inspect``: every slide's thumbnail under its tissue mask."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from wsi_pipeline.report.inspection import Inspection, Preview
from wsi_pipeline.report.page import image_url, render_page
from wsi_pipeline.report.slide_pictures import SQUARE_KINDS, paint_squares
from wsi_pipeline.tissue.classes import Square

_PICTURE_PX = 400


class Card(NamedTuple):
    """One slide on the sheet. Its picture is encoded at once, so that 500 take little memory."""

    slide: Inspection
    picture: str | None

    @classmethod
    def of(cls, slide: Inspection, preview: Preview | None) -> Self:
        if preview is None:
            return cls(slide, None)
        mask = Image.fromarray(paint_squares(preview.squares))
        picture = Image.fromarray(preview.rgb).resize(mask.size).convert("RGBA")
        picture.alpha_composite(mask)
        picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
        return cls(slide, image_url(np.asarray(picture.convert("RGB")), quality=75))


def render_contact_sheet(cards: Sequence[Card]) -> str:
    """One offline page, with the slides that need a look first."""
    order = sorted(
        cards, key=lambda c: (not c.slide.problems, c.slide.status == "ok", not c.slide.warnings)
    )
    doubtful = sum(card.slide.status != "ok" or bool(card.slide.warnings) for card in cards)
    legend = [SQUARE_KINDS[square] for square in (Square.TISSUE, Square.INK)]
    return render_page("contact_sheet.html", cards=order, doubtful=doubtful, legend=legend)
