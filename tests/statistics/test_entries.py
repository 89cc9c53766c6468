import numpy as np
import pandas as pd
import pytest

from wsi_pipeline import UsageError
from wsi_pipeline.statistics.entries import read_covariate, read_events, read_levels, read_times


def column(typed, name="outcome"):
    entries = [entry or None for entry in typed.split("|")]
    return pd.Series(entries, pd.Index(list("abcdefgh"[: len(entries)]), name="patient"), name=name)


@pytest.mark.parametrize(
    "typed",
    [
        "1|0|",
        "1.0|0,0|NA",
        "Dead| alive |unknown",
        "YES|no|?",
        "TRUE|False|n/a",
        "1:DECEASED|0:LIVING|[Not Available]",
        "relapse|Lost to follow-up|-",
        "died|0|#N/A",
    ],
)
def test_events_as_people_type_them(typed):
    np.testing.assert_array_equal(read_events(column(typed)), [1, 0, np.nan])


@pytest.mark.parametrize(
    "typed",
    [
        "12.5|1250|",
        "12,5|1250|NA",
        "12,50|1250,0|.",
        "12,5 months|1250 Months|-",
        "1.25e1|1250.000|n.a.",
    ],
)
def test_times_as_people_type_them(typed):
    np.testing.assert_array_equal(read_times(column(typed)), [12.5, 1250, np.nan])


@pytest.mark.parametrize(
    ("read", "typed", "name", "named"),
    [
        (read_events, "1|2|1", "status", "'2' for patient b"),
        (read_events, "dead|alive|ded", "status", "'ded' for patient c"),
        (read_events, "dead|no", "alive", "'no' for patient b"),
        (read_times, "12|>60", "months", "'>60' for patient b"),
        (read_times, "-3|4", "months", "'-3' for patient a"),
        (read_times, "2021-03-04|4", "months", "'2021-03-04' for patient a"),
        (read_times, "980|1,250", "days", "'1,250' for patient b"),
        (read_times, "980|1.250", "days", "'1.250' for patient b"),
        (read_times, "12,5|1.250", "days", "'1.250' for patient b"),
        (read_times, "3 months|2 years|5 months", "time", "'2 years' for patient b"),
        (read_times, "3|1e999", "time", "'1e999' for patient b"),
        (read_covariate, "41|52|63|74|55|66|>89", "age", "'>89' for patient g"),
    ],
)
def test_an_entry_that_would_need_a_guess_is_named(read, typed, name, named):
    with pytest.raises(UsageError, match=f"Column '{name}' has {named}"):
        read(column(typed, name))


@pytest.mark.parametrize(
    ("typed", "levels"),
    [
        ("High|low|high|Intermediate| high|NA", ["low", "Intermediate", "high"]),
        ("drug A|Vehicle|drug B", ["Vehicle", "drug A", "drug B"]),
        ("100 mg|10 mg|none|2.5 mg", ["none", "2.5 mg", "10 mg", "100 mg"]),
        ("+|-|++", ["-", "+", "++"]),
        ("Gené|Gene\u0301|Gené|north|North.|north", ["Gené", "north"]),
        ("b|-|a", ["a", "b"]),
        ("3|1.0|1|2", ["1", "2", "3"]),
        ("III|I|IV|II", ["I", "II", "III", "IV"]),
    ],
)
def test_levels_start_from_a_natural_reference(typed, levels):
    assert read_levels(column(typed)).cat.categories.tolist() == levels


def test_a_reference_is_chosen_by_name():
    assert read_levels(column("low|High"), "high").cat.categories.tolist() == ["High", "low"]
    with pytest.raises(UsageError, match=r"no group 'hi'\. Choose from low, High"):
        read_levels(column("low|High"), "hi")


def test_covariates_are_numbers_or_levels():
    np.testing.assert_array_equal(read_covariate(column("61,5|70|")), [61.5, 70, np.nan])
    assert read_covariate(column("1|2|3a|3b")).cat.categories.tolist() == ["1", "2", "3a", "3b"]
    assert read_covariate(column("1a|1b|2a|2b|3a|3b|4a")).nunique() == 7
