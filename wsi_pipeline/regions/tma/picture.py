"""The picture that goes with a doubt about a microarray's map."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from wsi_pipeline.regions.tma.array_map import ArrayMap
from wsi_pipeline.regions.tma.matching import OFF_MAP
from wsi_pipeline.regions.tma.placing import Doubt

_CORE_PX, _MOST_PX = 90, 4000
_GLASS, _TISSUE = (255, 255, 255), (226, 190, 222)
_READING_COLOURS = ("#10309c", "#a33c00")


def draw_doubt(
    tissue: NDArray[np.bool_],
    sites: NDArray[np.float64],
    diameter: float,
    present: NDArray[np.bool_],
    doubt: Doubt,
    array: ArrayMap,
) -> bytes:
    """A PNG file of the tissue, with each core's name and patient under each of the readings."""
    margin = round(diameter)
    tissue = np.pad(tissue, margin)
    zoom = min(_CORE_PX / diameter, _MOST_PX / max(tissue.shape))
    image = Image.fromarray(np.array([_GLASS, _TISSUE], np.uint8)[tissue.view(np.uint8)])
    image = image.resize((round(image.width * zoom), round(image.height * zoom)))
    pen, radius = ImageDraw.Draw(image), diameter * zoom / 2
    font = ImageFont.load_default(max(radius / 3, 8))
    for row, column in np.argwhere(present):
        y, x = (sites[row, column] + margin + 0.5) * zoom
        if (row, column) == doubt.ringed:
            pen.circle((x, y), 1.2 * radius, outline="#e60000", width=5)
        pen.circle((x, y), radius, outline="#777777")
        for number, reading in enumerate(doubt.readings):
            index = reading[row, column]
            own = None if index == OFF_MAP else array.positions[index]
            text = f"{own.core} {own.patient_id[:12] or '(empty)'}" if own else "(not on the map)"
            place = x, y + (number - (len(doubt.readings) - 1) / 2) * radius / 2
            pen.text(place, text, _READING_COLOURS[number], font, "mm")
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()
