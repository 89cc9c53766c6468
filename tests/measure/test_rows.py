import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage import draw, measure, morphology

from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.measure.columns import list_columns
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.measure.outlines import Outlines
from wsi_pipeline.measure.rows import measure_nuclei, window_around
from wsi_pipeline.store.batches import as_table
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen


def masks_of(labels, chosen):
    boxes = [one.bbox for one in measure.regionprops(labels) if one.label in chosen]
    return Masks.cut(labels, chosen, np.array(boxes, np.int64).reshape(-1, 4))


def measured(labels, depths=None, chosen=None, *, pixel_um=(0.5, 0.5), step=(1, 1), edges=None):
    depths = np.ones((2, *labels.shape), np.uint8) if depths is None else depths
    every, grid = (
        np.unique(labels[labels > 0]),
        Grid(shape=labels.shape, step=step, pixel_um=pixel_um),
    )
    chosen = every if chosen is None else np.array(chosen)
    masks, others = (
        masks_of(labels, some.astype(np.intp)) for some in (chosen, np.setdiff1d(every, chosen))
    )
    window = window_around(masks, 2, grid)
    drawn = None if edges is None else Outlines.unpack(Outlines.trace(masks, edges).packed())
    rows = measure_nuclei(
        masks,
        others,
        window,
        depths[:, *window.slices],
        grid=grid,
        stain_names="he",
        ring_um=2,
        drawn=drawn,
    )
    return as_table(rows, list_columns("he"))


def pixels_inside(polygon, shape):
    rows, columns = np.indices(shape) + 0.5
    return shapely.contains_xy(polygon, columns, rows)


@pytest.fixture(scope="module")
def field():
    """Nuclei above and ragged blobs below, with random depths."""
    random = np.random.default_rng(0)
    nuclei = render_image(Specimen(shape=(110, 200), density_per_mm2=9000)).labels
    blobs = ndimage.label(ndimage.gaussian_filter(random.normal(size=(70, 200)), 1.5) > 0.1)[0]
    labels = np.vstack([nuclei, np.where(blobs, blobs + 1000, 0)])
    return labels, random.integers(0, 256, (2, *labels.shape), np.uint8)


@pytest.mark.parametrize("pixel_um", [(0.5, 0.5), (0.4, 0.62)])
def test_measurements_agree_with_scikit_image(field, pixel_um):
    labels, depths = field
    rows = measured(labels, depths, pixel_um=pixel_um, step=(2, 3)).to_pylist()
    regions = measure.regionprops(labels, depths[1] / 100, spacing=pixel_um)
    for row, region in zip(rows, regions, strict=True):
        mask = labels == region.label
        distance_um = ndimage.distance_transform_edt(~mask, sampling=pixel_um)
        expected = {
            "area_um2": region.area,
            "major_axis_um": region.axis_major_length,
            "minor_axis_um": region.axis_minor_length,
            "eccentricity": region.eccentricity,
            "e_mean": region.intensity_mean,
            "e_std": region.intensity_std,
            "e_sum": region.intensity_mean * region.area,
            "h_ring_mean": depths[0][(distance_um <= 2) & (labels == 0)].mean() / 100,
            "touches_edge": mask[1:-1, 1:-1].sum() < mask.sum(),
        }
        if region.axis_minor_length > 0.01:
            hull = morphology.convex_hull_image(region.image, offset_coordinates=False)
            expected["solidity"] = mask.sum() / hull.sum()
        if pixel_um == (0.5, 0.5):
            expected["perimeter_um"] = measure.perimeter_crofton(region.image) / 2
        assert {name: row[name] for name in expected} == pytest.approx(expected, 1e-5, 1e-5)
        box = [row[f"{name}_px"] for name in ("ymin", "xmin", "ymax", "xmax")]
        assert box == list(np.multiply(region.bbox, (2, 3, 2, 3)))
        if region.eccentricity > 0.2:
            turn = row["orientation_deg"] - (90 - np.degrees(region.orientation))
            assert abs((turn + 90) % 180 - 90) < 0.01


@pytest.mark.parametrize("pixel_um", [(0.5, 0.5), (0.25, 0.25), (0.4, 0.6)])
@pytest.mark.parametrize("diameter_um", [5, 12])
def test_discs_are_round_at_any_size_and_pixel_shape(pixel_um, diameter_um):
    labels = np.zeros((60, 1800), np.int32)
    for index, offset in enumerate(np.random.default_rng(0).random((30, 2))):
        radii = diameter_um / 2 / np.array(pixel_um)
        labels[draw.ellipse(*(offset + np.array([29, 60 * index + 29])), *radii)] = index + 1
    table = measured(labels, pixel_um=pixel_um).to_pandas()
    assert table.perimeter_um.mean() == pytest.approx(np.pi * diameter_um, rel=0.01)
    assert table.circularity.mean() > 0.98
    assert (table.solidity == 1).all()
    outlines = shapely.from_wkb(table.geometry)
    outlined_um2 = shapely.area(outlines).mean() * np.prod(pixel_um)
    assert outlined_um2 == pytest.approx(table.area_um2.mean(), rel=0.015)
    assert shapely.get_num_coordinates(outlines).mean() < 5 + shapely.length(outlines).mean() / 4


