"""Examples of cell types, as QuPath and ASAP name them."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tests.regions.test_files import asap, blank_slide, feature, square
from wsi_pipeline.classification.cell_types import family_of
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.exports.geojson import _type_classes
from wsi_pipeline.regions.examples import read_marks

NUCLEI = np.array([[50.0, 50], [150, 150], [450, 450]])


@pytest.fixture
def taught(tmp_path):
    def taught(content):
        (path := tmp_path / "a").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
        slide = blank_slide()
        return list(read_marks(path, slide.info, slide.settings).classes_of(NUCLEI, np.ones(3), 1))

    return taught


def area(name, *place):
    return feature(square(*place), classification={"name": name})


def point(nucleus, **classification):
    return feature(NUCLEI[nucleus].tolist(), kind="MultiPoint", classification=classification)


def test_a_class_that_ends_in_a_star_is_no_cell_type(taught):
    marks = [area("Region*", 0, 0, 500), area("Tumor", 0, 0, 100), point(1, name="Artefact*")]
    assert taught(marks) == ["Tumor", "", ""]
    with pytest.raises(SlideError, match="no star"):
        taught([marks[0], area("Ignore*", 0, 0, 100)])


def test_an_exclusion_makes_a_hole_in_a_painted_area_and_a_region_does_not(taught):
    marks = [area("Tumor", 0, 0, 500), area("Ignore*", 0, 0, 100), area("Region*", 120, 120, 60)]
    assert taught(marks) == ["", "Tumor", "Tumor"]


def test_an_intensity_is_no_part_of_a_cell_type(taught):
    names = ["Immune cells", "CD8", "2+"]
    marks = [point(0, name="Tumor: Positive"), point(1, names=["Tumor", "Negative"])]
    assert taught([*marks, point(2, names=names)]) == ["Tumor", "Tumor", "Immune cells: CD8"]


def test_a_derived_class_has_the_family_of_its_first_part():
    assert family_of("Tumor: Positive") == "epithelial"
    assert family_of("Immune cells: CD8") == "inflammatory"


@pytest.mark.parametrize("has_dab", [False, True])
def test_a_derived_class_is_exported_in_its_parts(has_dab):
    """A saved classifier may still have an intensity in a name."""
    types = ["Immune cells: CD8", "Tumor: Positive"]
    batch = pa.record_batch({"cell_type": types} | ({"positive": [True, False]} if has_dab else {}))
    classes = [json.loads(text) for text in _type_classes(batch, types).to_pylist()]
    assert [one.get("names") or one["name"] for one in classes] == (
        [["Immune cells", "CD8", "Positive"], ["Tumor", "Negative"]]
        if has_dab
        else [["Immune cells", "CD8"], "Tumor"]
    )


def test_asaps_dots_without_a_group_are_no_class(taught):
    dots = asap(("Dot", "None", [NUCLEI[0]]), ("Dot", "Tumor", [NUCLEI[1]]))
    assert taught(dots) == ["", "Tumor", ""]


def test_qupaths_points_may_be_named_in_place_of_a_class(taught):
    assert taught([feature(NUCLEI[0].tolist(), kind="MultiPoint", name="Tumor")])[0] == "Tumor"
