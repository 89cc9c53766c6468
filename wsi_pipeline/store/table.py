"""nuclei.parquet: one GeoParquet file, streamed from the parts that the tile pass leaves."""

import json
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wsi_pipeline.core.folder import Folder

GEO_METADATA = {
    "version": "1.1.0",
    "primary_column": "geometry",
    # Without an explicit null CRS, readers take the pixels for longitude and latitude.
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}},
}


def write_part(file: Folder, nuclei: pa.Table) -> None:
    """Store one shard's rows as Arrow, which costs next to nothing to write and to read back."""
    with file.create() as sink, pa.ipc.new_file(sink, nuclei.schema) as writer:
        writer.write_table(nuclei)


def write_table(file: Folder, parts: Sequence[Folder], schema: pa.Schema) -> None:
    """Join parts, one in memory at a time. Each is a row group, so a box reads few of them."""
    schema = schema.with_metadata({"geo": json.dumps(GEO_METADATA)})
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    with (
        file.create() as sink,
        pq.ParquetWriter(
            sink,
            schema,
            compression={name: "zstd" if name == "geometry" else "none" for name in schema.names},
            use_dictionary=text,
            write_statistics=["nucleus_id", "x_px", "y_px", *text],
        ) as writer,
    ):
        for part in parts:
            writer.write_table(pa.ipc.open_file(part.read_bytes()).read_all())


def centroid_filter(box: Sequence[float]) -> pc.Expression:
    """Selects nuclei whose centroid is in (xmin, ymin, xmax, ymax), in level-0 pixels."""
    xmin, ymin, xmax, ymax = box
    x, y = pc.field("x_px"), pc.field("y_px")
    return (x >= xmin) & (x < xmax) & (y >= ymin) & (y < ymax)