@settings(max_examples=150)
@given(
    arrays(np.int32, (7, 8), elements=st.sampled_from([1, 1, 0, 2]), fill=st.nothing()),
    st.none()
    | arrays(np.uint8, (7, 8), elements=st.sampled_from([0, 1, 30, 127]), fill=st.nothing()),
)
def test_any_label_gets_a_valid_outline_of_its_largest_piece(labels, sureness):
    assume(labels.any())
    edges = None if sureness is None else np.where(labels, 128 + sureness, 127 - sureness)
    rows = measured(labels, edges=edges)
    outlines = shapely.from_wkb(rows["geometry"].to_pylist())
    if edges is not None:
        solidity = shapely.area(outlines) / shapely.area(shapely.convex_hull(outlines))
        assert rows["solidity"].to_numpy() == pytest.approx(solidity, 1e-5)
    for label, outline in zip(np.unique(labels[labels > 0]), outlines, strict=True):
        assert outline.is_valid
        assert outline.geom_type == "Polygon"
        pieces, count = ndimage.label(labels == label)
        filled = [ndimage.binary_fill_holes(pieces == n + 1, np.ones((3, 3))) for n in range(count)]
        assert np.array_equal(pixels_inside(outline, labels.shape), max(filled, key=np.sum))


def soft_edges(depth_px):
    """Levels and labels, from how far inside a nucleus each pixel's centre lies."""
    edges = np.rint(127.5 + 30 * depth_px).clip(0, 255).astype(np.uint8)
    return edges, ndimage.label(edges >= 128)[0]


@pytest.mark.parametrize("radius_px", [3, 6, 25])
def test_soft_edges_give_every_discs_area_wherever_it_lies(radius_px):
    y, x = np.indices((60, 60))
    offsets = 29 + np.random.default_rng(0).random((30, 2))
    edges, labels = soft_edges(np.hstack([radius_px - np.hypot(y - a, x - b) for a, b in offsets]))
    drawn, counted = (measured(labels, edges=one).to_pandas() for one in (edges, None))
    assert drawn.area_um2.mean() == pytest.approx(np.pi * radius_px**2 / 4, rel=0.012)
    assert drawn.area_um2.std() < 0.6 * counted.area_um2.std()
    assert drawn.circularity.min() > 0.94


def test_shapes_between_pixels_agree_with_shapely_and_a_fine_raster():
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(90, 120)), 3)
    edges, labels = soft_edges(40 * noise - 2)
    rows = measured(labels, edges=edges, pixel_um=(0.4, 0.6), step=(2, 3)).to_pylist()
    assert len(rows) > 15
    for row in rows:
        outline = shapely.from_wkb(row["geometry"])  # In level-0 pixels of 0.2 µm.
        box = shapely.box(*(row[f"{name}_px"] for name in ("xmin", "ymin", "xmax", "ymax")))
        assert box.covers(outline)
        exact = outline.area * 0.04, outline.length * 0.2
        assert (row["area_um2"], row["perimeter_um"]) == pytest.approx(exact, 1e-5)
        if row["area_um2"] > 5:
            x, y = np.mgrid[
                box.bounds[0] : box.bounds[2] : 0.2, box.bounds[1] : box.bounds[3] : 0.2
            ]
            points = np.stack([x, y])[:, shapely.contains_xy(outline, x, y)] * 0.2
            points, spread = points - points.mean(1, keepdims=True), np.cov(points)
            axes = 4 * np.sqrt(np.linalg.eigvalsh(spread))
            assert [row["minor_axis_um"], row["major_axis_um"]] == pytest.approx(axes, 0.01)
            outside = (points * np.linalg.solve(spread, points)).sum(0) > 4
            assert row["irregularity"] == pytest.approx(outside.mean(), abs=0.005)


def test_outlines_hold_exactly_the_nuclei_pixels(field):
    labels = field[0]
    outlines = shapely.from_wkb(measured(labels)["geometry"].to_pylist())
    assert shapely.is_valid(outlines).all()
    for label, outline in zip(np.unique(labels)[1:], outlines, strict=True):
        if ndimage.label(labels == label)[1] == 1:
            filled = ndimage.binary_fill_holes(labels == label, np.ones((3, 3)))
            assert np.array_equal(pixels_inside(outline, labels.shape), filled)


def test_a_row_is_the_same_whatever_is_measured_with_it(field):
    labels, depths = field
    options = {"step": (4 / 3, 1.5), "pixel_um": (0.46, 0.55)}
    whole, every = measured(labels, depths, **options), np.unique(labels)[1:]
    for rows in ([7], [20, 21, 50], list(range(30, len(every)))):
        assert measured(labels, depths, every[rows], **options) == whole.take(rows)


def test_masks_come_back_from_their_bits_and_paint_the_labels(field):
    labels = field[0]
    every = np.unique(labels)[1:].astype(np.intp)
    masks, window = masks_of(labels, every), Box(31, 17, 150, 123)
    restored = Masks.unpack(masks.packed().slice(3), masks.box[3:])
    painted = np.zeros(window.shape, np.int32)
    restored.within(window).paint(every[3:].astype(np.int32), painted)
    assert np.array_equal(painted, (labels * (labels >= every[3]))[window.slices])


def test_a_ring_of_nothing_but_other_nuclei_is_null():
    labels = np.ones((20, 20), np.int32)
    labels[10, 10] = 2
    (row,) = measured(labels, chosen=[2]).to_pylist()
    assert row["h_ring_mean"] is None
    assert (row["eccentricity"], row["solidity"], row["h_std"]) == (0, 1, 0)


def test_depths_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="uint8 of shape"):
        measured(np.ones((4, 4), np.int32), np.ones((2, 3, 4), np.uint8))
