import numpy as np
import openslide
import pytest
from scipy import ndimage

from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import DAB, EOSIN, HEMATOXYLIN, Specimen, place_nuclei


@pytest.mark.parametrize("vectors", [(HEMATOXYLIN, EOSIN), (HEMATOXYLIN, EOSIN, DAB)])
def test_least_squares_on_the_pixels_returns_the_true_depths(vectors):
    specimen = Specimen(vectors=vectors, noise=0, glass=(225, 218, 220), strength=0.6)
    image = render_image(specimen)
    density = -np.log10(image.rgb.reshape(-1, 3) / specimen.glass)
    depths = np.linalg.lstsq(specimen.unit_vectors.T, density.T)[0].reshape(image.depths.shape)
    assert np.abs(depths - image.depths).max() < 0.03
    assert image.depths.max(axis=(1, 2)).min() > 0.2


@pytest.mark.parametrize("mpp", [0.25, (0.5, 0.4)])
def test_labels_have_the_stated_places_and_sizes(mpp):
    specimen = Specimen(shape=(600, 700), mpp=mpp, diameter_um=9, tissue_share=0.5)
    image = render_image(specimen)
    ids = np.arange(1, image.nuclei.total + 1)
    centres = np.add(ndimage.center_of_mass(image.labels > 0, image.labels, ids), 0.5)
    assert np.abs(centres - np.transpose([image.nuclei.y_px, image.nuclei.x_px])).max() < 2
    area_um2 = np.bincount(image.labels.ravel())[1:] * np.prod(specimen.pixel_um)
    assert area_um2 == pytest.approx(np.pi * image.nuclei.radius_um**2, rel=0.1)
    assert image.tissue.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("density", [300, 3000, 10_000])
def test_density_and_positive_share_are_as_asked(density):
    nuclei = place_nuclei(Specimen(shape=(8000, 8000), density_per_mm2=density, positive_share=0.3))
    assert nuclei.total / 16 == pytest.approx(density, rel=0.05)
    assert nuclei.positive.mean() == pytest.approx(0.3, abs=0.03)


def test_some_nuclei_touch():
    image = render_image(Specimen(shape=(700, 700), touching_share=0.4))
    clumps = ndimage.label(image.labels)[1]
    assert 2 * (1 - clumps / image.nuclei.total) == pytest.approx(0.4, abs=0.12)


def test_given_centres_come_first_and_span_blocks():
    labels = render_image(Specimen(shape=(540, 600), centres=[(512, 512), (30, 100)])).labels
    assert (labels[509:515, 509:515] == 1).all()
    assert labels[100, 30] == 2


def test_the_file_holds_the_rendered_pixels(tmp_path):
    specimen = Specimen(shape=(530, 600), tissue_share=0.4)
    write_slide(tmp_path / "slide.tiff", specimen)
    with openslide.OpenSlide(tmp_path / "slide.tiff") as slide:
        pixels = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    assert np.array_equal(pixels, render_image(specimen).rgb)
