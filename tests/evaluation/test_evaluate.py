import json
import os
import subprocess
import sys

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from wsi_pipeline import SlideError, UsageError, evaluate
from wsi_pipeline.cli.main import main
from wsi_pipeline.evaluation.dataset import Comparison, find_examples
from wsi_pipeline.evaluation.overlay import COLOURS, draw_errors
from wsi_pipeline.evaluation.raster import paint_polygons
from wsi_pipeline.evaluation.truth import Truth, read_truth
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

IMAGE = render_image(Specimen(shape=(401, 523), mpp=0.25, touching_share=0))


@pytest.fixture
def dataset(tmp_path):
    """One image, annotated once with labels and once with points."""
    for name in ("a.1", "b"):
        Image.fromarray(IMAGE.rgb).save(tmp_path / f"{name}.png", compress_level=0)
    Image.fromarray(IMAGE.labels.astype(np.uint16)).save(tmp_path / "a.1.labels.png")
    points = np.transpose([IMAGE.nuclei.x_px, IMAGE.nuclei.y_px]) - 0.5
    np.savetxt(tmp_path / "b.points.csv", points, "%.2f", ",", header="X,Y", comments="")
    return tmp_path


def feature(geometry, **members):
    mapping = shapely.geometry.mapping
    members = {name: mapping(value) for name, value in members.items()}
    return {"type": "Feature", "geometry": mapping(geometry), "properties": {}, **members}


def truth_of(tmp_path, *features):
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    return read_truth(tmp_path / "a.geojson", (200, 300), (0.5, 0.5))


def test_a_command_ends_quietly_when_nobody_reads_its_output(dataset):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "wsi_pipeline", "evaluate", dataset, "--mpp", "0.25"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert subprocess.run([*command, "--stains", "?"], stderr=writing).returncode == 2
    os.close(writing)


def test_detections_are_scored_on_the_images_own_pixels(dataset):
    scores = evaluate(dataset, mpp=0.25)
    labelled, pointed = scores.images["a.1"], scores.images["b"]
    assert labelled.true == pointed.true == IMAGE.nuclei.total
    assert min(labelled.f1, pointed.f1, labelled.dice) > 0.85
    assert pointed.dice is None
    assert scores.pooled.found == 2 * labelled.found
    assert scores.pooled.panoptic_quality == labelled.panoptic_quality


def test_the_index_gives_pixel_sizes_before_the_option(dataset):
    with pytest.raises(SlideError, match="--mpp"):
        evaluate(dataset)
    (dataset / "index.csv").write_text("name,organ,mpp\na.1,x,0.25\nb.png,x,0.25\n")
    from_index = evaluate(dataset, mpp=0.5)
    (dataset / "index.csv").unlink()
    assert from_index == evaluate(dataset, mpp=0.25) != evaluate(dataset, mpp=0.5)


def test_the_command_prints_a_table_or_json_and_draws_overlays(dataset, capsys):
    words = ["evaluate", str(dataset), "--mpp", "0.25"]
    assert main([*words, "--json"]) == 0
    pooled = json.loads(capsys.readouterr().out)["pooled"]
    assert main([*words, "-o", str(dataset / "errors")]) == 0
    header, *_, last = map(str.split, capsys.readouterr().out.splitlines())
    assert dict(zip(header, last, strict=True))["PQ"] == f"{pooled['panoptic_quality']:.3f}"
    assert Image.open(dataset / "errors" / "b.errors.png").width == 523
    assert main([*words, "-o", str(dataset / "errors")]) == 2
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.points.csv", "x,y\n", "has no image"),
        ("b.geojson", "[]", "both stand for 'b'"),
        ("b.points.csv", "1,2\n", "no header"),
        ("b.points.csv", "x,y\n1,two\n", "two numbers"),
        ("b.points.csv", "x,y\n1,2\n9000,2\nnan,1\n", "2 of 3 points lie outside"),
        ("index.csv", "name,mpp\nb,40x\n", "line 2: mpp is '40x'"),
        ("a.1.labels.png", "text", "not a readable image"),
        ("a.1.labels.png", IMAGE.rgb, "not a label image"),
        ("a.1.labels.png", np.zeros((10, 20), np.uint8), "is 20 × 10 px"),
    ],
)
def test_faulty_annotations_are_refused_by_name(dataset, name, content, message):
    if isinstance(content, str):
        (dataset / name).write_text(content)
    else:
        Image.fromarray(content).save(dataset / name)
    with pytest.raises(UsageError, match=message) as refusal:
        evaluate(dataset, mpp=0.25)
    assert name in str(refusal.value)


