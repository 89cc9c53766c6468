"""Finding the parts of a result that are lost or cut short, from the sizes of their files alone."""

import re
from collections import Counter

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store import layout
from wsi_pipeline.store.layout import DEPTHS, LABELS
from wsi_pipeline.store.stages import MADE_BY
from wsi_pipeline.store.summary import Summary

_IN_EVERY_RESULT = (layout.THUMBNAIL, layout.MASK, layout.TABLE, layout.STATISTICS, layout.REPORT)
_PLACES = {
    DEPTHS: rf"{layout.IMAGES}/\d+/c/[\d/]+",
    LABELS: rf"{layout.IMAGES}/labels/(nuclei|tissue|artefacts)/\d+/c/[\d/]+",
    layout.DETECTIONS: rf"{layout.DETECTIONS}/\w[^/]*",
}
"""The paths of the files that this program writes. Other programs add files of their own."""


def part_sizes(folder: Folder) -> dict[str, int]:
    """The bytes in each part that the folder has; 0 if any of its files is empty."""
    sizes, emptied = Counter[str](), set()
    for name, size in folder.sizes().items():
        part = next((part for part, place in _PLACES.items() if re.fullmatch(place, name)), name)
        sizes[part] += size
        emptied |= set() if size else {part}
    return {part: 0 if part in emptied else sizes[part] for part in MADE_BY if part in sizes}


def damaged_parts(folder: Folder, summary: Summary) -> list[str]:
    """The parts that are missing or too small. Images and detections may be deleted whole."""
    optional = {layout.DETECTIONS, layout.MODEL}
    optional |= set() if (folder / layout.IMAGES).exists() else {DEPTHS, LABELS}
    expected = [part for part in (*_IN_EVERY_RESULT, *summary.sizes) if part not in optional]
    sizes = dict.fromkeys(expected, 0) | part_sizes(folder)
    return [part for part, size in sizes.items() if not size or size < summary.sizes.get(part, 0)]
