"""What is normal for one slide's clean tissue: the yardstick for its artefacts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.records import Record
from wsi_pipeline.slide.cell_features import DETAIL_PER_LEVEL, CellFeatures, Densities
from wsi_pipeline.slide.grid import CELL_PX
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.slide.windows import over_window
from wsi_pipeline.stain.settings import StainPrior

BLURRED = 0.27
"""The sharpness of tissue under a Gaussian blur of about 1 µm."""


class Norms(Record):
    """Densities are in thousandths. With the defaults only unmistakable ink is abnormal."""

    cell_um: float
    cool_stain: bool
    """A stain is green or sky blue, so that hue is no proof of ink."""
    warm_stain: bool
    """A stain is brown, orange or brick red."""
    red_slope: float = 1.0
    blue_slope: float = 0.9
    """Red and blue density per green density: a little more than in cells' lightest spots."""
    greyness: float = 1.0
    """Weakest per strongest channel, which nine in ten of cells' darkest spots stay under."""
    floor: int = 1000
    mean: int = 1000
    """Green density, of the lightest spot and on average, that three in four cells stay under."""
    sharpness: float | None = None
    """What the sharpest quarter of the tissue exceeds."""

    @classmethod
    def of_stains(cls, priors: Sequence[StainPrior], *, mpp: float) -> Self:
        """The norms that hold before any tissue is seen."""
        vectors = [prior.vector for prior in priors]
        return cls(
            cell_um=round(mpp * CELL_PX, 3),
            cool_stain=any(red > 1.3 * green for red, green, _ in vectors),
            warm_stain=any(blue > 0.7 * green for _, green, blue in vectors),
        )

    def cells(self, length_um: float) -> int:
        """A length in whole cells, at least one."""
        return max(1, int(length_um / self.cell_um + 0.5))

    @property
    def shows_gaps(self) -> bool:
        """Pixels are fine enough to show the gaps between nuclei. If not, only hue can tell."""
        return self.cell_um <= 2.5 * CELL_PX

    @property
    def reach(self) -> int:
        """How many cells away something can affect a cell's class: at most a line's length."""
        ink = self.cells(40) + self.cells(48) + self.cells(8) - 1
        return max(12 * self.cells(8) + self.cells(48) - 6 * self.cells(8), ink, 12)

    @property
    def out_of_focus(self) -> bool:
        """Even the best parts are blurred. Pixels under 0.5 µm look softer in proportion."""
        limit = 0.9 * BLURRED * min(1, self.cell_um / 8)
        return self.sharpness is not None and self.sharpness < limit


def measure_sharpness(cells: CellFeatures, norms: Norms) -> NDArray[np.float64]:
    """Fine over coarse detail in windows of 40 µm; infinite where there is nothing to focus on.

    Being a ratio, it does not follow the strength of the stain.
    """
    size = max(3, norms.cells(40))
    fine, coarse = over_window(np.add, cells.detail.astype(np.int32), size)
    level = DETAIL_PER_LEVEL * size**2
    above_noise = np.maximum(fine - 0.6 * level, 0)
    return np.where(coarse > 2 * level, above_noise / np.maximum(coarse, 1), np.inf)


def learn_norms(
    images: Sequence[tuple[CellFeatures, NDArray[np.bool_]]], glass: Colour, first: Norms
) -> Norms:
    """The norms of the marked cells of some images."""
    parts = [np.empty((6, 0))]
    for cells, tissue in images:
        mean, lightest, darkest = Densities.of(cells, glass)
        greyness = darkest.min(axis=0) / np.maximum(darkest.max(axis=0), 150)
        maps = (*lightest, mean[1], greyness, measure_sharpness(cells, first))
        parts.append(np.stack(maps)[:, tissue])
    red, green, blue, mean_green, greyness, sharpness = np.concatenate(parts, axis=1)
    if not green.size:
        return first
    # Hue is noise where there is hardly any stain, and the darkest cells may be the ink itself.
    tinted = green >= min(_quantile(green, 0.75), 150)
    focused = sharpness[np.isfinite(sharpness)]
    learnt = {
        "red_slope": _quantile(red[tinted] / np.maximum(green[tinted], 20) + 0.15, 0.5),
        "blue_slope": _quantile(blue[tinted] / np.maximum(green[tinted], 20) + 0.08, 0.5),
        "greyness": _quantile(greyness, 0.9),
        "floor": int(_quantile(green, 0.75)),
        "mean": int(_quantile(mean_green, 0.75)),
        "sharpness": _quantile(focused, 0.75) if focused.size else None,
    }
    return first.model_copy(update=learnt)


def _quantile(values: NDArray[np.float64], share: float) -> float:
    return round(float(np.quantile(values, share, method="lower")), 3)
