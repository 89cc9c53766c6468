"""Simulated tables of patients, in which what differs is known."""

import numpy as np
import pandas as pd
from scipy import special

KINDS = ("area_um2_median", "area_um2_sd", "share_of_nuclei", "nuclei_per_mm2", "large_fraction")
PLANTED = "type0_area_um2_median"
"""The feature that carries the effects. Its standard deviation within a group is 5."""


def simulate_cohort(seed, *, sizes=(30, 30), features=40, difference=0.0, hazard_ratio=1.0):
    """A table such as features.csv, with a ``group``, ``lab``, ``age``, ``months`` and ``died``.

    Features are correlated within a type, and a twentieth of the entries are empty. Some are
    normal, densities are log-normal, and fractions are skewed, as those of real cohorts are.
    ``difference`` is added to the planted feature in the last group, and ``hazard_ratio`` is
    for each of its standard deviations.
    """
    rng, count = np.random.default_rng(seed), sum(sizes)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    table = {
        "patient_id": [f"P{number:04}" for number in range(count)],
        "group": [f"g{number}" for number in groups],
        "lab": rng.choice(["north", "south"], count),
        "age": rng.normal(60, 10, count).round(),
    }
    for index in range(features):
        kind, measure = divmod(index, len(KINDS))
        if measure == 0:
            common = rng.normal(size=count)
        z = 0.6 * common + 0.8 * rng.normal(size=count)
        values = (
            40 + 5 * z,
            12 * np.exp(0.3 * z),
            special.expit(z - 1),
            1000 * np.exp(0.7 * z),
            special.expit(z - 3),
        )[measure]
        if index == 0:
            times = rng.exponential(50 / hazard_ratio**z)
            values = values + difference * (groups == groups[-1])
        table[f"type{kind}_{KINDS[measure]}"] = np.where(rng.random(count) < 0.05, np.nan, values)
    ends = rng.uniform(20, 120, count)
    table |= {"months": np.minimum(times, ends).round(1), "died": (times < ends).astype(int)}
    return pd.DataFrame(table)
