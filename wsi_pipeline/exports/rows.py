"""Rows of nuclei or tiles on their way to a file: one slide's, or a whole cohort's."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from wsi_pipeline.exports.selection import Selection
from wsi_pipeline.spatial.names import TISSUES, ZONES, aggregate_name

CELL_ID = "cell_id"
"""A cell's id, unique in a cohort: the slide's id, a colon, and the ``nucleus_id``."""
TILE_ID = "tile_id"
"""A tile's id, unique in a cohort: the slide's id, and the tile's ``x_px`` and ``y_px``."""
Labels = Mapping[str, str]
_FIXED_WORDS = {"zone": ZONES, "tissue_type": TISSUES}


class Rows(NamedTuple):
    schema: pa.Schema
    categories: dict[str, list[str]]
    """All values of each column of text, but for the ids."""
    batches: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]
    """Reads some columns, a few thousand rows at a time."""


class Labelled(NamedTuple):
    """One slide's part of a cohort."""

    selection: Selection
    labels: Labels
    """The slide's ``slide_id``, its patient and the manifest's other columns."""
    core_labels: Mapping[str, Labels]
    """The labels of each core of a microarray, which take the place of the slide's."""


def slide_rows(selection: Selection) -> Rows:
    """The slide's own table."""
    schema = selection.result.dataset().schema.remove_metadata()
    return Rows(schema, _categories(selection), selection.batches)


def cohort_rows(slides: Sequence[Labelled]) -> Rows:
    """The slides' nuclei, with ids, labels and positions in µm. What a slide lacks is missing."""
    stored = pa.unify_schemas([one.selection.result.dataset().schema for one in slides])
    positions = dict.fromkeys(("x_um", "y_um"), pa.float64())
    words = label_words(slides, taken=[CELL_ID, *positions, *stored.names])
    labelled = list(words)
    for slide in slides:
        for name, values in _categories(slide.selection).items():
            words[name] = list(dict.fromkeys([*words.get(name, []), *filter(None, values)]))
    schema = pa.schema(
        [*(dict.fromkeys([CELL_ID, *labelled], pa.string()) | positions).items(), *stored]
    )

    def batches(names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.schema(map(schema.field, names))
        for slide in slides:
            own = slide.selection.result.dataset().schema.names
            read = [name for name in own if name in (*names, "nucleus_id", "x_px", "y_px", "core")]
            for batch in slide.selection.batches(read):
                yield pa.record_batch([_column(slide, batch, one) for one in wanted], wanted)

    return Rows(schema, words, batches)


def label_words(slides: Sequence[Labelled], *, taken: Collection[str]) -> dict[str, list[str]]:
    """The values of each of the slides' and cores' labels, but for those of a ``taken`` name."""
    words: dict[str, dict[str, None]] = {}
    for slide in slides:
        for labels in (slide.labels, *slide.core_labels.values()):
            for name, value in labels.items():
                words.setdefault(name, {})[value] = None
    return {name: list(filter(None, own)) for name, own in words.items() if name not in taken}


def _categories(selection: Selection) -> dict[str, list[str]]:
    result = selection.result
    drawn = result.regions.regions if result.regions else ()
    categories = {
        "cell_type": list(result.summary.cell_types),
        "region": [one.name for one in drawn],
        "region_class": sorted({one.class_name for one in drawn}),
        "core": [one.core.core for one in result.cores],
    }
    stored = result.dataset().schema.names
    categories |= {name: list(own) for name, own in _FIXED_WORDS.items() if name in stored}
    if "aggregate" in stored:
        found = result.tumour_map()
        categories["aggregate"] = list(
            map(aggregate_name, range(len(found.aggregates) if found else 0))
        )
    return {name: words for name, words in categories.items() if name in stored}


def _column(slide: Labelled, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    name = field.name
    if name in batch.schema.names:
        return batch[name]
    if name == CELL_ID:
        ids = batch["nucleus_id"].cast(pa.string())
        return pc.binary_join_element_wise(slide.labels["slide_id"], ids, ":")
    if name in ("x_um", "y_um"):
        pixel_um = slide.selection.result.grid.level_0_um[int(name == "x_um")]
        return pc.multiply(batch[f"{name[0]}_px"], float(pixel_um))
    if slide.core_labels and field.type == pa.string():
        values = pa.array([own.get(name) or None for own in slide.core_labels.values()], field.type)
        return values.take(pc.index_in(batch["core"], pa.array(list(slide.core_labels))))
    value = slide.labels.get(name) if field.type == pa.string() else None
    return pa.repeat(pa.scalar(value or None, field.type), len(batch))
