"""The plots of a slide's report."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.measure.tally import BIN_VALUES, Tally
from wsi_pipeline.report.page import hex_colour, stain_colour
from wsi_pipeline.report.plots import Plot
from wsi_pipeline.stain.colour import hsv_to_density
from wsi_pipeline.stain.hue_mixture import VonMises
from wsi_pipeline.stain.model import StainModel

MIXTURE_COLOUR = "#1f2330"
ACHROMATIC_COLOUR = "#8b91a1"


def hue_plot(model: StainModel) -> Plot:
    """The hue histogram, each bin in its own hue, under the mixture and its components.

    The circle is cut where it is emptiest, and hues that hold next to nothing are left out.
    """
    shares = np.divide(model.hue_histogram, sum(model.hue_histogram))
    bins, width = len(shares), 360 / len(shares)
    near = np.convolve(np.tile(shares, 3), np.ones(bins // 6 + 1), "same")[bins : 2 * bins]
    order = np.arange(bins) + np.argmin(near)
    first, last = np.searchsorted(np.cumsum(shares[order % bins]), [0.002, 0.998])
    shown = order[max(first - bins // 18, 0) : last + bins // 18 + 1]
    edges, heights = (np.append(shown, shown[-1] + 1) - 0.5) * width, shares[shown % bins] / width

    mixture, hues = model.mixture, np.linspace(edges[0], edges[-1], 240)
    fitted = VonMises(
        np.array(mixture.weights), np.radians(mixture.means_deg), np.array(mixture.kappas)
    )
    components = fitted.densities(np.radians(hues)) * np.pi / 180
    plot = Plot(
        (edges[0], edges[-1]),
        (0, 105 * max(heights.max(), components.sum(axis=0).max())),
        x_label="Hue",
        y_label="Share of colour, % per degree",
        x_ticks=[(hue, f"{hue % 360}°") for hue in range(0, 720, 30) if edges[0] < hue < edges[-1]],
    )
    tints = 255 * 10 ** -hsv_to_density(np.radians(shown * width), 0.55, 0.92)
    plot.bars(edges, 100 * heights, list(map(hex_colour, tints)))
    colours = [*map(stain_colour, model.vectors[: len(components) - 1]), ACHROMATIC_COLOUR]
    for component, colour in zip(components, colours, strict=True):
        plot.line(hues, 100 * component, colour, dashed=True)
    plot.line(hues, 100 * components.sum(axis=0), MIXTURE_COLOUR)
    return plot


def histogram_plot(
    tally: Tally,
    measure: int,
    *,
    label: str,
    colour: str,
    quantum: float,
    marks: Sequence[float] = (),
) -> Plot | None:
    """The distribution of one measure, up to its 99.5th percentile, with dashed lines at ``marks``.

    Values are multiples of ``quantum``. So are the bars, or they would alternate in height.
    """
    measures, bins = np.divmod(tally.keys, len(BIN_VALUES))
    values: NDArray[np.float64] = BIN_VALUES[bins[measures == measure]]
    counts = tally.counts[measures == measure]
    if not len(values):
        return None
    high = max([values[np.searchsorted(np.cumsum(counts), 0.995 * counts.sum())], *marks, quantum])
    width = quantum * np.ceil(high / quantum / np.clip(2 * np.sqrt(counts.sum()), 10, 60))
    edges = np.arange(int(high / width) + 3) * width - quantum / 2
    heights = np.histogram(values, edges, weights=counts)[0]
    top = max(1.05 * heights.max(), 5)
    plot = Plot((0, edges[-1]), (0, top), x_label=label, y_label="Nuclei")
    plot.bars(edges, heights, colour)
    for mark in marks:
        plot.line([mark, mark], [0, top], MIXTURE_COLOUR, dashed=True)
    return plot
