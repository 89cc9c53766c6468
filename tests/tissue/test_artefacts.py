import csv

import numpy as np
import openslide
import pytest
from PIL import Image
from scipy import ndimage

from tests.cases.marks import PENS, stroke, with_blur, with_dye, with_fold, with_paint
from tests.tissue.masks import mask
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, Specimen
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.mask import classify_squares, close_tissue
from wsi_pipeline.tissue.sample import clean_patches

SHAPE = (800, 800)


@pytest.fixture(scope="module")
def section():
    return render_image(Specimen(shape=SHAPE, tissue_share=0.7, density_per_mm2=6000))


def band(width_px, *, through=(400, 400), angle_deg=33):
    return stroke(SHAPE, through=through, angle_deg=angle_deg, width_px=width_px, soft_px=4)


def read(path, *, reduce=1):
    return np.array(Image.open(path).convert("RGB").reduce(reduce))


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("pen", PENS)
def test_pen_is_found_over_tissue_and_glass_and_painted_out_of_the_sample(section, pen, opaque):
    ink = band(120)
    masked = mask((with_paint if opaque else with_dye)(section.rgb, 0.9 * ink, PENS[pen]))
    assert (masked.pixels[ink > 0] == Square.INK).all()
    assert np.mean(masked.pixels[section.tissue & (band(240) == 0)] == Square.TISSUE) > 0.995
    (patch,) = clean_patches(masked.patches, masked.model)
    assert (patch.rgb[ink > 0] == masked.model.glass).all()


SPOILERS = {
    Square.FOLD: (70, with_fold, "find_folds"),
    Square.BLUR: (200, lambda rgb, at: with_blur(rgb, at, sigma_px=4), "find_blur"),
    Square.EDGE: (14, lambda rgb, at: with_dye(rgb, at, (70, 70, 70)), "find_ink"),
    Square.INK: (100, lambda rgb, at: with_dye(rgb, at, PENS["green"]), "find_ink"),
}


@pytest.mark.parametrize("kind", SPOILERS, ids=lambda kind: kind.name)
def test_each_artefact_is_named_and_can_be_switched_off(section, kind):
    width, spoil, setting = SPOILERS[kind]
    rgb = spoil(section.rgb, band(width))
    found = mask(rgb).pixels
    assert np.mean(found[section.tissue & (band(width) == 1)] == kind) > 0.75
    assert found[band(width + 130) == 0].max() == Square.TISSUE
    assert kind not in mask(rgb, **{setting: False}).squares


def test_a_wholly_blurred_slide_is_counted_with_a_warning(section):
    masked = mask(with_blur(section.rgb, np.ones(SHAPE, np.float32), sigma_px=4))
    assert np.mean(masked.pixels[section.tissue] == Square.TISSUE) > 0.95
    assert "out of focus" in masked.model.warnings[0]


@pytest.mark.parametrize("mpp", [0.4, 0.5, 0.62, 1.0])
def test_classes_do_not_depend_on_what_lies_beyond_the_reach(section, mpp):
    rgb = section.rgb
    for (width, spoil, _), angle in zip(SPOILERS.values(), (0, 50, 95, 140), strict=True):
        rgb = spoil(rgb, band(0.7 * width, through=(200 + 3 * angle, 400), angle_deg=angle))
    masked = mask(rgb, mpp=mpp)
    view, model = masked.view, masked.model
    assert len(np.unique(masked.squares)) >= 4
    for tile in view.grid.box.tiles(5 * SQUARE_PX):
        window = tile.grown(model.reach_px).clipped(view.grid.box)
        squares = classify_squares(view.read(window), model)
        own = squares[tile.relative_to(window).coarser(SQUARE_PX).slices]
        np.testing.assert_array_equal(own, masked.squares[tile.coarser(SQUARE_PX).slices])


