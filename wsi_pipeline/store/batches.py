"""A slide's rows in batches, one in memory at a time: a shard's each, as files or as row groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.store.table import table_schema


def write_batch(file: Folder, table: pa.Table) -> None:
    """Store a batch as Arrow, which costs next to nothing to write and to read back.

    No later run relies on it.
    """
    with file.create(durable=False) as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def as_table(values: Mapping[str, object], columns: Sequence[Column]) -> pa.Table:
    """A table of the columns that have values, in their own order and types. NaN is null."""
    present = [column for column in columns if column.name in values]
    arrays = [values[column.name] for column in present]
    arrays = [
        pa.array(one, from_pandas=True) if isinstance(one, np.ndarray) else one for one in arrays
    ]
    return pa.table(arrays, [column.name for column in present]).cast(table_schema(present))


class _Stored(NamedTuple):
    """One batch, or what is added to it."""

    names: list[str]
    read: Callable[[list[str]], pa.Table]

    @classmethod
    def of(cls, batch: Folder | pa.Table) -> Self:
        if not isinstance(batch, Folder):
            return cls(batch.column_names, batch.select)

        def opened() -> Any:
            return pa.OSFile(batch.path) if batch.is_local else batch.open()

        def read(wanted: list[str]) -> pa.Table:
            fields = sorted(map(names.index, wanted))
            with opened() as file:
                options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
                return pa.ipc.open_file(file, options=options).read_all()

        with opened() as file:
            names = pa.ipc.open_file(file).schema.names
        return cls(names, read)

    @classmethod
    def of_row_group(cls, group: ds.ParquetFileFragment) -> Self:
        names = group.physical_schema.names
        return cls(names, lambda wanted: group.to_table(columns=wanted, use_threads=False))


@dataclass(frozen=True)
class Batches:
    """A slide's rows of nuclei, read one batch at a time. No batch is empty."""

    parts: Sequence[Folder | pa.Table] = ()
    """An Arrow file, or a table in memory, for each batch."""
    table: Folder | None = None
    """Or a Parquet file with a row group for each."""
    additions: tuple[Sequence[Folder | pa.Table], ...] = ()
    """Layers that each have, for every batch, columns that join its own or replace them."""

    def with_additions(self, additions: Sequence[Folder | pa.Table]) -> Self:
        return type(self)(self.parts, self.table, (*self.additions, additions))

    def __len__(self) -> int:
        return len(self._layers[0])

    def has(self, name: str) -> bool:
        return any(name in layer[0].names for layer in self._layers if layer)

    def read(self, index: int, names: Sequence[str]) -> pa.Table:
        found: dict[str, pa.ChunkedArray] = {}
        for stored in (layer[index] for layer in reversed(self._layers) if layer):
            if own := [name for name in names if name in stored.names and name not in found]:
                table = stored.read(own)
                found.update(zip(table.column_names, table.columns, strict=True))
        return pa.table({name: found[name] for name in names})

    def positions_px(self, index: int) -> NDArray[np.float64]:
        """The centroids' x and y, of shape (2, nuclei)."""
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
        """The xmin, ymin, xmax and ymax of each batch's centroids, of shape (batches, 4)."""
        each = map(self.positions_px, range(len(self)))
        return np.array([(*one.min(axis=1), *one.max(axis=1)) for one in each]).reshape(-1, 4)

    @cached_property
    def _layers(self) -> list[list[_Stored]]:
        own = list(map(_Stored.of, self.parts))
        if (table := self.table) is not None:
            dataset = ds.dataset(table.path, filesystem=None if table.is_local else table.fs)
            groups = next(dataset.get_fragments()).split_by_row_group()
            own = [_Stored.of_row_group(one) for one in groups if one.row_groups[0].num_rows]
        return [own, *(list(map(_Stored.of, layer)) for layer in self.additions)]

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.parts, self.table, self.additions)
