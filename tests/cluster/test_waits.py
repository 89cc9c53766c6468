"""No wait is endless: not for a lock, a worker or a job."""

import errno
import fcntl
import os
import time
from pathlib import Path

import psutil
import pytest

import wsi_pipeline
from tests.runs import assert_same_result
from wsi_pipeline.cluster import job_queue
from wsi_pipeline.cluster.connect import Where, connect

CLUSTER = """
kind = "slurm"
jobs = 1
cores = 1
memory = "2GB"
walltime_minutes = 60
interface = "lo"
"""
SBATCH = """#!/bin/sh
echo >> submissions
[ "$(wc -l < submissions)" = 2 ] && exit 1
cp "$1" job.sh
sh job.sh > /dev/null 2>&1 &
echo "Submitted batch job $!"
"""


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_needs_none(slide, undisturbed, tmp_path, monkeypatch, code):
    real = fcntl.flock

    def flock(descriptor, operation):
        if Path(f"/proc/self/fd/{descriptor}").resolve().is_relative_to(tmp_path):
            raise OSError(code, os.strerror(code))
        real(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    (tmp_path / "section/.wsi-pipeline").mkdir(parents=True)
    (tmp_path / "section/.wsi-pipeline/lock").touch()
    wsi_pipeline.run(slide, tmp_path)
    assert_same_result(tmp_path / "section", undisturbed)


def test_a_run_that_loses_its_only_worker_ends(slide, tmp_path, monkeypatch):
    class Killer(wsi_pipeline.Progress):
        def begin(self, slide_ids):
            for child in set(psutil.Process().children(recursive=True)) - others:
                child.kill()

    others = set(psutil.Process().children(recursive=True))
    monkeypatch.setattr(Where, "patience_seconds", 1)
    settings = ["execution.mode=processes"]
    with pytest.raises(wsi_pipeline.PipelineError, match="No worker has been connected"):
        wsi_pipeline.run(slide, tmp_path, workers=1, settings=settings, progress=Killer())


def test_the_only_job_is_replaced_when_it_ends_even_after_a_refusal(tmp_path, monkeypatch):
    for name, text in {"sbatch": SBATCH, "scancel": "#!/bin/sh\n", "queue.toml": CLUSTER}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(job_queue, "RETRY_SECONDS", 1)
    monkeypatch.chdir(tmp_path)
    with connect(Where(cluster="queue.toml")) as client:
        (first,) = client.nthreads()
        time.sleep(2)
        client.retire_workers([first], close_workers=True)
        client.wait_for_workers(1, timeout=60)
        assert first not in client.nthreads()
    assert len((tmp_path / "submissions").read_text().splitlines()) == 3


def test_a_working_folder_with_a_space_is_named_before_any_job(tmp_path, monkeypatch):
    (tmp_path / "my study").mkdir()
    (tmp_path / "queue.toml").write_text(CLUSTER)
    monkeypatch.chdir(tmp_path / "my study")
    with (
        pytest.raises(wsi_pipeline.UsageError, match="Set shared_folder"),
        connect(Where(cluster=tmp_path / "queue.toml")),
    ):
        pass
