"""Nuclei as GeoParquet, or tiles as Parquet, with text as categories."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wsi_pipeline.exports.rows import Rows
from wsi_pipeline.store.table import GEO_METADATA

_GROUP_ROWS = 100_000
"""The writer keeps notes on every row group until it closes, so there must be few."""


def write_parquet(rows: Rows, path: Path) -> None:
    words = {name: pa.array(own, pa.string()) for name, own in rows.categories.items()}
    category = pa.dictionary(pa.int32(), pa.string())
    fields = [one.with_type(category) if one.name in words else one for one in rows.schema]
    has_outlines = "geometry" in rows.schema.names
    schema = pa.schema(fields, {"geo": json.dumps(GEO_METADATA)} if has_outlines else None)

    def encoded(name: str, column: pa.Array) -> pa.Array:
        if name not in words:
            return column
        return pa.DictionaryArray.from_arrays(pc.index_in(column, words[name]), words[name])

    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=list(words)) as writer:
        group: list[pa.RecordBatch] = []
        for batch in rows.batches(schema.names):
            group.append(pa.record_batch(list(map(encoded, schema.names, batch.columns)), schema))
            if sum(map(len, group)) >= _GROUP_ROWS:
                writer.write_table(pa.Table.from_batches(group))
                group = []
        writer.write_table(pa.Table.from_batches(group, schema))
