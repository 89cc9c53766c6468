"""features.csv: a wide row for each patient and organ, with what a pathologist would name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from wsi_pipeline.classification.cell_types import INFLAMMATORY, column_names, family_of
from wsi_pipeline.cohort.columns import COUNTS, Row, Table
from wsi_pipeline.cohort.parts import Subject, whole, zones
from wsi_pipeline.cohort.patient_rows import folded
from wsi_pipeline.cohort.slide_rows import rounded
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.spatial.names import TISSUES

MIN_NUCLEI = 30
"""A feature that describes fewer nuclei than this is empty."""
MIN_MM2 = 0.01
"""A density in less tissue than this is empty."""
LARGE_UM2 = 60

NUCLEAR = {
    "area_um2_median": "median nuclear area (µm²)",
    "area_um2_sd": "SD of nuclear area (µm²)",
    "large_fraction": f"fraction of nuclei over {LARGE_UM2} µm²",
    "eccentricity_median": "median eccentricity",
    "irregularity_median": "median irregularity",
    "chromatin_texture_median": "median chromatin texture",
}
_COMPOSITION = {"share_of_nuclei": "share of all nuclei", "nuclei_per_mm2": "nuclei per mm²"}
_SCORES = {
    "positive_fraction": "positive fraction",
    "hotspot_positive_fraction": "positive fraction in the hot spot",
    "h_score": "H-score",
    "allred_score": "Allred score",
}
_TUMOUR_SCORES = {
    "tumour_positive_fraction": "positive fraction of the tumour cells",
    "tumour_h_score": "H-score of the tumour cells",
}
_PLACES = {
    "epithelium": "epithelium",
    "stroma": "stroma",
    "centre": "tumour's centre",
    "inner_margin": "inner margin",
    "outer_margin": "outer margin",
    "outside": "tissue beyond the margin",
}
_OF_TISSUE = {
    "stromal_til_percent": "Stromal TILs (%)",
    "tumour_stroma_fraction": "Stroma's fraction of the tumour",
    "lymphoid_aggregates_per_mm2": "Lymphoid aggregates per mm²",
}
_ENDINGS = (
    NUCLEAR
    | _COMPOSITION
    | _SCORES
    | _TUMOUR_SCORES
    | {"positive_per_mm2": "positive cells per mm²"}
)
_ENDINGS |= {f"per_mm2_{name}": f"cells per mm² in the {place}" for name, place in _PLACES.items()}
_FEATURE = re.compile(rf"(.+?)_({'|'.join(_ENDINGS)})")

SCAN = ("slide_format", "slide_mpp", "tumour_source")
"""What is known of how a patient's slides were scanned and mapped."""
_OUTCOME = ("run_status", "reason")
UNLIKE = "analysed differently"
_UNLIKE = f"The {{}} slides were {UNLIKE} from most: see their {{}} in patients.csv."
_UNDRAWN = "Of the {} slides, only those with a drawn tumour are used."
_WAY = ("stain_names", "settings_digest", "analysed_within", "compartment")
_H_AND_E = "hematoxylin eosin"


def is_over_all_nuclei(name: str) -> bool:
    """Whether a feature mixes the cell types. `compare` tests such a one only if it is named."""
    return _snake(name) in (*NUCLEAR, "nuclei_per_mm2")


def feature_title(name: str) -> str | None:
    """A feature in words; None if features.csv has no feature of such a name."""
    name = _snake(name)
    if is_over_all_nuclei(name):
        return f"All nuclei: {_ENDINGS[name]}"
    if name not in _OF_TISSUE and (parts := _FEATURE.fullmatch(name)):
        return f"{parts[1].replace('_', ' ').capitalize()}: {_ENDINGS[parts[2]]}"
    return _OF_TISSUE.get(name)


