"""The part of a microarray's report that gives each core's numbers, and each patient's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np
import shapely

from wsi_pipeline.classification.grades import allred_score, h_score
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.regions.tma.array_map import UNCERTAIN
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.listing import Entry, list_entries
from wsi_pipeline.report.page import Context, percent
from wsi_pipeline.report.slide_pictures import Frame
from wsi_pipeline.spatial.numbers import figures, join_statistics
from wsi_pipeline.store.cores import CoreResult
from wsi_pipeline.store.result import StoredSlide


def cores_context(result: StoredSlide) -> Context | None:
    """The map of a microarray with its tables, or None if the slide has no cores with tissue."""
    shown = [one for one in result.cores if one.core.status != "empty"]
    outlines = np.array([shapely.Polygon(one.core.outline) for one in shown])
    if not shapely.area(outlines).any():
        return None
    radius = float(np.median(shapely.minimum_bounding_radius(outlines[shapely.area(outlines) > 0])))
    places = np.array([(one.core.x_px, one.core.y_px) for one in shown])
    corner = places.min(axis=0) - 1.6 * radius
    frame = Frame(*corner.tolist(), *(places.max(axis=0) + 1.6 * radius - corner).tolist())
    rows = [
        {"core": one.core, "path": pictures.svg_path([outline]), **_pooled([one])}
        for one, outline in zip(shown, outlines, strict=True)
    ]
    shares = [Entry(f"share of {name}", name, percent) for name in result.summary.cell_types]
    return {
        "frame": frame,
        "radius": radius,
        "least_width": frame.width / radius * 26,
        "counts": Counter(one.core.status for one in shown).most_common(),
        "rows": rows,
        "patients": _patients(shown),
        "entries": [*list_entries(rows), *shares],
    }


def _patients(cores: Sequence[CoreResult]) -> list[Context]:
    """A row for each patient, from the cores that are surely theirs."""
    listed = defaultdict(list)
    for one in cores:
        if one.core.patient_id:
            listed[one.core.patient_id].append(one)
    rows = []
    for patient, own in sorted(listed.items()):
        sure = [one for one in own if one.summary.nuclei and one.core.status not in UNCERTAIN]
        names = [one.core.core for one in sure]
        rows.append({"patient_id": patient, "cores": names, "listed": len(own), **_pooled(sure)})
    return rows


def _pooled(cores: Sequence[CoreResult]) -> Context:
    """The counts and scores of some cores together, under the names of the cohort's columns."""
    described = [one.statistics for one in cores if one.statistics is not None]
    nuclei = sum(one["slide"]["nuclei"] for one in described)
    area = sum(one.summary.analysed_mm2 or 0.0 for one in cores)
    if not (nuclei and area):
        return {"nuclei": None}
    row: Context = {"nuclei": nuclei, "analysed_mm2": area, "nuclei_per_mm2": nuclei / area}
    totals = map(sum, zip(*(one["slide"]["flagged"] for one in described), strict=True))
    flagged = dict(zip(described[0]["flags"], totals, strict=True))
    for marker in markers_in(flagged):
        graded = [flagged[flag] for flag in marker.grade_flags]
        row[marker.column("positive_fraction")] = sum(graded) / nuclei
        row[marker.column("h_score")] = h_score(graded, nuclei)
        row[marker.column("allred_score")] = allred_score(graded, nuclei)
        spots = (cast(Context, one).get(marker.column("hotspot")) for one in described)
        hottest = max((spot["positive_fraction"] for spot in spots if spot), default=None)
        row[marker.column("hotspot_positive_fraction")] = hottest
    mapped = join_statistics([one["map"] for one in described])
    row |= figures(mapped["slide"])
    row["tumour_source"] = mapped["source"] if mapped["bands"] else None
    for name in described[0]["types"]:
        own = sum(one["types"][name]["slide"]["nuclei"] for one in described)
        row[f"share of {name}"] = own / nuclei
    return row
