"""A table of true cell types against those that were given."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Confusion:
    """Tables add up: ``sum(tables, Confusion())``."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of nuclei, by their true type and the given one."""

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(self.counts + other.counts)

    @property
    def table(self) -> dict[str, dict[str, int]]:
        """The counts of each true type's nuclei, by the type that they were given."""
        names = sorted({name for pair in self.counts for name in pair})
        marked = sorted({true for true, _ in self.counts})
        return {true: {given: self.counts[true, given] for given in names} for true in marked}

    @property
    def recalls(self) -> dict[str, float]:
        return {true: row[true] / sum(row.values()) for true, row in self.table.items()}

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean of the recalls; None for an empty table."""
        return sum(self.recalls.values()) / len(self.recalls) if self.counts else None

    def __str__(self) -> str:
        if not self.counts:
            return "No nuclei were compared."
        table = self.table
        rows = [["true, called:", *next(iter(table.values())), "recall"]]
        rows += [
            [true, *map("{:,}".format, row.values()), f"{self.recalls[true]:.2f}"]
            for true, row in table.items()
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        ]
        return "\n".join([*lines, f"Balanced accuracy: {self.balanced_accuracy:.3f}"])
