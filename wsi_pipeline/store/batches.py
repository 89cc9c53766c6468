"""A slide's rows in batches, one in memory at a time: a shard's each, as files or as row groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.store.table import table_schema


def write_batch(file: Folder, table: pa.Table) -> None:
    """Store a batch as Arrow, which costs next to nothing to write and to read back."""
    with file.create() as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def as_table(values: Mapping[str, object], columns: Sequence[Column]) -> pa.Table:
    """Those of the columns that have values, in their own order and types. NaN becomes null."""
    present = [column for column in columns if column.name in values]
    arrays = [values[column.name] for column in present]
    arrays = [
        pa.array(one, from_pandas=True) if isinstance(one, np.ndarray) else one for one in arrays
    ]
    return pa.table(arrays, [column.name for column in present]).cast(table_schema(present))


def _fragment(batch: Folder | pa.Table, kind: str = "ipc") -> ds.Fragment:
    if not isinstance(batch, Folder):
        return next(ds.dataset(batch.combine_chunks()).get_fragments())
    filesystem = None if batch.is_local else batch.fs
    return next(ds.dataset(batch.path, format=kind, filesystem=filesystem).get_fragments())


@dataclass(frozen=True)
class Batches:
    """No batch is empty."""

    parts: Sequence[Folder | pa.Table] = ()
    """An Arrow file, or a table in memory, for each batch."""
    table: Folder | None = None
    """Or a Parquet file with a row group for each."""
    additions: Sequence[Folder | pa.Table] = ()
    """For each batch, columns that join its own or replace them."""

    def with_additions(self, additions: Sequence[Folder | pa.Table]) -> Self:
        return type(self)(self.parts, self.table, additions)

    def __len__(self) -> int:
        return len(self._layers[0])

    def has(self, name: str) -> bool:
        return any(name in layer[0].physical_schema.names for layer in self._layers if layer)

    def read(self, index: int, names: Sequence[str]) -> pa.Table:
        found: dict[str, pa.ChunkedArray] = {}
        for fragment in (layer[index] for layer in reversed(self._layers) if layer):
            own = [n for n in names if n in fragment.physical_schema.names and n not in found]
            table = fragment.to_table(columns=own, use_threads=False)
            found.update(zip(own, table.columns, strict=True))
        return pa.table({name: found[name] for name in names})

    def positions_px(self, index: int) -> NDArray[np.float64]:
        """Shape (2, nuclei): x and y."""
        return np.stack([one.to_numpy() for one in self.read(index, ["x_px", "y_px"]).columns])

    def type_numbers(self, index: int, types: Sequence[str]) -> NDArray[np.int32]:
        """Where each nucleus's ``cell_type`` stands among ``types``."""
        return pc.index_in(self.read(index, ["cell_type"])[0], pa.array(types)).to_numpy()

    def near(self, bounds_px: Sequence[float] | NDArray[np.float64]) -> list[int]:
        """The batches that may have nuclei within (xmin, ymin, xmax, ymax)."""
        overlaps = (self.bounds_px[:, :2] <= bounds_px[2:]) & (
            self.bounds_px[:, 2:] >= bounds_px[:2]
        )
        return np.flatnonzero(overlaps.all(axis=1)).tolist()

    @cached_property
    def bounds_px(self) -> NDArray[np.float64]:
        """Shape (batches, 4): xmin, ymin, xmax and ymax of the centroids."""
        each = map(self.positions_px, range(len(self)))
        return np.array([(*one.min(axis=1), *one.max(axis=1)) for one in each]).reshape(-1, 4)

    @cached_property
    def _layers(self) -> tuple[list[ds.Fragment], list[ds.Fragment]]:
        own = list(map(_fragment, self.parts))
        if self.table is not None:
            groups = _fragment(self.table, "parquet").split_by_row_group()
            own = [group for group in groups if group.row_groups[0].num_rows]
        return own, list(map(_fragment, self.additions))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.parts, self.table, self.additions)
