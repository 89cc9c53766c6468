"""The cache of compiled kernels."""

import os
import subprocess
import sys

MODULE = """
from wsi_pipeline.core.compiled import kernel

@kernel
def answer():
    return {}
"""
KILLED_WHILE_SAVING = """
import os
from numba.core.caching import IndexDataCacheFile
IndexDataCacheFile._save_data = lambda *_: os._exit(0)
"""


def test_an_older_releases_kernel_is_not_run_after_a_kill_while_the_new_one_was_saved(tmp_path):
    def run(before=""):
        code = f"{before}\nfrom own import answer\nprint(answer(), len(answer.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        words = [sys.executable, "-B", "-c", code]
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True).split()

    (tmp_path / "own.py").write_text(MODULE.format(1))
    assert run() == ["1", "0"]
    (tmp_path / "own.py").write_text(MODULE.format(22))
    assert run(KILLED_WHILE_SAVING) == []
    assert run() == ["22", "0"]
    assert run() == ["22", "1"]