def test_pen_strokes_give_no_nuclei_and_leave_the_stains_as_they_were(shared_data):
    rgb = read(shared_data / "slides" / "CMU-1-Small-Region.svs")
    green, navy = (
        stroke(rgb.shape, through=(2200, x), angle_deg=angle, width_px=120, soft_px=20)
        for x, angle in ((1100, 20), (2100, 90))
    )
    beside = with_paint(rgb, 0.9 * navy, PENS["navy"])
    images = (rgb, beside, with_dye(beside, green, PENS["green"]))

    clean, marked, crossed = (analyse_image(image, mpp=0.5) for image in images)

    assert len(marked.nuclei) == pytest.approx(len(clean.nuclei), rel=0.01)
    cosines = np.multiply(clean.stains.vectors, crossed.stains.vectors).sum(axis=1)
    assert cosines.min() > np.cos(np.radians(1))
    assert clean.labels[green > 0.25].any()
    rows, columns = (crossed.nuclei[name].to_numpy().astype(int) for name in ("y_px", "x_px"))
    assert (green + navy)[rows, columns].max() < 0.25


@pytest.mark.parametrize(
    ("name", "spoilt", "clean"),
    [
        (
            "tcga-green-pen",
            {(100, 450): Square.INK, (550, 240): Square.INK},
            [(300, 650), (120, 150)],
        ),
        ("tcga-red-pen", {(250, 60): Square.INK, (350, 100): Square.INK}, [(250, 350), (420, 400)]),
        (
            "high-nuclei-score-red-pen-level1",
            {(50, 265): Square.INK, (200, 295): Square.INK, (265, 100): Square.FOLD},
            [(80, 60), (430, 150), (150, 450)],
        ),
        ("wsi-blue-pen", {(66, 160): Square.INK}, [(80, 70), (30, 100)]),
    ],
)
def test_real_pen_crops(shared_data, name, spoilt, clean):
    found = mask(read(shared_data / "slides" / "pen-crops" / f"{name}.png"), mpp=1.0).pixels
    assert {place: found[place] for place in spoilt} == spoilt
    assert [found[place] for place in clean] == [Square.TISSUE] * len(clean)


@pytest.mark.parametrize("name", ["monuseg_train", "tnbc", "consep"])
def test_annotated_nuclei_are_not_masked(shared_data, name):
    folder, lost, total = shared_data / "nuclei" / name, 0, 0
    for row in csv.DictReader((folder / "index.csv").read_text().splitlines()):
        step = round(0.5 / float(row["mpp"]))
        rgb = read(next(folder.glob(f"{row['name']}.???")), reduce=step)
        nuclear = np.array(Image.open(folder / f"{row['name']}.labels.png"))[::step, ::step] > 0
        lost += np.count_nonzero(mask(rgb).pixels[nuclear] != Square.TISSUE)
        total += np.count_nonzero(nuclear)
    assert lost / total < 0.003


@pytest.mark.parametrize("preset", ["h-dab", "trichrome", "papanicolaou", "pas"])
def test_other_stains_are_not_ink_under_their_presets(shared_data, preset):
    images = [read(path) for path in shared_data.glob(f"stains/{preset.replace('-', '_')}/*.png")]
    assert {Square.INK in mask(rgb, preset=preset).squares for rgb in images} == {False}


def drawn(ground, discs, *, count, radius_px=7):
    """Discs of one density on an even ground of another, as simple simulators draw tissue."""
    rng = np.random.default_rng(0)
    centres = np.ones((512, 512), bool)
    centres[*rng.integers(0, 512, (2, count))] = False
    inside = ndimage.distance_transform_edt(centres) <= radius_px
    light = 245 * 10 ** -np.where(inside[..., None], discs, ground)
    return np.rint(light + rng.normal(0, 1.5, light.shape)).clip(0, 255).astype(np.uint8)


NUCLEAR = (0.6, 0.65, 0.27)


