"""nuclei.parquet: one GeoParquet file, encoded one batch of rows at a time."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.parquet import join_files
from wsi_pipeline.measure.columns import Column

GEO_METADATA = {
    "version": "1.1.0",
    "primary_column": "geometry",
    # Without an explicit null CRS, readers take the pixels for longitude and latitude.
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}},
}


def table_schema(columns: Sequence[Column]) -> pa.Schema:
    return pa.schema({column.name: pa.type_for_alias(column.type) for column in columns})


def encode_rows(rows: pa.Table) -> pa.Buffer:
    """A Parquet file of one batch, which is to be a row group of the table."""
    schema = rows.schema.with_metadata({"geo": json.dumps(GEO_METADATA)})
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    with pq.ParquetWriter(
        sink := pa.BufferOutputStream(),
        schema,
        compression="zstd",
        use_byte_stream_split=[one.name for one in schema if pa.types.is_floating(one.type)],
        use_dictionary=text,
        write_statistics=["nucleus_id", "x_px", "y_px", *text],
    ) as writer:
        if len(rows):
            writer.write_table(rows.combine_chunks())
    return sink.getvalue()


def write_table(file: Folder, schema: pa.Schema, *encoded: Folder) -> None:
    """Write nuclei.parquet with a row group for each shard, so that a box reads few of them."""
    parts = map(Folder.read_bytes, encoded) if encoded else [encode_rows(schema.empty_table())]
    with file.create() as sink:
        join_files(map(bytes, parts), sink)


def centroid_filter(box: Sequence[float]) -> pc.Expression:
    """Selects nuclei whose centroid is in (xmin, ymin, xmax, ymax), in level-0 pixels."""
    xmin, ymin, xmax, ymax = box
    x, y = pc.field("x_px"), pc.field("y_px")
    return (x >= xmin) & (x < xmax) & (y >= ymin) & (y < ymax)