def feature_table(patients: Sequence[Subject], typed: Sequence[str]) -> Table:
    """Lay each patient's pools side by side. ``typed`` are the users' columns.

    A column holds only numbers that can be compared: those of slides that were analysed as most
    of that organ and stain were. The row's ``reason`` names any others.
    """
    pooled = [one for one in patients if one.members]
    plain = Counter(one.row["stain_names"] for one in pooled if not _is_scored(one))
    main = _H_AND_E if _H_AND_E in plain or not plain else plain.most_common(1)[0][0]
    ways: dict[tuple[str, str], Counter[tuple[str, ...]]] = defaultdict(Counter)
    for one in pooled:
        ways[folded(one.row.get("organ")), _assay(one, main)][_way(one)] += 1
    usual = {key: counts.most_common(1)[0][0] for key, counts in ways.items()}

    units = defaultdict(list)
    for one in patients:
        units[one.row["patient_id"], folded(one.row.get("organ"))].append(one)
    rows, features = [], dict[str, None]()
    for (_, organ), subjects in units.items():
        chosen, reasons = {}, [subjects[0].row["reason"], subjects[0].row["qc_reason"]]
        for one in sorted(subjects, key=lambda one: one.row.get("tumour_source") == "drawn"):
            if not one.members:
                continue
            assay = _assay(one, main)
            pairs = zip(_WAY, _way(one), usual[organ, assay], strict=True)
            if unlike := [name for name, own, most in pairs if own != most]:
                reasons.append(_UNLIKE.format(assay or main, " and ".join(unlike)))
            else:
                reasons += [_UNDRAWN.format(assay or main)] * (assay in chosen)
                chosen[assay] = one
        row = {name: subjects[0].row.get(name) for name in (*typed, "run_status")}
        row["reason"] = " | ".join(filter(None, reasons)) or None
        measured = dict(
            pair for assay in sorted(chosen) for pair in _features(assay, chosen[assay])
        )
        features |= dict.fromkeys(measured)
        rows.append((row, _description(chosen[min(chosen)]) | measured if chosen else {}))

    # A pathologist's own score in the manifest must not take the place of ours, nor lose its own.
    known = [name for name in typed if any(row.get(name) for row, _ in rows) and name != "antibody"]
    names = {name: f"{name}_manifest" if name in features else name for name in (*known, *_OUTCOME)}
    columns = dict.fromkeys(["patient_id", *names.values(), *SCAN, *COUNTS.names, *features])
    joined = [{new: row[old] for old, new in names.items()} | own for row, own in rows]
    return Table(list(columns), joined, frozenset([*names.values(), "patient_id", *SCAN]))


def _is_scored(pool: Subject) -> bool:
    return bool(markers_in(pool.members[0].statistics["flags"]))


def _assay(pool: Subject, main: str) -> str:
    """What the names of a pool's features start with: its antibody, its stain, or nothing."""
    stains = pool.row["stain_names"] or ""
    if markers := markers_in(pool.members[0].statistics["flags"]):
        return folded(pool.row.get("antibody")) or markers[0].stain
    return "" if stains == main else _snake(stains.removeprefix("hematoxylin ") or "other")


def _way(pool: Subject) -> tuple[str, ...]:
    return tuple(pool.row.get(name) or "" for name in _WAY)


def _snake(name: str) -> str:
    return "_".join(name.casefold().split())


def _description(pool: Subject) -> Row:
    """The counts of a pool, and how its slides were scanned. Pixel sizes are to two digits."""
    slides = [member.row for member in pool.members]
    sizes = {f"{row['slide_mpp']:.2g}" for row in slides if row.get("slide_mpp")}
    formats = {row["slide_format"] for row in slides if row.get("slide_format")}
    row = {name: pool.row.get(name) for name in (*COUNTS.names, "tumour_source")}
    return row | {"slide_mpp": " ".join(sorted(sizes)), "slide_format": " ".join(sorted(formats))}


def _features(assay: str, pool: Subject) -> Iterator[tuple[str, float | None]]:
    enough = (pool.row.get("nuclei") or 0) >= MIN_NUCLEI
    found = _scores(pool) if _is_scored(pool) else _morphology(pool, with_all=not assay)
    for name, value in found:
        yield f"{assay}_{name}".removeprefix("_"), value if enough else None


