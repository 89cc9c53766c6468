"""A small study to review: two H&E slides, a Ki-67 slide, a microarray and a broken file."""

import json

import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.cases.scenes import marker_scene, tumour_scene
from tests.classification.scenes import write_scene
from tests.microarrays import write_map, write_microarray
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store.summary import read_summary, write_summary

ODD = "<b> &="
"""An id that is markup in a page, and several words in an address."""
SCENES = {"a": tumour_scene(seed=0), ODD: tumour_scene(seed=1)}
HOT_SPOT = (460, 200, 130)


def analyse_sections(folder):
    for index, scene in enumerate(SCENES.values()):
        write_scene(folder / f"{index}.tif", scene)
    (folder / "broken.tif").write_bytes((folder / "0.tif").read_bytes()[:100])
    rows = "".join(f"{index}.tif,{name},p1\n" for index, name in enumerate(SCENES))
    (folder / "m.csv").write_text(f"path,slide_id,patient_id\n{rows}broken.tif,broken,p2\n")
    with pytest.raises(wsi_pipeline.SlideError, match="1 of 3"):
        wsi_pipeline.run(folder / "m.csv", folder / "results")
    return folder


def analyse_markers(folder):
    """Gives the centres of the microarray's cores."""
    write_scene(folder / "ki67.tif", marker_scene(hotspot=HOT_SPOT))
    centres = write_microarray(folder / "array.tif")
    write_map(folder / "map.csv")
    (folder / "m.csv").write_text(
        "path,patient_id,antibody,tma\nki67.tif,K9,Ki-67,\narray.tif,,Ki-67,map.csv\n"
    )
    wsi_pipeline.run(
        folder / "m.csv", folder / "results", stains="h-dab", settings={"score.hotspot_nuclei": 60}
    )
    return centres


def centres_of(name, slide="a"):
    """The true centres of a class that are well within a screen at scale 1."""
    centres = SCENES[slide].centres[SCENES[slide].classes == name]
    return centres[(abs(centres - 320) < 240).all(axis=1)]


def table(results, name, index="slide_id"):
    return pd.read_csv(
        results / f"{name}.csv", index_col=index, keep_default_na=False, na_values=""
    )


def verdicts(results, name="slides", index="slide_id"):
    rows = (
        table(results, name, index)[["qc_status", "qc_reason"]]
        .astype(object)
        .dropna(how="all")
        .fillna("")
    )
    return {key: tuple(row) for key, row in rows.iterrows()}


def saved(results, kind, slide="a"):
    """The class and the shape of each feature in a file of marks."""
    file = results / "review" / kind / f"{slide}.geojson"
    features = json.loads(file.read_text())["features"] if file.exists() else []
    return [
        (one["properties"]["classification"]["name"], shapely.geometry.shape(one["geometry"]))
        for one in features
    ]


def with_bounds(results):
    """As a MIRAX slide has, whose GeoJSON counts from their corner."""
    summary = read_summary(Folder(results / "a"))
    summary.slide.update(format="mirax", bounds=[20, 30, 640, 640])
    write_summary(Folder(results / "a"), summary)
