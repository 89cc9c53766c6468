"""What is normal for one slide's clean tissue: the yardstick for its artefacts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.windows import grow, over_window
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.stain.settings import StainPrior
from wsi_pipeline.tissue.square_features import DETAIL_PER_LEVEL, Densities, SquareFeatures

_SOFT = 0.36
"""The sharpness of tissue under a Gaussian blur of about 0.75 µm, from which nuclei are lost and
grow by a tenth. Slides that are in focus have 0.5 to 1."""


class Norms(Record):
    """Densities are in thousandths. With the defaults only unmistakable ink is abnormal."""

    square_um: float
    coolest: float
    """The most red per green density that any of the stains has."""
    warm_stain: bool
    """A stain is brown, orange or brick red."""
    red_slope: float = 1.15
    blue_slope: float = 0.95
    """Red and blue density per green density: a little more than a typical square has."""
    greyness: float = 1.0
    """Weakest per strongest channel, which nine in ten of squares' darkest spots stay under."""
    floor: int = 1000
    mean: int = 1000
    """Green density, of the lightest spot and on average, that three in four squares stay under."""
    sharpness: float | None = None
    """What the sharpest quarter of the tissue exceeds."""
    soft_share: float = 0.0
    """The share of the tissue that is too blurred for its nuclei to be measured truly."""

    @classmethod
    def of_stains(cls, priors: Sequence[StainPrior], *, mpp: float) -> Self:
        """The norms that hold before any tissue is seen."""
        vectors = [prior.vector for prior in priors]
        return cls(
            square_um=round(mpp * SQUARE_PX, 3),
            coolest=round(max(red / max(green, 0.01) for red, green, _ in vectors), 2),
            warm_stain=any(blue > 0.7 * green for _, green, blue in vectors),
        )

    def squares(self, length_um: float) -> int:
        """A length in whole squares, at least one."""
        return max(1, int(length_um / self.square_um + 0.5))

    @property
    def cool_stain(self) -> bool:
        """A stain is green or sky blue, so that hue is no proof of ink."""
        return self.coolest > 1.3

    @property
    def shows_gaps(self) -> bool:
        """Pixels are fine enough to show the gaps between nuclei. If not, only hue can tell."""
        return self.square_um <= 2.5 * SQUARE_PX

    @property
    def soft(self) -> float:
        """The sharpness under which blur tells. Pixels under 0.5 µm look softer in proportion."""
        return _SOFT * min(1, self.square_um / 8)

    @property
    def out_of_focus(self) -> bool:
        """Nearly all of the tissue is soft, so the mask has nothing sharper to keep instead."""
        return self.soft_share >= 0.7


def measure_sharpness(squares: SquareFeatures, norms: Norms) -> NDArray[np.float64]:
    """Fine over coarse detail in windows of 40 µm; infinite where there is nothing to focus on.

    Being a ratio, it does not follow the strength of the stain.
    """
    size = max(3, norms.squares(40))
    fine, coarse = over_window(np.add, squares.detail.astype(np.int32), size)
    level = DETAIL_PER_LEVEL * size**2
    above_noise = np.maximum(fine - 0.4 * level, 0)
    return np.where(coarse > 3 * level, above_noise / np.maximum(coarse, 1), np.inf)


def learn_norms(
    images: Sequence[tuple[SquareFeatures, NDArray[np.bool_]]], glass: Colour, first: Norms
) -> Norms:
    """The norms of the marked squares of some images."""
    parts = [np.empty((6, 0))]
    for squares, tissue in images:
        mean, lightest, darkest = Densities.of(squares, glass)
        red, _, blue = np.maximum(*(part / np.maximum(part[1], 50) for part in (mean, lightest)))
        greyness = darkest.min(axis=0) / np.maximum(darkest.max(axis=0), 150)
        maps = (red, blue, lightest[1], mean[1], greyness, measure_sharpness(squares, first))
        # Ink on bare glass has no structure, and must not pass for the norm.
        structured = grow((darkest - lightest).max(axis=0) >= 30, 1)
        parts.append(np.stack(maps)[:, tissue & structured])
    red, blue, floor, green, greyness, sharpness = np.concatenate(parts, axis=1)
    if not green.size:
        return first
    focused = sharpness[np.isfinite(sharpness)]
    learnt = {
        "red_slope": _quantile(red + 0.1, 0.4),
        "blue_slope": _quantile(blue + 0.08, 0.4),
        "greyness": _quantile(greyness, 0.9),
        "floor": int(_quantile(floor, 0.75)),
        "mean": int(_quantile(green, 0.75)),
        "sharpness": _quantile(focused, 0.75) if focused.size else None,
        "soft_share": _soft_share(focused, first.soft) if focused.size else 0.0,
    }
    return first.model_copy(update=learnt)


def _soft_share(sharpness: NDArray[np.float64], soft: float) -> float:
    """Smooth tissue can be soft in places. Blur is so all over, or far softer than the rest."""
    best = _quantile(sharpness, 0.75)
    limit = soft if best < 1.08 * soft else min(soft, 0.6 * best)
    return round(float(np.mean(sharpness < limit)), 3)


def _quantile(values: NDArray[np.float64], share: float) -> float:
    return round(float(np.quantile(values, share, method="lower")), 3)
