"""Training, and the way from its model to integers and back."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import wsi_pipeline
from tests.training.pytorch import torch
from wsi_pipeline import Specimen, UsageError
from wsi_pipeline.cli.main import main
from wsi_pipeline.core.grid import Box
from wsi_pipeline.evaluation.types import TypedCentres
from wsi_pipeline.nuclei.network import layers
from wsi_pipeline.nuclei.network.design import u_net
from wsi_pipeline.nuclei.network.session import open_convolutions
from wsi_pipeline.nuclei.network.sweep import sweep
from wsi_pipeline.nuclei.network.weights import decode_weights, encode_weights, shipped_file
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB
from wsi_pipeline.training.annotated_types import choose_types
from wsi_pipeline.training.batches import Batch, Batches
from wsi_pipeline.training.fields import Field
from wsi_pipeline.training.fit import adapt_weights, finish_weights
from wsi_pipeline.training.losses import soft_truth
from wsi_pipeline.training.model import Model, Said, fold
from wsi_pipeline.training.quantise import dequantise


@pytest.fixture(scope="module")
def field():
    rendering = render_image(Specimen(shape=(256, 256), density_per_mm2=5000))
    return Field.of(rendering.rgb, rendering.labels, mpp=0.5)


@pytest.fixture
def dataset(tmp_path):
    """A lab that draws its outlines two pixels outside the nucleus."""
    (tmp_path / "fields").mkdir()
    for seed in range(5):
        rendering = render_image(Specimen(shape=(200, 200), touching_share=0, seed=seed))
        labels = ndimage.grey_dilation(rendering.labels, 5)
        Image.fromarray(rendering.rgb).save(tmp_path / f"fields/{seed}.png")
        Image.fromarray(labels.astype(np.uint16)).save(tmp_path / f"fields/{seed}.labels.png")
    return tmp_path / "fields"


def test_the_integers_compute_what_the_model_does(field):
    model, batch = dequantise(decode_weights(shipped_file())), Batches([field], [1.0], 2)[1]
    assert 0 < batch.has_dab.sum() < len(batch.has_dab)
    with torch.no_grad():
        results = model.results(batch.inputs, batch.has_dab)
        assert torch.equal(fold(model(batch.inputs, batch.has_dab).maps), results["maps"])
    expected = results["maps"].permute(0, 2, 3, 1).numpy().clip(-8, 8)
    inputs = fold(batch.inputs).permute(0, 2, 3, 1).contiguous().numpy()
    for crop, has_dab, maps in zip(inputs, batch.has_dab, expected, strict=True):
        whole = Box.of_shape(crop.shape).finer(layers.FOLD_PX)
        network = open_convolutions(shipped_file(), bool(has_dab))
        levels, *_ = next(sweep(network, whole, [whole], lambda box, crop=crop: crop[box.slices]))
        found = (levels.astype(int) - layers.OUTPUT_ZERO) * layers.OUTPUT_STEP
        assert np.abs(found - maps).mean() < 0.06 * maps.std()


def test_the_true_offsets_lead_to_centres(field):
    batch = Batch(*map(np.asarray, Batches([field], [1.0], 1)[0]))
    crops, rows, columns = np.nonzero(batch.weights)
    down, across = np.rint(layers.decode_offset(batch.maps[crops, rows, columns, 2:])).astype(int).T
    inner = batch.maps[..., layers.INNER]
    assert np.median(inner[crops, rows + down, columns + across]) > 0.85
    assert np.median(inner[crops, rows, columns]) < 0.5


def test_training_is_repeatable_and_keeps_the_design_that_it_is_given(field):
    design = u_net((8, 16, 16, 16), mpp=0.25)
    batches = Batches([field], [1.0], 3, crops=2, side_px=64)
    start = finish_weights(Model(design, batch_norm=True), batches)
    one, other = (encode_weights(adapt_weights(start, batches, design.types)) for _ in range(2))
    assert one == other != encode_weights(start)
    assert decode_weights(one).design == design


def test_a_crop_without_its_clutter_is_otherwise_the_same(field):
    clean, cluttered = (Batches([field], [1.0], 1, clutter=times)[0] for times in (0, 100))
    assert torch.equal(clean.inputs[~clean.has_dab], clean.uncluttered[~clean.has_dab])
    change = (cluttered.inputs.int() - cluttered.uncluttered).abs().amax(-1)
    assert change.flatten(1).amax(1).min() > 20
    assert change[cluttered.maps[..., layers.INNER] > 0.6].median() <= 1


def test_drawn_figures_are_single_nuclei_whose_truth_overrules_the_teacher(field):
    batch = Batches([field], [1.0], 1, crops=24, figures=1)[0]
    areas = []
    for maps, is_drawn in zip(batch.maps.numpy(), batch.is_drawn.numpy(), strict=True):
        rows, columns = np.nonzero(is_drawn & (maps[..., layers.INNER] > 0))
        centres = np.stack([rows, columns], 1) + layers.decode_offset(maps[rows, columns, 2:])
        areas += np.unique(centres.round(1), axis=0, return_counts=True)[1].tolist()
    assert sum(area >= 1400 for area in areas) >= 5
    assert sum(60 < area < 700 for area in areas) >= 10
    blind = Said(torch.full_like(batch.maps, -9), batch.types)
    foreground = soft_truth(blind, batch)[0][..., layers.FOREGROUND]
    assert foreground[~batch.is_drawn].max() < 0.01 < 0.5 < foreground[batch.is_drawn].mean()


def test_unknown_stains_are_trained_on_as_a_run_shows_them():
    green = Specimen(shape=(128, 128), vectors=((0.98, 0.14, 0.13), DAB), positive_share=0.3)
    stain = StainSettings(names=("methyl_green", "dab"), vectors=green.vectors)
    rendering = render_image(green)
    field = Field.of(rendering.rgb, rendering.labels, mpp=0.5, stain=stain)
    crop = field.crop(64, 1, np.random.default_rng(0))
    red, green, _ = crop.density[crop.inner > 0.5].T
    assert field.stains.names == ("hematoxylin", "dab")
    assert (green > 0.8 * red).all()


def test_the_networks_types_are_kept_unless_the_classes_say_more():
    def chosen(**counts):
        names = [name for name, count in counts.items() for _ in range(count)]
        marked = TypedCentres(np.zeros((len(names), 2)), names)
        return tuple(choose_types([marked], layers.CELL_TYPES))

    assert chosen() == chosen(Hepatocyte=90) == layers.CELL_TYPES
    assert chosen(Tumor=90, Lymphocyte=30, other=50, Mitosis=3) == layers.CELL_TYPES
    assert chosen(Tumor=15, tumor=15, Epithelium=30) == ("Epithelium", "Tumor")


def test_train_learns_a_labs_own_types(tmp_path):
    (tmp_path / "types").mkdir()
    for seed in range(3):
        large, small = (
            render_image(Specimen(shape=(200, 120), diameter_um=size, seed=seed))
            for size in (10, 5.5)
        )
        rgb, first = np.hstack([large.rgb, small.rgb]), large.labels.max()
        labels = np.hstack([large.labels, small.labels + first * (small.labels > 0)])
        Image.fromarray(rgb).save(tmp_path / f"{seed}.png")
        Image.fromarray(labels.astype(np.uint16)).save(tmp_path / f"{seed}.labels.png")
        rows = (f"{at},{'Kupffer' if at > first else 'Hepatocyte'}" for at in np.unique(labels)[1:])
        (tmp_path / f"types/{seed}.csv").write_text("\n".join(["label,type", *rows]))
    training = wsi_pipeline.train(tmp_path, tmp_path / "mine.npz", mpp=0.5, steps=50)
    assert training.types == ("Hepatocyte", "Kupffer")
    assert training.after.types.balanced_accuracy > 0.85
    nuclei = wsi_pipeline.analyse_image(rgb, mpp=0.5, detector=training.file).nuclei
    assert set(nuclei["cell_type"].to_pylist()) == {"Hepatocyte", "Kupffer"}


def test_train_learns_a_labs_own_outlines_and_scores_them_on_a_field_left_out(dataset, tmp_path):
    training = wsi_pipeline.train(dataset, tmp_path / "mine.npz", mpp=0.5, steps=120)
    assert (training.trained_on, list(training.after.images)) == (("0", "1", "3", "4"), ["2"])
    assert training.after.pooled.panoptic_quality > training.before.pooled.panoptic_quality + 0.1
    scores = wsi_pipeline.evaluate(dataset, mpp=0.5, detector=training.file)
    assert scores.images["2"] == training.after.pooled


def test_the_command_prints_both_scores_and_replaces_nothing(dataset, tmp_path, capsys):
    words = ["train", str(dataset), "-o", str(tmp_path / "mine"), "--mpp", "0.5", "--steps", "2"]
    assert main(words) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:4]] == [
        "before",
        "after",
    ]
    assert main(words) == 2
    with pytest.raises(UsageError, match="own files"):
        wsi_pipeline.train(dataset, dataset / "0.png", mpp=0.5, overwrite=True)


def test_centres_alone_and_a_single_field_are_refused(dataset, tmp_path):
    (dataset / "0.labels.png").unlink()
    (dataset / "0.points.csv").write_text("x,y\n5,5\n")
    with pytest.raises(UsageError, match=r"0\.points\.csv marks only centres"):
        wsi_pipeline.train(dataset, tmp_path / "mine.npz", mpp=0.5)
    for path in dataset.glob("[0-3].*"):
        path.unlink()
    with pytest.raises(UsageError, match="at least two"):
        wsi_pipeline.train(dataset, tmp_path / "mine.npz", mpp=0.5)
