"""What the detect stage stores of each shard, besides its depths: its nuclei and its mask.

The nuclei are all that were found, also those outside the drawn regions, so that later stages can
be done again from here.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import imagecodecs
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.measure.outlines import Outlines

EDGES = ("top", "left", "bottom", "right")

_PLACE = ("nucleus_id", "x_px", "y_px", *EDGES)
_RIM = 0
"""The first of the two record batches in a shard's file: all that its neighbours read."""


@dataclass(frozen=True)
class Detections:
    """Some nuclei, as found.

    The columns are ``nucleus_id``, ``x_px``, ``y_px``, the `EDGES` on the analysis grid and the
    packed ``mask``; from the network also the packed ``outline`` and the fields of its `Traits`.
    """

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def box(self) -> NDArray[np.int64]:
        return np.stack([self.table[edge].to_numpy() for edge in EDGES], axis=1, dtype=np.int64)

    @property
    def ids(self) -> NDArray[np.uint32]:
        return self.table["nucleus_id"].to_numpy().copy()

    @property
    def positions_px(self) -> NDArray[np.float64]:
        """The centroids' x and y, of shape (2, nuclei)."""
        return np.stack([self.table[name].to_numpy() for name in ("x_px", "y_px")])

    def levels(self, trait: str) -> NDArray[np.uint8]:
        """The network's ``types`` or ``features``, of shape (nuclei, k)."""
        lists = self.table[trait].combine_chunks()
        return lists.flatten().to_numpy().reshape(-1, lists.type.list_size)

    def masks(self) -> Masks:
        return Masks.unpack(self.table["mask"].combine_chunks(), self.box)

    def outlines(self) -> Outlines | None:
        """The outlines that the detector drew between pixels, if it did."""
        if "outline" not in self.table.column_names:
            return None
        return Outlines.unpack(self.table["outline"].combine_chunks())

    def by_id(self) -> "Detections":
        return Detections(self.table.sort_by("nucleus_id"))

    def where(self, chosen: NDArray[np.bool_]) -> "Detections":
        return self if chosen.all() else Detections(self.table.filter(chosen))

    def touching(self, window: Box) -> "Detections":
        top, left, bottom, right = self.box.T
        in_rows = (top < window.bottom) & (bottom > window.top)
        return self.where(in_rows & (left < window.right) & (right > window.left))

    def inside(self, window: Box) -> NDArray[np.bool_]:
        top, left, bottom, right = self.box.T
        in_rows = (top >= window.top) & (bottom <= window.bottom)
        return in_rows & (left >= window.left) & (right <= window.right)


NO_DETECTIONS = Detections(
    pa.schema(
        {"nucleus_id": pa.uint32(), "x_px": pa.float64(), "y_px": pa.float64()}
        | dict.fromkeys(EDGES, pa.int32())
        | {"mask": pa.binary()}
    ).empty_table()
)


def join(parts: list[Detections]) -> Detections:
    """The nuclei of all parts. A column that some parts lack is null there."""
    if not (tables := [part.table for part in parts if len(part)]):
        return NO_DETECTIONS
    return Detections(pa.concat_tables(tables, promote_options="default"))


@dataclass(frozen=True)
class DetectionStore:
    """An Arrow file for each shard. It is written last, so it vouches for the shard's depths."""

    folder: Folder
    columns: Collection[str] | None = None
    """The columns to read beside the id, the centroid and the box; None for all."""

    def write(self, shard: Box, nuclei: Detections, mask: NDArray[np.uint8], rim_px: int) -> None:
        """The nuclei within ``rim_px`` of the shard's border are kept apart, for its neighbours."""
        is_inner = nuclei.inside(shard.grown(-rim_px))
        schema = nuclei.table.schema.with_metadata({"mask": imagecodecs.png_encode(mask).hex()})
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with (
            self._file(shard).create() as sink,
            pa.ipc.new_file(sink, schema, options=options) as writer,
        ):
            for chosen in (~is_inner, is_inner):
                columns = [one.combine_chunks() for one in nuclei.where(chosen).table.columns]
                writer.write_batch(pa.record_batch(columns, schema=schema))

    def shards(self) -> list[Box]:
        """The shards that have a file."""
        stems = [name.removesuffix(".arrow") for name in self.folder.names() if name[0].isdigit()]
        return [Box(*map(int, stem.split("-"))) for stem in stems]

    def has(self, shard: Box) -> bool:
        """Whether the shard's file is there, and whole."""
        try:
            with self._open(shard):
                return True
        except (FileNotFoundError, pa.ArrowInvalid):
            return False

    def nuclei(self, shard: Box) -> Detections:
        with self._open(shard) as reader:
            return Detections(reader.read_all().replace_schema_metadata()).by_id()

    def feature_count(self, shard: Box) -> int:
        """How many features the detector gave each of a shard's nuclei."""
        with self._open(shard) as reader:
            schema = reader.schema
        return int(schema.field("features").type.list_size) if "features" in schema.names else 0

    def rim(self, shard: Box) -> Detections:
        with self._open(shard) as reader:
            return Detections(pa.table(reader.get_batch(_RIM)).replace_schema_metadata())

    def mask(self, shard: Box) -> NDArray[np.uint8]:
        """The class of each of the shard's squares, before holes are closed."""
        with self._open(shard) as reader:
            return imagecodecs.png_decode(bytes.fromhex(reader.schema.metadata[b"mask"].decode()))

    def _file(self, shard: Box) -> Folder:
        return self.folder / f"{'-'.join(map(str, shard))}.arrow"

    @contextmanager
    def _open(self, shard: Box) -> Iterator[pa.ipc.RecordBatchFileReader]:
        with self._file(shard).open() as file:
            fields = None
            if self.columns is not None:
                names, wanted = pa.ipc.open_file(file).schema.names, {*_PLACE, *self.columns}
                fields = [at for at, name in enumerate(names) if name in wanted]
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
            yield pa.ipc.open_file(file, options=options)
