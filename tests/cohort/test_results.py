import pandas as pd
import pytest
import shapely
from matplotlib.figure import Figure

from tests.cohort.stored import random_nuclei, store_outcome, store_slide
from wsi_pipeline import Results, UsageError, open_results, summarize
from wsi_pipeline.cohort import nuclei_table

NUCLEI = {
    "007": random_nuclei(1000),
    "ki67": random_nuclei(500, stains=("hematoxylin", "dab"), area_um2=50, seed=1),
    "stroma": random_nuclei(0),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for name, table in NUCLEI.items():
        store_slide(folder, name, table, metadata={"patient_id": name, "site": f"${name}_$"})
    store_outcome(folder, "broken", "failed", reason="Cut short.")
    summarize(folder)
    return open_results(folder)


def test_results_map_ids_to_slides(results):
    assert list(results) == ["007", "broken", "ki67", "stroma"]
    assert "4 slides (3 ok, 1 failed) of 3 patients, 1,500 nuclei in 3.00 mm²" in repr(results)
    assert results.failed == {"broken": "Cut short."}
    assert open_results(results.folder / "007").summary == results["007"].summary
    assert Results(results.folder, ["ki67"]).slides["nuclei"].tolist() == [500]
    with pytest.raises(UsageError, match="holds no results"):
        open_results(results.folder / "gone")


def test_frames_hold_what_the_files_do(results):
    for name in ("slides", "patients"):
        frame = getattr(results, name)
        stored = pd.read_csv(f"{results.folder}/{name}.csv", dtype=frame.dtypes.to_dict())
        pd.testing.assert_frame_equal(
            frame.dropna(axis=1, how="all"), stored.dropna(axis=1, how="all")
        )
    assert results.regions.empty
    assert "nuclei_per_mm2" in results.regions


def test_all_nuclei_are_one_table_whatever_their_stains(results):
    lazy = results.nuclei()
    found = lazy.compute()
    assert found.dtypes.to_dict() == lazy.dtypes.to_dict()
    counts = found.groupby("slide_id", observed=True)[["x_px", "dab_mean", "positive"]].count()
    assert counts.to_numpy().tolist() == [[1000, 0, 0], [500, 500, 500]]
    assert shapely.get_x(shapely.centroid(shapely.from_wkb(found.geometry))) == pytest.approx(
        found.x_px.to_numpy()
    )
    means = lazy.groupby("slide_id", observed=True)["area_um2"].mean().compute()
    assert means["ki67"] == pytest.approx(NUCLEI["ki67"]["area_um2"].to_numpy().mean())
    assert lazy["slide_id"].value_counts().compute()["007"] == len(lazy) - 500 == 1000


def test_a_box_reads_only_the_row_groups_that_it_meets(results, monkeypatch):
    monkeypatch.setattr(nuclei_table, "PARTITION_ROWS", 200)
    lazy = results.nuclei(["x_px"], slides="007", box=(100, 500, 900, 1000))
    expected = NUCLEI["007"].to_pandas().query("100 <= x_px < 900 and 500 <= y_px < 1000")
    assert list(lazy.columns) == ["slide_id", "x_px"]
    assert sorted(lazy.compute().x_px) == sorted(expected.x_px)
    assert (lazy.npartitions, results.nuclei(slides=["007"]).npartitions) == (2, 5)
    assert results.nuclei(box=(5000, 5000, 6000, 6000)).compute().empty
    assert results.nuclei(slides="stroma").compute().empty


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"slides": "7"}, "no finished slide '7'"),
        ({"slides": ["broken"]}, "no chosen slide has a result"),
        ({"columns": ["area"]}, "no column 'area'"),
        ({"box": (10, 10, 5, 20)}, "xmin, ymin, xmax, ymax"),
    ],
)
def test_wrong_selections_are_refused(results, options, cause):
    with pytest.raises(UsageError, match=cause):
        results.nuclei(**options)


def test_plot_has_a_dot_for_each_measured_slide(results, tmp_path):
    axes = results.plot("nuclei", by="site", ax=Figure().subplots())
    assert [dots.get_offsets()[0, 1] for dots in axes.collections[::2]] == [1000, 500, 0]
    assert axes.get_xticklabels()[0].get_text() == "$007_$\nn = 1"
    axes.figure.savefig(tmp_path / "plot.png")
    with pytest.raises(UsageError, match="area_um2_median"):
        results.plot("area_median")
