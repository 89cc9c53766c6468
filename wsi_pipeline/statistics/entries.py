"""Columns as people type them, read as numbers, events or levels.

Each reader takes a Series of text, indexed by patient and named after its column. It gives NaN
for an empty entry, and refuses an entry that it would have to guess at.
"""

import re
from typing import NoReturn

import pandas as pd

from wsi_pipeline.cohort.manifest import NOT_AVAILABLE
from wsi_pipeline.cohort.spreadsheet import NUMBER
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.words import abridged

_EMPTY = NOT_AVAILABLE | {
    *("--", "–", "—", ".", "?", "n.a.", "n.a", "n.d.", "nd", "<na>", "missing", "unknown", "unk"),
    *("not available", "not known", "[not available]", "[unknown]"),
}
_FLAGS = dict.fromkeys(("1", "yes", "y", "true", "t", "x", "ja", "oui", "wahr"), 1) | dict.fromkeys(
    ("0", "no", "n", "false", "f", "none", "nein", "non", "falsch"), 0
)
_EVENT = re.compile(
    r"(1:)?(dead|died|death|deceased|expired|dod|event|relapsed?|recurred|recurrence"
    r"|progress(ed|ion)|recurred/progressed)"
)
_CENSORED = re.compile(
    r"(0:)?(alive|living|censored|ned|awd|lost( to follow.?up)?|disease.?free"
    r"|no (event|relapse|recurrence|progression))"
)
_NAMES_THE_LIVING = re.compile(r"(is.?)?(alive|living|surviv(ed|or))", re.IGNORECASE)

_UNIT = re.compile(r"(?<=\d)\s*([^\W\d]+\.?|%)$")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})")
"""A number whose one comma or point could mark thousands."""
_FEW_LEVELS = 5
_LEVEL_ORDER = (
    r"controls?|ctrl|vehicle|placebo|sham|untreated|normal|healthy|benign|wt|wild.?type|none"
    r"|no|false|absent|neg(ative)?|-",
    r"low|mild|well",
    r"intermediate|medium|mid|moderate",
)
"""Levels with these names come first, in this order, so that the first is a natural reference."""


