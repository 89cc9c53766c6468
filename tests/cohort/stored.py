"""Slide results with known nuclei, written through the store without analysing an image."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.columns import Needs, list_columns
from wsi_pipeline.stain.model import Confidence, StainModel
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.earlier.migrate_table import find_neighbours
from wsi_pipeline.store.statistics import describe_nuclei
from wsi_pipeline.store.summary import Origin, Summary, write_summary

STAINS = ("hematoxylin", "eosin")
VECTORS = ((0.65, 0.70, 0.29), (0.22, 0.90, 0.37))


def random_nuclei(count, *, side_px=2000.0, area_um2=30.0, stains=STAINS, seed=0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, side_px, (2, count))
    area = rng.lognormal(np.log(area_um2), 0.4, count)
    diameter = 2 * np.sqrt(area / np.pi)
    columns = {
        "x_px": x,
        "y_px": y,
        "area_um2": area,
        "perimeter_um": 3.4 * diameter,
        "major_axis_um": 1.2 * diameter,
        "minor_axis_um": diameter / 1.2,
        "eccentricity": rng.beta(5, 3, count),
        "solidity": rng.beta(40, 2, count),
        "circularity": rng.beta(15, 3, count),
        "touches_edge": x < 0.02 * side_px,
    }
    for stain in stains:
        columns[f"{stain}_mean"] = rng.gamma(9, 0.07, count)
        columns[f"{stain}_ring_mean"] = np.where(y < 50, np.nan, rng.gamma(4, 0.04, count))
    if "dab" in stains:
        columns["dab_grade"] = np.digitize(columns["dab_mean"], (0.7, 0.9, 1.1)).astype(np.uint8)
        columns["positive"] = columns["dab_grade"] > 0
    columns["irregularity"], columns["chromatin_texture"] = rng.beta(2, 20, (2, count))
    return pa.table(columns)


def typed_nuclei(*, seed=0, **types):
    """Nuclei of some types, each given as its count and its median area."""
    tables = (
        random_nuclei(count, area_um2=area, seed=[seed, at]).append_column(
            "cell_type", pa.array([name] * count, pa.string())
        )
        for at, (name, (count, area)) in enumerate(types.items())
    )
    return pa.concat_tables(tables)


def describe(batches, stains, pixel_um, regions=None, types=()):
    """The statistics of some measured nuclei, once they have their neighbours' distances."""
    grid = Grid(shape=(1, 1), step=(1, 1), pixel_um=pixel_um)
    distances = [
        pa.table({"nearest_neighbour_um": find_neighbours(batches, index, grid)})
        for index in range(len(batches))
    ]
    columns = list_columns(stains, [Needs.CHROMOGEN] * ("dab" in stains))
    return describe_nuclei(batches.with_additions(distances), columns, regions, types)


def store_slide(results, slide_id, nuclei, *, regions=None, vectors=VECTORS, **fields):
    """Store ``nuclei`` as the result of a slide of 0.5 µm pixels that is all tissue."""
    folder = Folder(results) / slide_id
    stains = [name[:-10] for name in nuclei.column_names if name.endswith("_ring_mean")]
    x, y = nuclei["x_px"].to_numpy(), nuclei["y_px"].to_numpy()
    outlines = pa.array(shapely.to_wkb(shapely.box(x - 4, y - 4, x + 4, y + 4)), pa.binary())
    with (folder / layout.TABLE).create() as file:
        table = nuclei.append_column("geometry", outlines).sort_by("y_px")
        pq.write_table(table, file, row_group_size=200)
    types = ()
    if "cell_type" in nuclei.column_names:
        types = fields["cell_types"] = tuple(dict.fromkeys(nuclei["cell_type"].to_pylist()))
    statistics = describe(Batches(table=folder / layout.TABLE), stains, (0.5, 0.5), regions, types)
    (folder / layout.STATISTICS).write_bytes(json.dumps(statistics).encode())
    model = StainModel(
        names=stains,
        vectors=[vector / np.linalg.norm(vector) for vector in np.array(vectors)],
        present=fields.pop("present", (True, True)),
        confidence=Confidence(spread_deg=0.4, residual=0.03, separation_deg=28),
    )
    defaults = {
        "analysed_mm2": 1.0,
        "settings_digest": "same",
        "origin": Origin(fingerprint=slide_id),
    }
    if regions is not None:
        defaults |= _areas(regions)
    summary = Summary(
        slide_id=slide_id,
        run_status="ok",
        nuclei=len(nuclei),
        stains=model.named_vectors(),
        stain_model=model,
        areas_mm2={"tissue": 1.0, "ink": 0.25},
        **defaults | fields,
    )
    write_summary(folder, summary)


def _areas(regions):
    def area(chosen):
        return shapely.union_all([region.geometry for region in chosen]).area * 0.25e-6

    every = regions.regions
    classes = {
        r.class_name: area([s for s in every if s.class_name == r.class_name]) for r in every
    }
    return {
        "analysed_mm2": area(every),
        "region_areas_mm2": {"regions": {r.name: area([r]) for r in every}, "classes": classes},
        "analysed_within": "regions",
    }


def store_outcome(results, slide_id, run_status, **fields):
    """Store a slide that failed or had no tissue."""
    summary = Summary(slide_id=slide_id, run_status=run_status, **fields)
    write_summary(Folder(results) / slide_id, summary)
