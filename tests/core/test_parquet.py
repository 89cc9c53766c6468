"""Parquet files that are joined without being decoded, against PyArrow's own writing."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wsi_pipeline.core.parquet import join_files


def written(tables):
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, tables[0].schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)
    return sink.getvalue()


@pytest.mark.parametrize("sizes", [[1], [3, 40_000, 2], [5] * 20])
def test_joined_files_are_the_file_that_one_writer_makes(sizes):
    rng = np.random.default_rng(0)
    tables = [
        pa.table(
            {f"measure {at}": rng.random(size) for at in range(16)}
            | {"kind": rng.choice(["é", "b"], size), "flag": rng.random(size) < 0.5}
            | {"count": pa.array(rng.integers(-9, 9, size), mask=rng.random(size) < 0.2)},
            metadata={"note": "kept"},
        )
        for size in sizes
    ]
    join_files((written([table]) for table in tables), joined := io.BytesIO())
    assert joined.getvalue() == written(tables)
    assert pq.read_table(joined).equals(pa.concat_tables(tables))
