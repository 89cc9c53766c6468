"""The scverse opens the exports of a real slide. scripts/check-scverse runs this file."""

from pathlib import Path

import anndata
import numpy as np
import pytest
import spatialdata
import squidpy

import wsi_pipeline
from tests.microarrays import write_map, write_microarray


@pytest.fixture(scope="module")
def slide(shared_data):
    return shared_data / "slides/CMU-1-Small-Region.svs"


@pytest.fixture(scope="module")
def results(slide, tmp_path_factory):
    """A real H&E section, and a rendered Ki-67 microarray."""
    folder = tmp_path_factory.mktemp("scverse")
    write_microarray(folder / "array.tiff")
    write_map(folder / "map.csv")
    rows = f"{slide},skin,P0,,\narray.tiff,,,h-dab,map.csv\n"
    (folder / "slides.csv").write_text(f"path,slide_id,patient_id,stains,tma\n{rows}")
    return wsi_pipeline.run(folder / "slides.csv", folder / "results")


@pytest.mark.parametrize(
    ("name", "key"), [("skin", "cell_type"), ("array", "positive"), ("array", "dab_grade")]
)
def test_squidpy_finds_neighbourhoods(name, key, results, tmp_path):
    cohort = anndata.read_h5ad(wsi_pipeline.export(results, tmp_path / "all.h5ad"))
    assert cohort.obs_names.is_unique and cohort.n_obs == results.patients.nuclei.sum()
    alone = anndata.read_h5ad(wsi_pipeline.export(results[name], tmp_path / "one.h5ad"))
    for nuclei in (cohort[cohort.obs.slide_id == name].copy(), alone):
        squidpy.gr.spatial_neighbors(nuclei, coord_type="generic", library_key="slide_id")
        squidpy.gr.nhood_enrichment(
            nuclei, cluster_key=key, n_perms=20, seed=0, show_progress_bar=False
        )
        assert np.nanmax(np.diag(nuclei.uns[f"{key}_nhood_enrichment"]["zscore"])) > 3


def test_the_manuals_example_finds_a_niche_of_epithelium(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wsi_pipeline.export(results["skin"], "cohort.h5ad")
    page = (Path(__file__).parents[2] / "docs/other-tools.md").read_text("utf-8")
    exec(page.split("```py\n")[1].split("```")[0], names := {})
    cells = names["nuclei"].obs
    shares = (cells.cell_type == "epithelial").groupby(cells["nhood_niche_res=0.05"]).mean()
    assert shares.max() > 0.8 and shares.min() < 0.2


@pytest.mark.parametrize("options", [{}, {"box": (700, 900, 1500, 1700)}])
@pytest.mark.parametrize("has_slide", [False, True])
def test_spatialdata_has_its_outlines_on_dark_nuclei(has_slide, options, results, slide, tmp_path):
    path = wsi_pipeline.export(
        results["skin"], tmp_path / "skin.zarr", slide=slide if has_slide else None, **options
    )
    store = spatialdata.read_zarr(path)
    assert list(store["nuclei"].index) == list(store["table"].obs.nucleus_id)
    assert np.allclose(store["nuclei"].centroid.x, store["table"].obsm["spatial"][:, 0], atol=2)

    corner, far = np.array([400, 500]), np.array([700, 800])
    red = spatialdata.rasterize(
        store["image"], ("x", "y"), corner, far, "microns", target_unit_to_pixels=2
    ).values[0]
    centres = spatialdata.transform(store["nuclei"], to_coordinate_system="microns").centroid
    x, y = (2 * (centres.cx[400:690, 500:790].get_coordinates() - corner)).astype(int).values.T
    assert len(x) > 50 and np.median(red[y, x]) < np.median(red[y + 12, x + 12]) - 40

    with pytest.raises(wsi_pipeline.UsageError, match="--overwrite"):
        wsi_pipeline.export(results["skin"], path)
    wsi_pipeline.export(results["array"], path, overwrite=True)
    assert spatialdata.read_zarr(path)["table"].obs.core.nunique() == 9
