"""A slide's result depends on the slide and the settings alone."""

import os

import numpy as np
import pytest
from PIL import Image

import wsi_pipeline
from tests.runs import assert_same_result, command
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen


@pytest.fixture(scope="module")
def mosaic(shared_data, tmp_path_factory):
    """Real tissue beside glass, too large to be its own sample, and its result as one tile."""
    rgb = np.full((1700, 2563, 3), 242, np.uint8)
    fields = sorted((shared_data / "nuclei/monuseg_train").glob("*1.png"))[::2]
    for index, field in enumerate(fields[:12]):
        top, left = 20 + 500 * (index // 4), 563 + 500 * (index % 4)
        rgb[top : top + 500, left : left + 500] = Image.open(field).convert("RGB").reduce(2)
    root = tmp_path_factory.mktemp("mosaic")
    blocks = [(Box.of_shape(rgb.shape), rgb)]
    write_pyramid(root / "mosaic.tiff", blocks, shape=rgb.shape[:2], pixel_um=(0.5, 0.5))
    wsi_pipeline.run(root / "mosaic.tiff", root / "whole", tile_size=100_000, workers=1)
    return root / "mosaic.tiff", root / "whole/mosaic"


@pytest.mark.parametrize(
    ("tile_size", "shard_px", "workers"), [(512, 4096, 1), (1024, 1024, 2), (1000, 512, 2)]
)
def test_real_tissue_is_the_same_however_it_is_cut(mosaic, tmp_path, tile_size, shard_px, workers):
    slide, whole = mosaic
    settings = {"execution.shard_px": shard_px}
    wsi_pipeline.run(slide, tmp_path, tile_size=tile_size, workers=workers, settings=settings)
    assert_same_result(tmp_path / "mosaic", whole)


def test_real_tissue_is_the_same_on_a_generic_processor(mosaic, tmp_path):
    slide, whole = mosaic
    generic = {"NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"}
    generic["NPY_DISABLE_CPU_FEATURES"] = " ".join(
        np.show_config("dicts")["SIMD Extensions"]["found"]
    )
    done = command("run", slide, "-o", tmp_path, "--tile-size", 1024, env=os.environ | generic)
    assert done.returncode == 0, done.stderr
    assert_same_result(tmp_path / "mosaic", whole)


def test_analysing_in_memory_is_the_same_as_a_run(mosaic):
    slide, whole = mosaic
    analysis, result = analyse_image(slide), wsi_pipeline.open_results(whole)
    assert np.array_equal(analysis.labels, result.labels().compute())
    assert analysis.nuclei.to_pandas().equals(result.nuclei())


def test_corners_a_long_chain_and_a_last_column_of_3_px(tmp_path):
    corners = [(256, 256), (512, 512), (768, 511.5), (1024, 256), (1025, 600)]
    chain = [(x, 385 + x % 3) for x in range(40, 1020, 12)]
    specimen = Specimen(shape=(700, 1027), density_per_mm2=600, centres=corners + chain)
    slide = tmp_path / "corners.tiff"
    write_slide(slide, specimen)
    wsi_pipeline.run(slide, tmp_path / "whole")
    cut = wsi_pipeline.run(
        slide, tmp_path / "cut", tile_size=256, settings={"execution.shard_px": 512}
    )["corners"]
    assert_same_result(cut.folder, tmp_path / "whole/corners")
    labels, nuclei = cut.labels().compute(), cut.nuclei().set_index("nucleus_id")
    assert nuclei.index.is_unique
    for x, y in corners:
        around = labels[int(y) - 2 : int(y) + 2, int(x) - 2 : int(x) + 2]
        assert around.min() == around.max() > 0
    assert nuclei.touches_edge[labels[600, 1025]]
    assert cut.summary.detector["halo_px"] < chain[-1][0] - chain[0][0]
    assert len({labels[y, x] for x, y in chain}) > 0.8 * len(chain)