@pytest.mark.parametrize(
    ("preset", "ground", "discs", "count"),
    [
        pytest.param("h-e", (0.1, 0.4, 0.35), NUCLEAR, 40, id="orange eosin"),
        pytest.param("h-e", (0.26, 0.26, 0.11), NUCLEAR, 40, id="hematoxylin alone"),
        pytest.param("h-e", (0.05, 0.2, 0.1), NUCLEAR, 2500, id="lymphocytes"),
        pytest.param("h-e", (0.03, 0.2, 0.12), (0.1, 0.75, 0.65), 2500, id="blood"),
        pytest.param("h-dab", (0.3, 0.6, 0.8), NUCLEAR, 40, id="sheet of DAB"),
        pytest.param("trichrome", (0.7, 0.48, 0.2), NUCLEAR, 40, id="aniline blue"),
        pytest.param("trichrome", (0.15, 0.85, 0.55), NUCLEAR, 40, id="fuchsin"),
        pytest.param("papanicolaou", (0.6, 0.28, 0.24), NUCLEAR, 40, id="light green"),
        pytest.param("papanicolaou", (0.08, 0.45, 0.55), NUCLEAR, 40, id="orange G"),
    ],
)
def test_even_sheets_of_stain_and_packed_cells_are_tissue(preset, ground, discs, count):
    assert (mask(drawn(ground, discs, count=count), preset=preset).squares == Square.TISSUE).all()


def test_a_straight_row_of_nuclei_is_not_a_line():
    centres = [(x, 200) for x in range(20, 490, 12)]
    specimen = Specimen(shape=(400, 512), density_per_mm2=0, diameter_um=10, centres=centres)
    assert (mask(render_image(specimen).rgb).squares == Square.TISSUE).all()


def test_skin_has_no_folds_its_tear_is_glass_and_thin_red_ink_across_it_is_found(shared_data):
    rgb = read(shared_data / "slides" / "CMU-1-Small-Region.svs")
    clean = analyse_mask(rgb)
    assert Square.FOLD not in clean
    assert clean[480 // SQUARE_PX, 1280 // SQUARE_PX] == Square.GLASS
    ink = stroke(rgb.shape, through=(2000, 1100), angle_deg=15, width_px=350, soft_px=10)
    under = (ink[::SQUARE_PX, ::SQUARE_PX] == 1) & (clean == Square.TISSUE)
    assert np.mean(analyse_mask(with_dye(rgb, ink / 2, PENS["red"]))[under] == Square.INK) > 0.98


def analyse_mask(rgb):
    masked = mask(rgb)
    return close_tissue(masked.squares, masked.view.grid, masked.model.settings)


def soften(rgb, sigma_px):
    return np.rint(ndimage.gaussian_filter(rgb.astype(float), (sigma_px, sigma_px, 0))).astype("u1")


def test_blur_that_enlarges_real_nuclei_is_named_and_slight_blur_is_not(shared_data):
    with openslide.OpenSlide(shared_data / "slides/CMU-1-Small-Region.svs") as slide:
        rgb = np.array(slide.read_region((600, 700), 0, (1000, 1400)).convert("RGB"))
    assert mask(rgb).model.warnings == mask(soften(rgb, 1)).model.warnings == ()
    assert "out of focus" in mask(soften(rgb, 2.5)).model.warnings[0]

    half = mask(np.vstack([rgb[:700], soften(rgb, 2.5)[700:]]))
    assert "out of focus" in half.model.warnings[0]
    assert Square.BLUR not in half.pixels[:640]
    assert (half.pixels[700:] == Square.BLUR).sum() > 3 * (half.pixels[700:] == Square.TISSUE).sum()


def test_methyl_green_is_not_ink_though_the_stains_do_not_name_it():
    specimen = Specimen(shape=SHAPE, tissue_share=0.7, vectors=((0.98, 0.14, 0.13), DAB))
    section = render_image(specimen.model_copy(update={"positive_share": 0.3}))
    assert np.mean(mask(section.rgb).pixels[section.tissue] == Square.TISSUE) > 0.95
