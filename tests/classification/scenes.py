"""Rendered scenes as files, and their truth beside a table of nuclei."""

import json

from scipy.spatial import KDTree

from tests.cases.scenes import MPP
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid


def write_scene(path, scene):
    path.parent.mkdir(exist_ok=True)
    box = Box.of_shape(scene.rgb.shape)
    write_pyramid(path, [(box, scene.rgb)], shape=box.shape, pixel_um=(MPP, MPP), jpeg_quality=None)
    return path


def write_examples(path, marks):
    """As QuPath exports them, from pairs of a class and a Shapely geometry."""
    features = [
        {
            "type": "Feature",
            "geometry": geometry.__geo_interface__,
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, geometry in marks
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def true_classes(scene, nuclei):
    return scene.classes[KDTree(scene.centres).query(nuclei[["x_px", "y_px"]])[1]]
