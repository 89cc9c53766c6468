"""Nothing is lost, and nothing that is broken or outdated looks finished."""

import os
import shutil

import pytest

import wsi_pipeline
from tests.runs import assert_same_result
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen


class Listener(wsi_pipeline.Progress):
    def finish(self, outcome):
        self.outcome = outcome


@pytest.fixture
def done(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "results/section")


@pytest.mark.parametrize(
    ("name", "size", "first"),
    [
        ("stains.ome.zarr/labels/nuclei/0/c/0/0", 0, "measure"),
        ("stains.ome.zarr/0/c/0/0/0", 100, "detect"),
        ("nuclei.parquet", 1000, "measure"),
        ("statistics.json", 0, "tables"),
    ],
)
def test_a_file_cut_short_is_made_again_from_its_own_stage(
    slide, undisturbed, done, name, size, first
):
    os.truncate(done / name, size)
    (done.parent / "slides.csv").touch()
    wsi_pipeline.run(slide, done.parent, progress=(listener := Listener()))
    assert f"Done again: {first}" in listener.outcome.redone
    assert_same_result(done, undisturbed)


@pytest.fixture
def large(tmp_path):
    """A slide too large to be fingerprinted whole, and a way to change one unsampled byte."""
    path = tmp_path / "large.tif"
    write_slide(path, Specimen(shape=(1500, 1500)))
    os.truncate(path, path.stat().st_size + 50_000_000)

    def change():
        with path.open("r+b") as file:
            file.seek(-100_000, os.SEEK_END)
            file.write(b"x")

    return path, change


def test_a_touched_slide_is_done_but_a_changed_one_is_not(large, tmp_path):
    (path, change), listener = large, Listener()
    wsi_pipeline.run(path, tmp_path / "results")
    os.utime(path, (1, 1))
    wsi_pipeline.run(path, tmp_path / "results", progress=listener)
    assert listener.outcome.skipped
    change()
    with pytest.raises(wsi_pipeline.UsageError, match="before its file changed"):
        wsi_pipeline.run(path, tmp_path / "results")


def test_a_slide_that_changes_during_its_run_fails(large, tmp_path):
    path, change = large

    class Copier(wsi_pipeline.Progress):
        def advance(self, slide_id, share):
            change()

    with pytest.raises(wsi_pipeline.SlideError, match="changed while it was analysed"):
        wsi_pipeline.run(
            path, tmp_path / "results", settings=["execution.shard_px=1024"], progress=Copier()
        )


def test_an_export_replaces_no_slide_and_no_result(slide, done, tmp_path):
    wsi_pipeline.summarize(done.parent)
    write_slide(tmp_path / "other.tif", Specimen())
    own = shutil.copy(slide, tmp_path / "own.tif")
    for path in (own, tmp_path / "other.tif", done / "summary.json", done.parent / "slides.csv"):
        before = path.read_bytes()
        with pytest.raises(wsi_pipeline.UsageError, match=r"Choose another name\.$"):
            wsi_pipeline.export(done, path, overwrite=True)
        assert path.read_bytes() == before
    for _ in range(2):
        assert wsi_pipeline.export(done, tmp_path / "maps.ome.tif", overwrite=True).exists()


def test_a_users_regions_json_is_neither_read_nor_deleted(slide, done):
    (done / "regions.json").write_text("mine")
    assert wsi_pipeline.run(slide, done.parent)["section"].regions is None
    with pytest.raises(wsi_pipeline.UsageError, match=r"regions\.json is in the way"):
        wsi_pipeline.run(slide, done.parent, overwrite=True)
    assert (done / "regions.json").read_text() == "mine"