def _ratio(amount: float | None, area_mm2: float | None) -> float | None:
    if amount is None or area_mm2 is None or area_mm2 < MIN_MM2:
        return None
    return rounded(amount / area_mm2)


def _if_enough(row: Row, name: str, nuclei: str = "nuclei") -> float | None:
    return row.get(name) if (row.get(nuclei) or 0) >= MIN_NUCLEI else None


def _morphology(pool: Subject, *, with_all: bool) -> Iterator[tuple[str, float | None]]:
    """Each type's nuclei and their number, the tissue that they make, and then all nuclei."""
    part = whole(pool.members)
    area = pool.members[0].statistics["measures"].index("area_um2")

    def nuclear(kind: str | None, own: Row) -> Row:
        own = own | {"large_fraction": part.tally(kind).share_above(area, LARGE_UM2)}
        return {name: _if_enough(own, name) for name in NUCLEAR}

    for kind, word in column_names(part.cell_types).items():
        own = part.entries(kind)
        values = nuclear(kind, own) | {name: own.get(name) for name in _COMPOSITION}
        yield from ((f"{word}_{name}", value) for name, value in values.items())
    yield from _of_tissue(pool.row)
    for zone in zones(pool.members):
        for kind, word in column_names(zone.cell_types).items():
            if family_of(kind) == INFLAMMATORY:
                density = _ratio(zone.entries(kind).get("nuclei"), zone.area_mm2)
                yield f"{word}_per_mm2_{zone.name['zone']}", density
    if with_all:
        yield from nuclear(None, pool.row).items()


def _of_tissue(row: Row) -> Iterator[tuple[str, float | None]]:
    """The immune cells of the epithelium and the stroma, and what is known of the tumour."""
    areas = {tissue: row[f"{tissue}_mm2"] for tissue in TISSUES if f"{tissue}_mm2" in row}
    for tissue, area in areas.items():
        name = f"inflammatory_per_mm2_{tissue}"
        yield name, row.get(name) if area >= MIN_MM2 else None
    if "tumour_stroma_mm2" in row:
        yield "stromal_til_percent", row.get("stromal_til_percent")
        yield "tumour_stroma_fraction", _ratio(row["tumour_stroma_mm2"], row["tumour_mm2"])
    if "lymphoid_aggregates" in row:  # Their number alone would follow the size of the section.
        mapped = sum(areas.values()) or row["analysed_mm2"]
        yield "lymphoid_aggregates_per_mm2", _ratio(row["lymphoid_aggregates"], mapped)


def _scores(pool: Subject) -> Iterator[tuple[str, float | None]]:
    """Each chromogen's scores: of all cells, of the tumour's, of each type, and in each zone."""
    part, row = whole(pool.members), pool.row
    by_type = {word: part.entries(kind) for kind, word in column_names(part.cell_types).items()}
    by_zone = [(zone, list(map(zone.entries, zone.cell_types))) for zone in zones(pool.members)]
    for marker in markers_in(pool.members[0].statistics["flags"]):
        fraction, count, density = (
            marker.column(f"positive_{name}") for name in ("fraction", "nuclei", "per_mm2")
        )
        yield from ((name, row.get(name)) for name in map(marker.column, _SCORES))
        yield density, _ratio(row.get(count), part.area_mm2)
        for word, own in by_type.items():
            yield f"{word}_{fraction}", _if_enough(own, fraction)
        # These come later, so that they replace those of a type that is named "tumour".
        for name in map(marker.column, _TUMOUR_SCORES if "tumour_nuclei" in row else ()):
            yield name, _if_enough(row, name, "tumour_nuclei")
        for zone, types in by_zone:
            positive = sum(own.get(count) or 0 for own in types)
            yield f"{density}_{zone.name['zone']}", _ratio(positive, zone.area_mm2)
