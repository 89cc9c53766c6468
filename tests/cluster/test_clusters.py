"""Real clusters and a real S3 server, all on loopback."""

import os
import shutil
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import dask
import dask_jobqueue
import psutil
import pytest
from distributed import Client, Event, LocalCluster

import wsi_pipeline
from tests.runs import assert_same_result, running, s3_bucket
from wsi_pipeline.cluster.connect import Where, connect
from wsi_pipeline.cluster.job_queue import cluster_arguments, read_cluster_file
from wsi_pipeline.cluster.tasks import ClusterTasks, hold
from wsi_pipeline.core.folder import Folder

ROOT = Path(__file__).parents[2]


def loopback_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


def worker_command(cluster):
    return [
        *(sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address),
        *("--no-nanny", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"),
    ]


@pytest.mark.parametrize("mode", ["threads", "processes"])
def test_local_cluster_listens_on_loopback_behind_tls(mode):
    with connect(Where(workers=2), mode=mode) as client:
        client.wait_for_workers(1 if mode == "threads" else 2)
        assert sum(client.nthreads().values()) == 2
        assert client.scheduler.address.startswith("inproc://" if mode == "threads" else "tls://")
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [one for member in family for one in member.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}


def test_tasks_in_flight_are_bounded():
    with connect(Where(workers=2)) as client:
        tasks, known = ClusterTasks(client, priority=0, stop=threading.Event()), []
        for item, value in tasks.map(abs, range(0, -100, -1)):
            assert value == -item
            known.append(len(client.cluster.scheduler.tasks))
    assert len(known) == 100
    assert max(known) <= 12


def meet(folder, count, _shared):
    """Wait for this many tasks to have begun, and say whether they all did."""
    (folder / uuid.uuid4().hex).touch()
    deadline = time.monotonic() + 10
    while len(list(folder.iterdir())) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    return len(list(folder.iterdir())) == count


def test_tasks_with_a_shared_argument_go_to_all_workers_at_once(tmp_path):
    without_stealing = dask.config.set({"distributed.scheduler.work-stealing": False})
    with without_stealing, loopback_cluster(3) as cluster, Client(cluster) as client:
        tasks = ClusterTasks(client, priority=0, stop=threading.Event())
        shared = tasks.start(hold, "settings")
        started = [tasks.start(meet, tmp_path, 6, shared) for _ in range(6)]
        assert all(map(tasks.get, started))


def test_tasks_that_can_wait_run_after_the_others_of_their_slide_and_before_the_next_slides():
    with connect(Where(workers=1)) as client:
        first, second = (ClusterTasks(client, priority=n, stop=threading.Event()) for n in (0, -1))
        gate = first.start(Event.wait, event := Event(client=client))
        started = {
            "next slide": second.start(time_now, gate),
            "can wait": first.start(time_now, gate, can_wait=True),
            "urgent": first.start(time_now, gate),
        }
        while len(client.cluster.scheduler.tasks) < 4:
            time.sleep(0.01)
        event.set()
        order = sorted(started, key=lambda name: first.get(started[name]))
    assert order == ["urgent", "can wait", "next slide"]


def time_now(_after):
    return time.monotonic_ns()


def test_callers_client_and_a_running_scheduler(slide, undisturbed, tmp_path):
    with loopback_cluster(2) as cluster:
        wsi_pipeline.run(slide, tmp_path / "address", scheduler=cluster.scheduler_address)
        by_address = cluster.scheduler.n_tasks
        with Client(cluster) as client:
            wsi_pipeline.run(str(slide), str(tmp_path / "client"))
            assert client.status == "running"
        assert cluster.scheduler.n_tasks == 2 * by_address > 0
    for name in ("address", "client"):
        assert_same_result(tmp_path / name / "section", undisturbed)


def test_script_without_a_main_guard(slide, tmp_path):
    (tmp_path / "study.py").write_text(
        "import sys, wsi_pipeline\n"
        "print('once')\n"
        "settings = {'execution.mode': 'processes'}\n"
        "print(wsi_pipeline.run(sys.argv[1], 'out', workers=1, settings=settings)['section'])\n"
    )
    words = [sys.executable, "study.py", slide]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stderr == ""
    assert done.stdout.startswith("once\n<SlideResult 'section': ")


def test_workers_do_not_import_from_the_current_folder(tmp_path, monkeypatch):
    for name in ("click", "toolz"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a file of the user')")
    monkeypatch.setattr(sys, "path", [str(Path(one).absolute()) for one in sys.path])
    monkeypatch.chdir(tmp_path)
    with connect(Where(workers=1), mode="processes") as client:
        assert str(tmp_path) not in client.submit(eval, "__import__('sys').path").result()


def test_worker_of_another_version_is_reported_before_work(slide, tmp_path):
    shutil.copytree(ROOT / "wsi_pipeline", tmp_path / "wsi_pipeline")
    init = tmp_path / "wsi_pipeline/__init__.py"
    init.write_text(init.read_text().replace(wsi_pipeline.__version__, "0.0.1"))
    with (
        loopback_cluster(0) as cluster,
        running(*worker_command(cluster), cwd=tmp_path),
        pytest.raises(wsi_pipeline.UsageError, match=r"runs wsi-pipeline 0\.0\.1"),
    ):
        wsi_pipeline.run(slide, tmp_path / "results", scheduler=cluster.scheduler_address)
    assert not list(tmp_path.glob("results/section/*/*"))


@pytest.mark.parametrize("hidden", ["slide", "results"])
def test_worker_that_cannot_see_is_reported_before_work(slide, tmp_path, hidden):
    folder = slide.parent if hidden == "slide" else tmp_path
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    expected = "cannot read .*section.tiff" if hidden == "slide" else "cannot write to"
    with (
        loopback_cluster(0) as cluster,
        running(*hide, *worker_command(cluster)),
        pytest.raises(wsi_pipeline.UsageError, match=expected),
    ):
        wsi_pipeline.run(slide, tmp_path, scheduler=cluster.scheduler_address)
    assert not list(tmp_path.glob("section/*/*"))


@pytest.mark.parametrize("kind", ["slurm", "pbs", "lsf", "sge"])
def test_example_cluster_files_make_safe_jobs(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(one).absolute()) for one in sys.path])
    monkeypatch.chdir(tmp_path)
    file = read_cluster_file(ROOT / "conf" / f"{kind}.toml").model_copy(update={"interface": "lo"})
    arguments = cluster_arguments(file, tmp_path)
    if kind == "lsf":
        arguments |= {"use_stdin": True, "lsf_units": "mb"}  # It would ask the real LSF.
    with getattr(dask_jobqueue, f"{kind.upper()}Cluster")(**arguments) as cluster:
        script = cluster.job_script()
    for expected in ("tls://127.0.0.1", "--tls-key", "--lifetime=3300s", "--no-dashboard", "01:00"):
        assert expected in script
    assert "export PYTHONSAFEPATH=1" in script


