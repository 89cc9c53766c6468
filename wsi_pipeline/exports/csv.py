"""Nuclei or tiles as CSV."""

from collections.abc import Callable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wsi_pipeline.exports.rows import CELL_ID, TILE_ID, Rows


def write_csv(rows: Rows, file: IO[bytes], *, escape: Callable[[str], str]) -> None:
    """Write all but the outlines. ``escape`` keeps users' text from running as a formula."""
    fields = [field for field in rows.schema if field.name != "geometry"]
    schema = pa.schema([field.with_name(escape(field.name)) for field in fields])
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for batch in rows.batches([field.name for field in fields]):
            columns = [
                _escaped(batch[field.name], escape)
                if field.name in rows.categories
                else batch[field.name]
                for field in fields
            ]
            # A batch's ids all start with one slide's id.
            if (
                fields[0].name in (CELL_ID, TILE_ID)
                and escape(first := columns[0][0].as_py()) != first
            ):
                columns[0] = pc.binary_join_element_wise("'", columns[0], "")
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _escaped(words: pa.StringArray, escape: Callable[[str], str]) -> pa.StringArray:
    distinct = words.dictionary_encode()
    escaped = pa.array(map(escape, distinct.dictionary.to_pylist()), pa.string())
    return escaped.take(distinct.indices)
