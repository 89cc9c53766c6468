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
SLURM_JOB_ID=$$ sh job.sh > /dev/null 2>&1 &
echo "Submitted batch job $$"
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


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Works in a folder with a queue that runs each job at once, but refuses the second."""
    for name, text in {"sbatch": SBATCH, "scancel": "#!/bin/sh\n", "queue.toml": CLUSTER}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(job_queue, "RETRY_SECONDS", 1)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_only_job_is_replaced_when_it_ends_even_after_a_refusal(queue):
    with connect(Where(cluster="queue.toml")) as client:
        (first,) = client.nthreads()
        time.sleep(2)
        client.retire_workers([first], close_workers=True)
        client.wait_for_workers(1, timeout=60)
        assert first not in client.nthreads()
    assert len((queue / "submissions").read_text().splitlines()) == 3


def test_a_job_that_dies_before_it_connects_is_replaced_in_a_folder_with_a_space(
    queue, monkeypatch
):
    (queue / "my study").mkdir()
    monkeypatch.chdir(queue / "my study")
    with (queue / "queue.toml").open("a") as file:
        file.write("options.job_script_prologue = ['[ -e tried ] || { touch tried; exit 1; }']")
    with connect(Where(cluster=queue / "queue.toml")) as client:
        assert client.submit(abs, -1).result() == 1
    assert len(Path("submissions").read_text().splitlines()) == 3


def test_jobs_that_keep_dying_end_the_wait(queue):
    with (queue / "queue.toml").open("a") as file:
        file.write("options.job_script_prologue = ['exit 1']")
    with (
        pytest.raises(wsi_pipeline.UsageError, match="3 jobs ended"),
        connect(Where(cluster="queue.toml")),
    ):
        pass