def test_queue_that_refuses_jobs(slide, tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho 'Invalid account' >&2\nexit 1\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "conf/slurm.toml").read_text().replace('# interface = "ib0"', 'interface = "lo"')
    Path("cluster.toml").write_text(text)
    with pytest.raises(wsi_pipeline.UsageError, match="Invalid account"):
        wsi_pipeline.run(slide, "results", cluster="cluster.toml")


@pytest.fixture
def bucket():
    with s3_bucket() as url:
        yield url


def test_results_on_s3(slide, undisturbed, bucket):
    url = f"{bucket}/results"
    wsi_pipeline.run(slide, url, settings={"slide.analysis_mpp": 1})
    settings = {"slide.analysis_mpp": 0.5, "execution.shard_px": 1024}
    results = wsi_pipeline.run(slide, url, overwrite=True, settings=settings)
    assert_same_result(f"{url}/section", undisturbed)
    assert results.slides.nuclei.tolist() == [len(results["section"].nuclei())]
    assert Folder(f"{url}/section/.wsi-pipeline").names() == ["lock"]
    assert list(wsi_pipeline.run(slide, url, scheduler="tcp://127.0.0.1:1")) == ["section"]
    with pytest.raises(wsi_pipeline.UsageError, match="cannot be written"):
        wsi_pipeline.run(slide, "s3://no-such-bucket/results")
