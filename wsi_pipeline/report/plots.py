"""Small plots as inline SVG. They need no plotting library, which would slow every run's start."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike, NDArray

Ticks = Sequence[tuple[float, str]]


def round_step(at_least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is ``at_least`` this."""
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= at_least)


def round_ticks(low: float, high: float, *, most: int = 7) -> Ticks:
    """Round values within a range, with their labels."""
    step = round_step((high - low) / most)
    indices = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return [(index * step, f"{index * step:,.10g}") for index in indices]


def strip_offsets(count: int) -> NDArray[np.float64]:
    """Sideways places, from -0.5 to 0.5, that spread the dots of a strip plot evenly."""
    golden_ratio = 0.618034
    return (np.arange(count) * golden_ratio + 0.5) % 1 - 0.5


class Plot:
    """Axes to draw on, in data coordinates. In a template, ``{{ plot }}`` is the SVG.

    Labels and titles are escaped. Ticks are pairs of a value and its label.
    """

    def __init__(
        self,
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        *,
        x_label: str = "",
        y_label: str = "",
        x_ticks: Ticks | None = None,
        y_ticks: Ticks | None = None,
        size: tuple[int, int] = (520, 280),
    ) -> None:
        self._x_range, self._y_range = (
            (low, high) if high > low else (low - 0.5, low + 0.5)
            for low, high in (x_range, y_range)
        )
        self._size, self._labels = size, (x_label, y_label)
        self._x_ticks = round_ticks(*self._x_range) if x_ticks is None else x_ticks
        self._y_ticks = round_ticks(*self._y_range, most=5) if y_ticks is None else y_ticks
        widest = max((len(label) for _, label in self._y_ticks), default=0)
        self._left, self._right = 28 + 7 * widest, size[0] - 14
        self._top, self._bottom = 10, size[1] - (42 if x_label else 24)
        self._marks: list[Markup] = []

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, *, dashed: bool = False) -> None:
        points = " ".join(map("{},{}".format, self._x(x).tolist(), self._y(y).tolist()))
        mark = Markup('<polyline class="{}" stroke="{}" points="{}"/>')
        self._marks.append(mark.format("line dashed" if dashed else "line", colour, points))

    def bars(self, edges: ArrayLike, heights: ArrayLike, colours: str | Sequence[str]) -> None:
        """Bars from the axis, between consecutive edges."""
        x, tops = self._x(edges), self._y(heights)
        fills = [colours] * len(tops) if isinstance(colours, str) else colours
        bottom, sides = self._bottom, x.tolist()
        bars = (
            f'<path class="bar" fill="{escape(fill)}" '
            f'd="M{left:g} {bottom}V{top:g}H{right:g}V{bottom}z"/>'
            for left, right, top, fill in zip(sides, sides[1:], tops.tolist(), fills, strict=False)
            if top < bottom
        )
        self._marks.append(Markup("".join(bars)))

    def points(
        self, x: ArrayLike, y: ArrayLike, colour: str, *, titles: Iterable[str] | None = None
    ) -> None:
        """Dots, whose ``titles`` show under the pointer."""
        places = list(zip(self._x(x), self._y(y), strict=True))
        mark = Markup('<circle class="dot" cx="{:g}" cy="{:g}" r="3" fill="{}">{}</circle>')
        tips = (
            [""] * len(places)
            if titles is None
            else map(Markup("<title>{}</title>").format, titles)
        )
        self._marks += [
            mark.format(*place, colour, tip) for place, tip in zip(places, tips, strict=True)
        ]

    def __html__(self) -> Markup:
        (width, height), (x_label, y_label) = self._size, self._labels
        left, right, bottom = self._left, self._right, self._bottom
        xs = self._x([value for value, _ in self._x_ticks]).tolist()
        ys = self._y([value for value, _ in self._y_ticks]).tolist()
        parts = []
        for y, (_, label) in zip(ys, self._y_ticks, strict=True):
            parts += [_rule("grid", left, y, f"H{right}"), _text(left - 6, y + 4, label, "end")]
        parts += [*self._marks, _rule("axis", left, bottom, f"H{right}")]
        for x, (_, label) in zip(xs, self._x_ticks, strict=True):
            parts += [_rule("axis", x, bottom, "v4"), _text(x, bottom + 18, label)]
        parts.append(_text((left + right) / 2, height - 5, x_label))
        parts.append(
            f'<g transform="rotate(-90)">{_text(-(self._top + bottom) / 2, 13, y_label)}</g>'
        )
        svg = Markup('<svg class="plot" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        description = " by ".join(filter(None, (y_label, x_label)))
        return svg.format(width, height, description, Markup("".join(parts)))

    def _x(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(values), self._x_range, (self._left, self._right)).round(1)

    def _y(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.interp(np.asarray(values), self._y_range, (self._bottom, self._top)).round(1)


def _text(x: float, y: float, label: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(label)}</text>'


def _rule(kind: str, x: float, y: float, path: str) -> str:
    return f'<path class="{kind}" d="M{x:g} {y:g}{path}"/>'
