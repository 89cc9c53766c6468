"""What a shard's task leaves for the finish: its rows, its squares and a completion record."""

import zlib
from dataclasses import dataclass

import imagecodecs
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.store.table import write_part


class Completion(Record):
    """Written last, so that it vouches for all of the shard's files."""

    nuclei: int
    table_bytes: int
    squares_crc: int


@dataclass(frozen=True)
class Part:
    """The files of one shard."""

    folder: Folder
    shard: Box

    def _file(self, suffix: str) -> Folder:
        return self.folder / f"{self.shard.top}-{self.shard.left}.{suffix}"

    @property
    def table(self) -> Folder:
        return self._file("arrow")

    def write(self, nuclei: pa.Table, squares: NDArray[np.uint8]) -> int:
        """Store the shard's results and mark it done. Returns the number of nuclei."""
        encoded = imagecodecs.png_encode(squares)
        self._file("png").write_bytes(encoded)
        write_part(self.table, nuclei)
        record = Completion(
            nuclei=len(nuclei), table_bytes=self.table.size(), squares_crc=zlib.crc32(encoded)
        )
        self._file("json").write_bytes(record.model_dump_json().encode())
        return record.nuclei

    def completed_nuclei(self) -> int | None:
        """The number of nuclei if the shard is done and its files are whole, else None."""
        try:
            record = Completion.model_validate_json(self._file("json").read_bytes())
            found = self.table.size(), zlib.crc32(self._file("png").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return record.nuclei if found == (record.table_bytes, record.squares_crc) else None

    def read_squares(self) -> NDArray[np.uint8]:
        return imagecodecs.png_decode(self._file("png").read_bytes())
