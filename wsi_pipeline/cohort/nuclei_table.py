"""The nuclei of many slides as one lazy table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter

PARTITION_ROWS = 250_000


class _Partition(NamedTuple):
    """Some row groups of one slide's table."""

    slide_id: str
    file: ds.ParquetFileFragment
    row_groups: list[int]
    cores_left_out: Sequence[str] = ()


def lazy_nuclei(
    folder: Folder,
    results: Mapping[str, StoredSlide],
    columns: Sequence[str] | None,
    box: Sequence[float] | None,
    cores_left_out: Mapping[str, Sequence[str]],
) -> dd.DataFrame:
    """Join the slides' tables, reading their footers only. See `Results.nuclei`."""
    if box is not None and not (len(box) == 4 and box[0] < box[2] and box[1] < box[3]):
        raise UsageError(f"box is {box}. Give (xmin, ymin, xmax, ymax) in level-0 pixels.")
    with_nuclei = [name for name, result in results.items() if result.summary.nuclei]
    ids = with_nuclei or list(results)[:1]

    def read_footer(name: str) -> tuple[pa.Schema, list[_Partition]]:
        dataset = results[name].dataset()
        return dataset.schema, _partitions(name, next(dataset.get_fragments()), box)

    schemas, partitions = zip(*read_each(folder, read_footer, ids), strict=True)
    schema = pa.unify_schemas(schemas).remove_metadata()
    for name in columns or ():
        if name not in ("slide_id", *schema.names):
            raise UsageError(
                f"Nuclei have no column {name!r}. They have {', '.join(schema.names)}."
            )
    names = [name for name in (schema.names if columns is None else columns) if name != "slide_id"]
    reader = _Reader(schema, names, pd.CategoricalDtype(list(results)), box)
    return dd.from_map(
        reader,
        [
            one._replace(cores_left_out=cores_left_out[one.slide_id])
            for own in partitions
            for one in own
        ],
        meta=reader.frame(ids[0], schema.empty_table().select(names)),
        label="nuclei",
        enforce_metadata=False,
    )


def _partitions(
    slide_id: str, file: ds.ParquetFileFragment, box: Sequence[float] | None
) -> list[_Partition]:
    wanted = file if box is None else file.subset(centroid_filter(box))
    runs: list[list[int]] = [[]]
    rows = 0
    for group in wanted.row_groups:
        if rows >= PARTITION_ROWS:
            runs.append([])
            rows = 0
        runs[-1].append(group.id)
        rows += group.num_rows
    return [_Partition(slide_id, file, run) for run in runs]


class _Reader:
    """Reads a partition. Dask passes ``columns`` when it needs only some."""

    def __init__(
        self,
        schema: pa.Schema,
        names: list[str],
        slide_ids: pd.CategoricalDtype,
        box: Sequence[float] | None,
    ) -> None:
        self._schema, self._names, self._slide_ids, self._box = schema, names, slide_ids, box

    def __call__(self, partition: _Partition, columns: list[str] | None = None) -> pd.DataFrame:
        wanted = ds.scalar(True) if self._box is None else centroid_filter(self._box)
        if partition.cores_left_out:
            wanted &= ~ds.field("core").isin(partition.cores_left_out)
        table = partition.file.subset(row_group_ids=partition.row_groups).to_table(
            schema=self._schema,
            columns=[name for name in self._names if columns is None or name in columns],
            filter=wanted,
        )
        frame = self.frame(partition.slide_id, table)
        return frame if columns is None else frame[columns]

    def frame(self, slide_id: str, table: pa.Table) -> pd.DataFrame:
        # As plain objects, Dask would take the outlines for text and try to decode them.
        types = {pa.bool_(): pd.BooleanDtype(), pa.binary(): pd.ArrowDtype(pa.binary())}
        # Whole numbers that only some slides have must be able to be missing.
        types |= {pa.uint8(): pd.UInt8Dtype(), pa.uint16(): pd.UInt16Dtype()}
        frame = table.to_pandas(types_mapper=types.get)
        frame.insert(0, "slide_id", pd.Series(slide_id, frame.index, dtype=self._slide_ids))
        return frame