def test_sparse_ids_and_binary_masks_give_the_same_nuclei(tmp_path):
    labels = ndimage.label(IMAGE.labels)[0]
    Image.fromarray(labels * 1_000_003).save(tmp_path / "a.labels.tif")
    Image.fromarray(labels > 0).save(tmp_path / "a.labels.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_truth(path, labels.shape, (0.25, 0.25)).labels, labels)


def test_qupath_cells_give_their_nuclei_and_the_frame_is_ignored(tmp_path):
    cell = feature(shapely.box(0, 0, 30, 30), nucleusGeometry=shapely.box(10, 12, 20, 18))
    frame = feature(shapely.box(0, 0, 300, 200))
    truth = truth_of(tmp_path, cell, feature(shapely.box(50, 60, 54, 70)), frame)
    assert truth.centres.tolist() == [[14.5, 14.5], [51.5, 64.5]]
    assert np.bincount(truth.labels.ravel())[1:].tolist() == [60, 40]


def test_qupath_points_count_from_the_corner(tmp_path):
    points = feature(shapely.MultiPoint([(0.5, 0.5), (20, 10)]))
    assert truth_of(tmp_path, points).centres.tolist() == [[0, 0], [19.5, 9.5]]
    with pytest.raises(UsageError, match="both points and outlines"):
        truth_of(tmp_path, points, feature(shapely.box(0, 0, 9, 9)))
    with pytest.raises(UsageError, match="outside the image"):
        truth_of(tmp_path, feature(shapely.box(900, 0, 909, 9)))


@given(st.integers(0, 1000))
def test_painting_agrees_with_shapely(seed):
    discs = shapely.buffer(shapely.points(np.random.default_rng(seed).uniform(-5, 35, (9, 2))), 8)
    polygons = shapely.symmetric_difference(discs[:3], shapely.buffer(discs[3:6], -4)) - discs[6:]
    y, x = np.indices((30, 35)) + 0.5
    inside = shapely.contains_xy(polygons[:, None, None], x, y)
    expected = (inside * np.arange(1, 4)[:, None, None]).max(axis=0)
    assert np.array_equal(paint_polygons(polygons, (30, 35)), expected)


def test_overlays_colour_each_outcome():
    def boxes(*spans):
        return paint_polygons(np.array([shapely.box(a, 5, b, 15) for a, b in spans]), (20, 100))

    truth = Truth.of_labels(boxes((5, 15), (20, 30), (30, 40), (70, 80)))
    found = boxes((5, 15), (20, 40), (50, 60))
    picture = draw_errors(Comparison(np.zeros((20, 100, 3), np.uint8), found, truth))
    for x, outcome in ((10, "correct"), (25, "merged"), (55, "spurious"), (75, "missed")):
        assert picture.getpixel((x, 5)) == COLOURS[outcome]


@pytest.mark.parametrize(("name", "nuclei"), [("tnbc", 2289), ("crchisto_points", 9228)])
def test_public_sets_are_read_as_they_are(shared_data, name, nuclei):
    truths = [
        read_truth(one.annotations, Image.open(one.image).size[::-1], (one.mpp, one.mpp))
        for one in find_examples(shared_data / "nuclei" / name)
    ]
    assert sum(len(truth.centres) for truth in truths) == nuclei
