"""Pictures of a detector's errors."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from wsi_pipeline.evaluation.dataset import Comparison
from wsi_pipeline.evaluation.scoring import labels_at

COLOURS = {
    "correct": (0, 220, 60),
    "merged": (255, 215, 0),
    "spurious": (0, 190, 255),
    "missed": (255, 0, 0),
}
LEGEND_PX = 24


def draw_errors(comparison: Comparison) -> Image.Image:
    """The image with each detection outlined by its outcome, a dot on each true centre, and a key.

    Missed nuclei are outlined too, if the truth has outlines.
    """
    rgb, found, truth, _ = comparison
    under = labels_at(found, truth.centres)
    centres_held = np.bincount(under, minlength=found.max() + 1)
    by_count = np.array([COLOURS[name] for name in ("spurious", "correct", "merged")], np.uint8)
    colours = by_count[centres_held.clip(max=2)]
    colours[0] = COLOURS["missed"]

    picture = rgb.copy()
    if truth.labels is not None:
        missed = np.append(False, under == 0)[truth.labels]
        picture[_boundaries(truth.labels) & missed] = COLOURS["missed"]
    edges = _boundaries(found)
    picture[edges] = colours[found[edges]]
    x, y = np.rint(truth.centres).astype(np.intp).T[:, :, None]
    dy, dx = np.mgrid[-1:2, -1:2].reshape(2, -1)
    dots = (y + dy).clip(0, len(rgb) - 1), (x + dx).clip(0, rgb.shape[1] - 1)
    picture[dots] = colours[under, None]

    canvas = Image.new("RGB", (max(rgb.shape[1], 260), len(rgb) + LEGEND_PX), (30, 30, 30))
    canvas.paste(Image.fromarray(picture))
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(13)
    for place, (name, colour) in enumerate(COLOURS.items()):
        pen.text((8 + 64 * place, len(rgb) + 4), name, colour, font)
    return canvas


def _boundaries(labels: NDArray[np.int32]) -> NDArray[np.bool_]:
    cross = ndimage.generate_binary_structure(2, 1)
    return (labels > 0) & (ndimage.morphological_gradient(labels, footprint=cross) > 0)