def column_key(name: str) -> str:
    """A column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


def folded(entries: pd.Series) -> pd.Series:
    """The entries in lower case, with single spaces, and without a last full stop or ".0"."""
    plain = entries.astype(object).fillna("").astype(str).str.normalize("NFKC").str.casefold()
    plain = plain.str.split().str.join(" ").astype(str)
    plain = plain.str.replace(r"^(.*[a-z]{2})\.$", r"\1", regex=True)
    return plain.str.replace(r"^(\d+)[.,]0{1,2}$", r"\1", regex=True)


def read_numbers(entries: pd.Series) -> pd.Series:
    """Numbers with decimal points or commas, and perhaps one unit, such as "12,5 months"."""
    if pd.api.types.is_numeric_dtype(entries):
        numbers = entries.astype(float)
    else:
        typed = folded(entries).str.replace("\N{MINUS SIGN}", "-")
        typed = typed[~typed.isin(_EMPTY)]
        units = typed.str.extract(_UNIT)[0].str.rstrip("s.").dropna()
        if units.nunique() > 1:
            _refuse(entries, units.index[units != units.mode()[0]], "Use one unit for all.")
        typed = typed.str.replace(_UNIT, "", regex=True)
        pointed = typed.str.replace(",", ".")
        _refuse_any(entries, ~pointed.str.fullmatch(NUMBER.pattern), "Write a number, or nothing.")
        _refuse_any(entries, _may_be_thousands(typed), "Write it without a mark for thousands.")
        numbers = pointed.astype(float).reindex(entries.index)
    _refuse_any(entries, numbers.abs() > 1e100, "Write a finite number, or nothing.")
    return numbers


def _may_be_thousands(typed: pd.Series) -> pd.Series:
    """Which numbers are such as 1,250 or 1.250, where the rest of the column leaves that open."""
    grouped, commas = typed.str.fullmatch(_GROUPED.pattern), typed.str.contains(",")
    others = typed[~grouped]
    if others.str.contains(",").any():
        return grouped & ~commas
    # A point is taken for a decimal one, but not among whole numbers in the hundreds.
    among_hundreds = others.str.fullmatch(r"\d+").all() and others.str.len().eq(3).any()
    return grouped & (commas | among_hundreds)


def read_times(entries: pd.Series) -> pd.Series:
    """Follow-up times, from 0 up."""
    times = read_numbers(entries)
    _refuse_any(entries, times < 0, "A follow-up time cannot be negative. Correct it.")
    return times


def read_events(entries: pd.Series) -> pd.Series:
    """1 for an event and 0 for censoring, from 1/0, yes/no, dead/alive and the like."""
    typed = folded(entries)
    events = typed.map(_FLAGS).astype(float)
    if _NAMES_THE_LIVING.fullmatch(str(entries.name)):
        advice = "That could mean either outcome in a column of this name. Write dead or alive."
        _refuse_any(entries, events.notna(), advice)
    events[typed.str.fullmatch(_EVENT.pattern)] = 1
    events[typed.str.fullmatch(_CENSORED.pattern)] = 0
    advice = "Write 1, yes or dead for an event; 0, no or alive for none; or nothing."
    _refuse_any(entries, events.isna() & ~typed.isin(_EMPTY), advice)
    return events


def read_levels(entries: pd.Series, reference: str | None = None) -> pd.Series:
    """A categorical Series whose first level is the ``reference``, or else a natural one.

    Case and spacing do not matter, and each level keeps its commonest spelling.
    """
    keys = folded(entries)
    # "None" is a treatment, and "-" is a result where others are "+".
    levels = {"none", *["-"] * keys.str.fullmatch(r"\++").any().item()}
    keys = keys[~keys.isin(_EMPTY - levels)]
    typed = (
        entries[keys.index].astype(str).str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    )
    spelling = {key: own.mode()[0] for key, own in typed.groupby(keys)}
    order = sorted(spelling, key=_level_order)
    if reference is not None:
        first = folded(pd.Series([reference]))[0]
        if first not in spelling:
            raise UsageError(
                f"Column {entries.name!r} has no group {reference!r}. "
                f"Choose from {abridged(spelling[key] for key in order)}."
            )
        order.sort(key=lambda key: key != first)
    named = keys.map(spelling).reindex(entries.index)
    return named.astype(pd.CategoricalDtype([spelling[key] for key in order])).rename(entries.name)


def _level_order(key: str) -> tuple[int, list[float | str]]:
    known = [
        bool(re.fullmatch(rf"({names})([ -](grade|dose|risk))?", key)) for names in _LEVEL_ORDER
    ]
    parts = re.split(r"(\d+(?:\.\d+)?)", key)
    return [*known, True].index(True), [
        float(one) if at % 2 else one for at, one in enumerate(parts)
    ]


def read_covariate(entries: pd.Series) -> pd.Series:
    """Numbers if the column has only those, and levels if it has few of them among other text.

    Many different numbers among text, such as ages with one ">89", are refused.
    """
    typed = folded(entries)
    typed = typed[~typed.isin(_EMPTY)]
    bare = typed.str.replace(",", ".")
    if bare.str.fullmatch(NUMBER.pattern).all() and len(typed):
        return read_numbers(entries)
    numbers = bare.str.replace(_UNIT, "", regex=True)
    numbers = numbers[numbers.str.fullmatch(NUMBER.pattern)]
    return read_numbers(entries) if numbers.nunique() > _FEW_LEVELS else read_levels(entries)


def _refuse_any(entries: pd.Series, wrong: pd.Series, advice: str) -> None:
    if wrong.any():
        _refuse(entries, wrong.index[wrong], advice)


def _refuse(entries: pd.Series, patients: pd.Index, advice: str) -> NoReturn:
    kind = entries.index.name
    found = abridged((f"{str(entries[one])!r} for {kind} {one}" for one in patients), most=3)
    raise UsageError(f"Column {entries.name!r} has {found}. {advice}")
