"""The nucleus table as CSV."""

from collections.abc import Callable
from typing import IO

import pyarrow as pa
import pyarrow.csv

from wsi_pipeline.exports.selection import Selection


def write_csv(selection: Selection, file: IO[bytes], *, escape: Callable[[str], object]) -> None:
    """Write all but the outlines. ``escape`` keeps users' text from running as a formula."""
    schema = selection.result.dataset().schema
    schema = schema.remove(schema.get_field_index("geometry"))
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for batch in selection.batches(schema.names):
            columns = [
                _escaped(column, escape) if column.type == pa.string() else column
                for column in batch.columns
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _escaped(words: pa.StringArray, escape: Callable[[str], object]) -> pa.StringArray:
    distinct = words.dictionary_encode()
    escaped = pa.array(map(escape, distinct.dictionary.to_pylist()), pa.string())
    return escaped.take(distinct.indices)
