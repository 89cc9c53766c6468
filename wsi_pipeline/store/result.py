"""Reading one slide's stored result.

Array and table libraries are imported by the methods that need them, so that listing a cohort's
summaries starts at once.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.store import layout
from wsi_pipeline.store.cores import CoreResult, read_cores
from wsi_pipeline.store.earlier.migrate import migrate_statistics
from wsi_pipeline.store.statistics import Statistics
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.workspace import finished_summary

if TYPE_CHECKING:
    import dask.array as da
    import pandas as pd
    import pyarrow.dataset as ds
    import zarr

    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.spatial.slide_map import TumourMap
    from wsi_pipeline.store.tumour_map import TissueTypes


class StoredSlide:
    """A slide's folder, read lazily."""

    def __init__(
        self, folder: str | os.PathLike[str] | Folder, summary: Summary | None = None
    ) -> None:
        self.folder = Folder(folder)
        summary = summary or finished_summary(self.folder)
        if summary is None:
            raise UsageError(
                f"{self.folder} holds no finished result. Give a slide's folder (RESULTS/ID); "
                "if its run was interrupted, run the same command again."
            )
        self.summary = summary

    def __repr__(self) -> str:
        summary = self.summary
        name = f"{type(self).__name__} {summary.slide_id!r}"
        if summary.run_status != "ok":
            return f"<{name}: {summary.run_status}, {summary.reason}>"
        return (
            f"<{name}: {summary.nuclei:,} nuclei in "
            f"{summary.analysed_mm2:.3g} mm², {' + '.join(s.name for s in summary.stains)}>"
        )

    @property
    def grid(self) -> Grid:
        """The analysis grid: its shape, and the size of its pixels."""
        if self.summary.grid is None:
            raise self._lacks("analysis grid")
        return self.summary.grid

    @cached_property
    def regions(self) -> Regions | None:
        """The drawn regions that were searched, or None if the whole slide was."""
        from wsi_pipeline.regions.regions import Regions

        file = self.folder / layout.REGIONS
        is_ours = self.summary.region_areas_mm2 is not None and file.exists()
        return Regions.from_json(file.read_bytes().decode()) if is_ours else None

    @cached_property
    def statistics(self) -> Statistics:
        """Counts and distributions of the nuclei, in the form that cohort tables pool."""
        stored = json.loads(self._existing(layout.STATISTICS).read_bytes())
        return cast(Statistics, migrate_statistics(stored))

    @cached_property
    def cores(self) -> list[CoreResult]:
        """Each position of a microarray's map, with its outline and its numbers."""
        return read_cores(self.folder, self.summary)

    def dataset(self) -> ds.Dataset:
        """The table of nuclei, unread."""
        file = self._existing(layout.TABLE)
        return _open_table(file, file.fs.ukey(file.path))

    def nuclei(
        self, columns: Sequence[str] | None = None, *, box: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """The table of nuclei, with outlines as WKB in ``geometry``.

        Args:
            columns: The columns to read.
            box: Only those whose centroid is in (xmin, ymin, xmax, ymax), in level-0 pixels.
        """
        from wsi_pipeline.store.table import centroid_filter

        return (
            self.dataset()
            .to_table(
                columns=None if columns is None else list(columns),
                filter=None if box is None else centroid_filter(box),
            )
            .to_pandas()
        )

    def depths(self, level: int = 0) -> da.Array:
        """Stain depths in optical density: float32, (stains, rows, columns).

        Args:
            level: The pyramid's level. 0 is the analysis grid, and the higher ones are coarser.
        """
        return self._lazy("depths", level).astype(np.float32) * np.float32(layout.DEPTH_STEP_OD)

    def labels(self, level: int = 0) -> da.Array:
        """Each pixel's ``nucleus_id``, or 0: uint32, (rows, columns).

        Args:
            level: The pyramid's level. 0 is the analysis grid, and the higher ones are coarser.
        """
        return self._lazy("nuclei", level)

    def tissue(self, level: int = 0) -> da.Array:
        """1 on tissue that is free of artefacts, else 0: uint8, (rows, columns).

        Args:
            level: The pyramid's level. 0 is the analysis grid, and the higher ones are coarser.
        """
        return self._lazy("tissue", level)

    def read_depths(self, box: Sequence[int]) -> NDArray[np.float32]:
        """Read a crop of ``depths()`` as a NumPy array.

        Args:
            box: (top, left, bottom, right) on the analysis grid.
        """
        return self._read("depths", box) * np.float32(layout.DEPTH_STEP_OD)

    def read_labels(self, box: Sequence[int]) -> tuple[NDArray[np.int32], NDArray[np.uint32]]:
        """Read a crop of the labels, renumbered from 1 to suit ``regionprops``.

        Also returns ``ids``, in which ``ids[label]`` is that label's ``nucleus_id``.

        Args:
            box: (top, left, bottom, right) on the analysis grid.
        """
        sparse = self._read("nuclei", box)
        ids = np.union1d(sparse, np.zeros(1, np.uint32))
        return np.searchsorted(ids, sparse).astype(np.int32), ids

    def mask(self) -> NDArray[np.uint8]:
        """The map of tissue and artefacts, a ``Square`` value for each 16 × 16 analysed pixels."""
        import imagecodecs

        return imagecodecs.png_decode(self._existing(layout.MASK).read_bytes())

    def tumour_map(self) -> TumourMap | None:
        """The tumour's outline, border and zones, and the lymphoid aggregates.

        None if the slide has neither cell types nor a drawn tumour, or is of an earlier version.
        """
        from wsi_pipeline.store.tumour_map import read_map

        return read_map(self.folder)

    def tissue_types(self) -> TissueTypes:
        """The map of epithelium and stroma that the cell types make."""
        from wsi_pipeline.spatial.settings import MapSettings
        from wsi_pipeline.spatial.survey import Ground, survey
        from wsi_pipeline.spatial.tissues import Roles
        from wsi_pipeline.store.batches import Batches
        from wsi_pipeline.store.tumour_map import TissueTypes, read_cells

        rows, types = Batches(table=self._existing(layout.TABLE)), self.summary.cell_types
        if not (roles := Roles.of(types)).epithelial.any():
            raise UsageError(
                f"{self.folder} lacks an epithelial cell type. Run H&E with the network, or teach "
                "`classify` classes named Tumour and Stroma."
            )
        if (stored := self.tumour_map()) is not None:
            return TissueTypes(stored.tissues, stored.square_px)
        cells = (read_cells(rows, index, types) for index in range(len(rows)))
        ground = Ground(self.grid, self.mask(), self.regions)
        found = survey(cells, roles, ground, None, MapSettings())
        return TissueTypes(found.tissues, found.lattice.square_px)

    def _lacks(self, what: str) -> UsageError:
        if self.summary.run_status == "failed":
            return UsageError(f"{self.folder} has no {what}: it failed. {self.summary.reason}")
        return UsageError(
            f"{self.folder} has no {what}. Run the slide again with output.images = true."
        )

    def _existing(self, name: str) -> Folder:
        file = self.folder / name
        if not file.exists():
            raise self._lacks(name)
        return file

    def _array(self, layer: str, level: int) -> zarr.Array:
        from wsi_pipeline.store.ome_zarr.images import open_level

        return open_level(self._existing(layout.IMAGES), layer, level)

    def _read(self, layer: str, box: Sequence[int]) -> NDArray[Any]:
        rows, columns = Box(*box).clipped(self.grid.box).slices
        return np.asarray(self._array(layer, 0)[..., rows, columns])

    def _lazy(self, layer: str, level: int) -> da.Array:
        import dask.array as da

        array = self._array(layer, level)
        return da.from_array(array, chunks=(*array.shape[:-2], 2048, 2048), name=False)


@lru_cache(maxsize=1)
def _open_table(file: Folder, version: str) -> ds.Dataset:
    """A table is kept open while its ``version`` lasts, since each opening parses its footer."""
    import pyarrow.dataset as ds

    return ds.dataset(file.path, filesystem=None if file.is_local else file.fs)
