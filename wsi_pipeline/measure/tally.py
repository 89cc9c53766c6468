"""Distributions of nuclear measures that can be added up without going back to the nuclei.

Everything is counted in integers, so a tally depends neither on the order of the nuclei nor on
how they were batched, and a patient's tally is exactly the sum of the slides' tallies.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self, TypedDict

import numpy as np

PERCENTILES = {"p10": 10, "p25": 25, "median": 50, "p75": 75, "p90": 90}
STATISTICS = ("mean", "sd", *PERCENTILES)

# A bin for each thousandth below 1, then one for each value of three significant digits.
_STEPS = np.array([0.001, 0.01, 0.1, 1.0, 10.0])
BIN_VALUES = np.concatenate(
    [np.arange(100) * _STEPS[0], *(np.arange(100, 1000) * step for step in _STEPS)]
).round(3)
_BINS = len(BIN_VALUES)
_SUM_SCALE = 1_000_000
_NOT_MEASURED = -1


class Described(TypedDict):
    """A tally as it is reported."""

    nuclei: int
    flagged: list[int]
    values: list[list[float | None]]
    """The `STATISTICS` of each measure."""


class StoredTally(Described):
    sums: list[int]
    histograms: str


class Binned(NamedTuple):
    """A batch of nuclei, ready for any subset of them to be tallied."""

    keys: np.ndarray
    """(measure, nucleus): the bin, numbered through all measures; -1 where not measured."""
    amounts: np.ndarray
    """(measure, nucleus): the value in millionths; 0 where not measured."""
    flags: np.ndarray
    """Whether each counted column is true of each nucleus, as (columns, nuclei)."""

    @classmethod
    def of(cls, measures: Sequence[np.ndarray], flags: Sequence[np.ndarray]) -> Self:
        """Bin one float64 array for each measure. NaN stands for "not measured"."""
        keys = np.empty((len(measures), len(measures[0])), np.int32)
        amounts = np.empty(keys.shape, np.int64)
        for index, values in enumerate(measures):
            missing = np.isnan(values)
            values = np.where(missing, 0.0, values).clip(0, BIN_VALUES[-1])
            decade = sum((values >= limit).view(np.uint8) for limit in (1, 10, 100, 1000))
            decade = np.asarray(decade, np.intp)
            keys[index] = np.rint(values / _STEPS[decade]) + (900 * decade + index * _BINS)
            keys[index, missing] = _NOT_MEASURED
            amounts[index] = np.rint(values * _SUM_SCALE)
        return cls(keys, amounts, np.array(flags, bool).reshape(len(flags), keys.shape[1]))

    def rows(self, rows: np.ndarray) -> "Binned":
        return Binned(*(part.take(rows, axis=1) for part in self))


class Tally(NamedTuple):
    """The sparse histograms and the sums of each measure over some nuclei."""

    nuclei: int
    flagged: np.ndarray
    """For each counted column, the nuclei for which it is true."""
    sums: np.ndarray
    keys: np.ndarray
    """The occupied bins, ascending, numbered through all measures."""
    counts: np.ndarray

    @classmethod
    def of(cls, binned: Binned) -> Self:
        keys, counts = np.unique(binned.keys, return_counts=True)
        measured = keys != _NOT_MEASURED
        flagged, sums = binned.flags.sum(axis=1), binned.amounts.sum(axis=1)
        return cls(binned.keys.shape[1], flagged, sums, keys[measured], counts[measured])

    @classmethod
    def empty(cls, measures: int, flags: int) -> Self:
        return cls.of(Binned.of([np.empty(0)] * measures, [np.empty(0)] * flags))

    def plus(self, other: "Tally") -> "Tally":
        """The tally of both sets of nuclei, which have the same measures."""
        if not self.nuclei:
            return other
        keys = np.concatenate([self.keys, other.keys])
        dense = np.bincount(keys, np.concatenate([self.counts, other.counts]))
        keys = np.flatnonzero(dense > 0)
        return Tally(
            self.nuclei + other.nuclei,
            self.flagged + other.flagged,
            self.sums + other.sums,
            keys,
            dense[keys].astype(np.int64),
        )

    def describe(self) -> Described:
        """The counts, and the `STATISTICS` of each measure.

        A percentile is that of the binned values, interpolated as NumPy's is. What too few
        nuclei leave undefined is None.
        """
        measure, bins = np.divmod(self.keys, _BINS)
        values = BIN_VALUES[bins]
        size = len(self.sums)
        number = np.bincount(measure, self.counts, size)
        table = np.full((size, len(STATISTICS)), np.nan)
        if len(values):
            with np.errstate(invalid="ignore", divide="ignore"):
                table[:, 0] = self.sums / _SUM_SCALE / number
                centre = np.bincount(measure, self.counts * values, size) / number
                squares = np.bincount(measure, self.counts * (values - centre[measure]) ** 2, size)
                table[:, 1] = np.where(number > 1, np.sqrt(squares / (number - 1)), np.nan)
            rank = np.outer(number - 1, list(PERCENTILES.values())) / 100
            first = (np.cumsum(number) - number)[:, None]
            ends = np.cumsum(self.counts)
            below, above = (
                values.take(ends.searchsorted(first + side(rank), "right"), mode="clip")
                for side in (np.floor, np.ceil)
            )
            table[:, 2:] = below + (above - below) * (rank % 1)
            table[number == 0] = np.nan
        rounded = np.where(np.isnan(table), None, table.round(5))  # type: ignore[call-overload]
        return {"nuclei": self.nuclei, "flagged": self.flagged.tolist(), "values": rounded.tolist()}

    def share_above(self, measure: int, limit: float) -> float | None:
        """The share of the values of the measure with this index that are over a limit."""
        measures, bins = np.divmod(self.keys, _BINS)
        counts = self.counts * (measures == measure)
        total = int(counts.sum())
        return round(int(counts[BIN_VALUES[bins] > limit].sum()) / total, 6) if total else None

    def to_json(self) -> StoredTally:
        """`describe`, with what `from_json` needs to give this tally back."""
        packed = np.concatenate([np.diff(self.keys, prepend=0), self.counts]).astype("<u4")
        histograms = base64.b64encode(zlib.compress(packed.tobytes(), 3)).decode()
        return {**self.describe(), "sums": self.sums.tolist(), "histograms": histograms}

    @classmethod
    def from_json(cls, stored: StoredTally) -> Self:
        packed = np.frombuffer(zlib.decompress(base64.b64decode(stored["histograms"])), "<u4")
        steps, counts = packed.astype(np.int64).reshape(2, -1)
        sums = np.array(stored["sums"], np.int64)
        return cls(
            stored["nuclei"], np.array(stored["flagged"], np.int64), sums, steps.cumsum(), counts
        )
