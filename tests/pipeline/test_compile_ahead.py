"""The second process of a first run."""

import numba
import psutil
import pytest

from wsi_pipeline.pipeline import compile_ahead


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Lists the processes that were started since. They have an empty cache, and a second core."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compile_ahead, "CPU_COUNT", 2)
    before = set(psutil.Process().children())
    return lambda: list(set(psutil.Process().children()) - before)


def compile_something():
    assert numba.njit(lambda: 1)() == 1


def test_it_compiles_the_later_stages_and_leaves_the_network_to_the_run(started, tmp_path):
    with compile_ahead.compiling_ahead():
        compile_something()
        (process,) = started()
        assert process.wait() == 0
    modules = {file.name.split(".")[0] for file in tmp_path.rglob("*.nbi")}
    assert {"outlines", "polygons", "texture", "neighbours"} <= modules
    assert not {"votes", "painting"} & modules


def test_it_starts_once_and_only_for_compiling_and_ends_with_the_block(started):
    with compile_ahead.compiling_ahead():
        assert started() == []
        compile_something()
        compile_something()
        assert len(started()) == 1
    compile_something()
    assert started() == []
