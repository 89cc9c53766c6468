"""What a tile's row says of its nuclei: counts, shares, and mean measures and features."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import column_names, neighbour_groups
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.columns import Pooling, distributions, list_columns
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.spatial.lattice import Points
from wsi_pipeline.spatial.tiles import Means, Tiling
from wsi_pipeline.store import layout
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.result import StoredSlide


class TileMeasures:
    """The measures that one slide's tiles can have."""

    def __init__(self, result: StoredSlide) -> None:
        self._grid, summary = result.grid, result.summary
        self.stored = result.dataset().schema.names
        neighbours = list(neighbour_groups(summary.cell_types))
        listed = list_columns([stain.name for stain in summary.stains], neighbours=neighbours)
        averaged = [*(one.name for one in distributions(listed)), "distance_to_tumour_um"]
        self._measures = [name for name in averaged if name in self.stored]
        shapes = [one.name for one in listed if one.pooling is Pooling.SHAPE]
        self._shapes = [name for name in shapes if name in self.stored]
        self._flags = [marker.column("positive") for marker in markers_in(self.stored)]
        self._kinds = column_names(summary.cell_types)
        self.read = ["nucleus_id", "x_px", "y_px", "touches_edge", *self._measures, *self._flags]
        """The columns that `of` needs."""
        self.read += ["cell_type"] * bool(self._kinds)

        store = DetectionStore(result.folder / layout.DETECTIONS, ["features"])
        self._shards, self._detections = store.shards(), lru_cache(1)(store.nuclei)
        count = max(map(store.feature_count, self._shards), default=0)
        self._features = [f"feature_{at:02}" for at in range(count)]

    def types(self) -> dict[str, pa.DataType]:
        """The columns that `of` gives, and their types."""
        columns = self.of([], Tiling(self._grid, 1, 1), Box(0, 0, 0, 0))
        return {
            name: pa.int64() if values.dtype.kind == "i" else pa.float32()
            for name, values in columns.items()
        }

    def of(
        self, batches: Iterable[pa.RecordBatch], tiling: Tiling, band: Box
    ) -> dict[str, NDArray]:
        """The counts, shares and means of the nuclei in each tile of a band."""
        count, types = band.area, pa.array(list(self._kinds), pa.string())
        nuclei = np.zeros((len(types) or 1, count), np.int64)
        flagged = np.zeros((len(self._flags), count), np.int64)
        means, by_type = Means(count), Means(nuclei.size)
        for batch in batches:
            columns = {
                name: batch[name].to_numpy(zero_copy_only=False)
                for name in batch.schema.names
                if name != "cell_type"
            }
            points = np.stack([columns["x_px"], columns["y_px"]])
            groups = tiles = tiling.tiles_of(points, band)
            for name in self._shapes:
                columns[name] = np.where(columns["touches_edge"], np.nan, columns[name])
            means.add(tiles, {name: columns[name] for name in self._measures})
            means.add(tiles, self._read_features(columns["nucleus_id"], points))
            if self._kinds:
                groups = pc.index_in(batch["cell_type"], types).to_numpy() * count + tiles
                by_type.add(groups, {name: columns[name] for name in self._shapes})
            nuclei += np.bincount(groups, minlength=nuclei.size).reshape(nuclei.shape)
            for own, name in zip(flagged, self._flags, strict=True):
                own += np.bincount(tiles[columns[name]], minlength=count)

        values = {"nuclei": (every := nuclei.sum(axis=0))}
        shared_by = np.where(every > 0, every, np.nan)
        for name, own in zip(self._flags, flagged, strict=True):
            values |= {f"{name}_nuclei": own, f"{name}_fraction": own / shared_by}
        for name, own in zip(self._kinds.values(), nuclei, strict=False):
            values |= {f"{name}_nuclei": own, f"{name}_share": own / shared_by}
        values |= {f"{name}_mean": means.of(name) for name in self._measures}
        for at, kind in enumerate(self._kinds.values()):
            part = slice(at * count, (at + 1) * count)
            values |= {f"{kind}_{name}_mean": by_type.of(name)[part] for name in self._shapes}
        return values | {name: means.of(name) for name in self._features}

    def _read_features(self, ids: NDArray[np.uint32], points: Points) -> dict[str, NDArray]:
        """The network's features of a batch of nuclei, which all lie in one shard."""
        if not self._features:
            return {}
        row, column = (points[::-1, 0] / self._grid.step).astype(int).tolist()
        pixel = Box(row, column, row + 1, column + 1)
        found = self._detections(next(one for one in self._shards if one.clipped(pixel).area))
        levels = found.levels("features")[np.searchsorted(found.ids, ids)]
        return dict(zip(self._features, levels.T, strict=True))
