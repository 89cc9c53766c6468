"""A slide's result depends on the slide and the settings alone."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import wsi_pipeline
from tests.cases.marks import PENS, stroke, with_dye, with_fold
from tests.runs import assert_same_result, command
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.pipeline.stages.detect import late_shards
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import Specimen

GENERIC = {
    "NUMBA_CPU_NAME": "generic",
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"]["found"]),
}


def real_tissue(shared_data):
    rgb = np.full((1700, 2563, 3), 242, np.uint8)
    fields = sorted((shared_data / "nuclei/monuseg_train").glob("*1.png"))[::2]
    for index, field in enumerate(fields[:12]):
        top, left = 20 + 500 * (index // 4), 563 + 500 * (index % 4)
        rgb[top : top + 500, left : left + 500] = Image.open(field).convert("RGB").reduce(2)
    return rgb


def marked_section():
    specimen = Specimen(shape=(1700, 2563), tissue_share=0.6, density_per_mm2=6000, noise=4)
    rgb = render_image(specimen).rgb
    rgb = with_dye(
        rgb,
        stroke(rgb.shape, through=(1020, 1030), angle_deg=70, width_px=90, soft_px=4),
        PENS["green"],
    )
    return with_fold(
        rgb, stroke(rgb.shape, through=(500, 1540), angle_deg=10, width_px=70, soft_px=4)
    )


@pytest.fixture(scope="module", params=["real, network", "real, sgms", "rendered, network"])
def mosaic(request, tmp_path_factory):
    """Tissue beside glass, too large to be its own sample, and its result as one tile."""
    kind, detector = request.param.split(", ")
    rgb = (
        real_tissue(request.getfixturevalue("shared_data")) if kind == "real" else marked_section()
    )
    root = tmp_path_factory.mktemp("mosaic")
    blocks = [(Box.of_shape(rgb.shape), rgb)]
    write_pyramid(root / "mosaic.tiff", blocks, shape=rgb.shape[:2], pixel_um=(0.5, 0.5))
    wsi_pipeline.run(
        root / "mosaic.tiff", root / "whole", tile_size=100_000, workers=1, detector=detector
    )
    areas = wsi_pipeline.open_results(root / "whole/mosaic").summary.areas_mm2
    assert kind == "real" or min(areas["ink"], areas["fold"]) > 0
    return root / "mosaic.tiff", root / "whole/mosaic", detector


@pytest.mark.parametrize(
    ("tile_size", "shard_px", "workers"),
    [(512, 4096, 1), (2048, 4096, 3), (1024, 1024, 2), (1000, 512, 2)],
)
def test_tissue_is_the_same_however_it_is_cut(mosaic, tmp_path, tile_size, shard_px, workers):
    slide, whole, detector = mosaic
    settings = {"execution.shard_px": shard_px}
    wsi_pipeline.run(
        slide, tmp_path, tile_size=tile_size, workers=workers, settings=settings, detector=detector
    )
    assert_same_result(tmp_path / "mosaic", whole)


@pytest.mark.parametrize(
    ("shards", "threads", "cut"), [(1, 1, 0), (1, 3, 1), (15, 16, 0), (17, 16, 1), (8, 16, 8)]
)
def test_only_shards_that_would_keep_threads_waiting_are_cut(shards, threads, cut):
    sizes = {Box(0, at, 1, at + 1): 256**2 for at in range(shards)}
    assert len(late_shards(sizes, threads)) == cut


def test_tissue_is_the_same_on_a_generic_processor(mosaic, tmp_path):
    slide, whole, detector = mosaic
    done = command(
        "run",
        slide,
        "-o",
        tmp_path,
        "--tile-size",
        1024,
        "--detector",
        detector,
        env=os.environ | GENERIC,
    )
    assert done.returncode == 0, done.stderr
    assert_same_result(tmp_path / "mosaic", whole)


IN_MEMORY = """
import hashlib, sys
import numpy as np
import wsi_pipeline

for preset in ("h-e", "h-dab"):
    settings = wsi_pipeline.load_settings(stains=preset)
    labels, nuclei, _, _ = wsi_pipeline.analyse_image(np.load(sys.argv[1]), settings, mpp=0.5)
    rows = repr(nuclei.to_pylist()).encode()
    print(len(nuclei), hashlib.sha256(labels.tobytes() + rows).hexdigest())
print(np._core._multiarray_umath.__cpu_features__["AVX512F"])
"""


def test_the_network_gives_the_same_nuclei_on_an_emulated_processor(qemu, tmp_path):
    """ONNX Runtime goes by the processor itself, and cannot be told to be generic.

    Kernels would take minutes to compile under emulation, and qemu 7 crashes in NumPy's AVX2 sort.
    """
    np.save(tmp_path / "rgb.npy", render_image(Specimen(shape=(250, 300), noise=8)).rgb)
    words = [sys.executable, "-c", IN_MEMORY, tmp_path / "rgb.npy"]
    options = {"text": True, "env": os.environ | GENERIC}
    native = subprocess.check_output(words, **options).split()
    emulated = subprocess.check_output([qemu, "-cpu", "Haswell", *words], **options).split()
    assert emulated == [*native[:-1], "False"]
    assert int(native[0]) > 30


def test_analysing_in_memory_is_the_same_as_a_run(mosaic):
    slide, whole, detector = mosaic
    analysis, result = analyse_image(slide, detector=detector), wsi_pipeline.open_results(whole)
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
