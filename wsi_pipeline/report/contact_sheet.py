"""The contact sheet of ``inspect``: every slide's thumbnail under its tissue mask."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw

from wsi_pipeline.report.inspection import NOTABLE_SHARE, Inspection, Preview
from wsi_pipeline.report.page import image_url, render_page
from wsi_pipeline.report.slide_pictures import SQUARE_KINDS, paint_squares
from wsi_pipeline.tissue.classes import Square

_PICTURE_PX, _DOT_PX = 400, 7


class Card(NamedTuple):
    """One slide on the sheet. Its picture is encoded at once, so that 500 take little memory."""

    slide: Inspection
    picture: str | None

    @classmethod
    def of(cls, slide: Inspection, preview: Preview | None) -> Self:
        """The card of a slide, with a picture if it could be read."""
        return cls(slide, None if preview is None else _draw(preview))


def _draw(preview: Preview) -> str:
    """The thumbnail under its mask. Patches too small to be seen there are marked with dots."""
    squares = preview.squares.copy()
    for place, own in preview.patches:
        top, left, bottom, right = (place * (squares.shape * 2)).round().astype(int)
        if bottom > top and right > left:
            size = right - left, bottom - top
            found = np.asarray(Image.fromarray(own).resize(size, Image.Resampling.NEAREST))
            np.copyto(squares[top:bottom, left:right], found, where=found > Square.TISSUE)
    mask = Image.fromarray(paint_squares(squares))
    picture = Image.fromarray(preview.rgb).resize(mask.size).convert("RGBA")
    picture.alpha_composite(mask)
    picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
    pen = ImageDraw.Draw(picture)
    for place, own in preview.patches if len(preview.patches) > 1 else ():
        counts = np.bincount(own.ravel(), minlength=len(Square))
        counts[Square.GLASS] = 0
        counts[Square.TISSUE] //= 3  # An artefact colours a dot if it takes a quarter of the patch.
        y, x = place.reshape(2, 2).mean(axis=0) * picture.size[::-1]
        if kind := Square(int(counts.argmax())):
            radius = _DOT_PX / 2 if kind is Square.TISSUE else _DOT_PX
            box = (x - radius, y - radius, x + radius, y + radius)
            pen.ellipse(box, fill=SQUARE_KINDS[kind][1], outline="black")
    return image_url(np.asarray(picture.convert("RGB")), quality=80)


def render_contact_sheet(cards: Sequence[Card]) -> str:
    """One offline page, with the slides that need a look first."""
    order = sorted(
        cards, key=lambda c: (not c.slide.problems, c.slide.status == "ok", not c.slide.warnings)
    )
    doubtful = sum(card.slide.status != "ok" or bool(card.slide.warnings) for card in cards)
    return render_page(
        "contact_sheet.html",
        cards=order,
        doubtful=doubtful,
        legend=SQUARE_KINDS.values(),
        notable_share=NOTABLE_SHARE,
    )
