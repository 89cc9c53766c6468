"""Names and lists of them, as messages and reports write them."""

from collections.abc import Iterable, Mapping


def listed(words: Iterable[str]) -> str:
    """Some words as a sentence lists them: "a, b and c"."""
    every = list(words)
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def abridged(names: Iterable[object], most: int = 6) -> str:
    """Some names with commas between them, and the number of the rest."""
    every = list(map(str, names))
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def row_name(row: Mapping[str, object]) -> str:
    """What a table's row of a slide, or of a core, is called."""
    return f"{row['slide_id']} {row.get('core', '')}".strip()
