"""Known cells, mapped without pixels or files."""

import numpy as np
import shapely

from tests.cases.tumours import RADIUS_UM, TYPES, cover
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.spatial.account import Account
from wsi_pipeline.spatial.numbers import figures
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.survey import Ground, survey
from wsi_pipeline.spatial.tissues import Cells, Roles


class Mapped:
    """A section on a slide whose level-0 pixels are 1 µm wide."""

    def __init__(self, section, drawn=None, *, types=TYPES, regions=None, batches=1, **settings):
        grid = Grid(shape=(round(2 * section.side),) * 2, step=(0.5, 0.5), pixel_um=(0.5, 0.5))
        mask = cover(section.tissue, 8 * grid.squares.bottom, 8).astype(np.uint8)
        kinds = section.kinds * bool(types)
        kept = np.arange(len(kinds))
        if regions is not None:
            kept = kept[regions.assign(*section.centres.T) >= 0]
        parts = [
            Cells(
                section.centres[own].T,
                kinds[own],
                np.pi * RADIUS_UM.take(section.kinds[own], mode="clip") ** 2,
            )
            for own in (kept[start::batches] for start in range(batches))
        ]
        chosen = MapSettings(**settings)
        self.survey = survey(parts, Roles.of(types), Ground(grid, mask, regions), drawn, chosen)
        self.account = Account(self.survey, regions, [], chosen)
        self.places, self.zones = [self.account.add_nuclei(one) for one in parts][-1]
        self.points = shapely.points(parts[-1].positions_px.T)
        total, by_region = self.survey.squares_mm2.sum(), None
        if regions is not None:
            total, classes, each = regions.areas_mm2(mask > 0, grid)
            by_region = {"classes": classes, "regions": each}
        self.numbers = self.account.statistics(total, by_region)
        self.figures = figures(self.numbers["slide"])


def dice(one, other):
    return 2 * one.intersection(other).area / (one.area + other.area)
