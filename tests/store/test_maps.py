import shutil

import numpy as np
import pytest
from scipy import ndimage, stats

from tests.sample_results import sample_results
from wsi_pipeline import SlideResult, UsageError


@pytest.fixture
def result(tmp_path_factory):
    return SlideResult(sample_results(tmp_path_factory) / "plain")


@pytest.mark.parametrize("square_um", [1, 50, 10_000])
def test_maps_agree_with_binned_statistics(result, square_um):
    table = result.nuclei()
    density, means = (result.map(name, square_um=square_um) for name in (None, "area_um2"))
    edges = [
        np.arange(count + 1) * side
        for count, side in zip(density.values.shape, density.square_px, strict=True)
    ]
    counts, expected = (
        stats.binned_statistic_2d(table.y_px, table.x_px, table.area_um2, name, edges).statistic
        for name in ("count", "mean")
    )
    assert np.array_equal(density.nuclei, counts)
    assert np.allclose(means.values, expected, equal_nan=True)
    assert density.analysed_mm2.sum() == pytest.approx(result.summary.analysed_mm2)
    assert np.nansum(density.values * density.analysed_mm2) == pytest.approx(len(table))
    assert np.array_equal(np.isnan(density.values), density.analysed_mm2 == 0)


def test_a_table_that_is_replaced_is_read_afresh(result, tmp_path):
    copy = SlideResult(shutil.copytree(result.folder.url, tmp_path / "copy"))
    before = copy.nuclei(["x_px", "area_um2"])
    before[:7].to_parquet(tmp_path / "copy/nuclei.parquet")
    assert copy.nuclei().equals(before[:7])


def test_squares_cut_short_by_the_edge_count_their_own_area(result, monkeypatch):
    monkeypatch.setattr(result, "mask", lambda: np.ones(result.grid.squares.shape, np.uint8))
    total_mm2 = (694 * 13 / 7 * 0.27) * (835 * 13 / 6 * 0.23) / 1e6
    assert result.map().analysed_mm2.sum() == pytest.approx(total_mm2)


def test_smoothing_is_a_gaussian_weighted_by_area(result):
    smooth = result.map(square_um=16, smooth_um=150)
    sigma = 150 / np.multiply(smooth.square_px, (0.27, 0.23))
    nuclei, area = (
        ndimage.gaussian_filter(layer.astype(float), sigma, mode="constant")
        for layer in (smooth.nuclei, smooth.analysed_mm2)
    )
    expected = np.where(smooth.analysed_mm2 > 0, nuclei / area, np.nan)
    assert np.allclose(smooth.values, expected, equal_nan=True)


def test_only_drawn_regions_count_as_analysed(tmp_path_factory):
    result = SlideResult(sample_results(tmp_path_factory) / "ki67")
    positive = result.map("positive", square_um=10_000)
    assert result.summary.analysed_mm2 < 0.9 * result.summary.areas_mm2["tissue"]
    assert positive.analysed_mm2.sum() == pytest.approx(result.summary.analysed_mm2, rel=0.04)
    assert positive.values[0, 0] == pytest.approx(result.nuclei().positive.mean())


def test_wrong_arguments_name_the_choices(result):
    with pytest.raises(UsageError, match="area_um2"):
        result.map("geometry")
    with pytest.raises(UsageError, match="square_um"):
        result.map(square_um=0)
