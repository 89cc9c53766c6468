"""Workers as batch jobs of SLURM, PBS, LSF or SGE, through dask-jobqueue."""

from __future__ import annotations

import logging
import shlex
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from wsi_pipeline.cluster import allocator
from wsi_pipeline.core.config import PathLike, read_toml, validate
from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.records import Record

if TYPE_CHECKING:
    from dask_jobqueue import JobQueueCluster
    from distributed import Client

logger = logging.getLogger(__name__)

RETRY_SECONDS = 60
MOST_STILLBORN = 3
"""The run stops once, for each of its jobs, so many have ended before any worker connected."""
_JOB_ID = {"slurm": "SLURM_JOB_ID", "pbs": "PBS_JOBID", "lsf": "LSB_JOBID", "sge": "JOB_ID"}


class ClusterFile(Record):
    """The content of a ``--cluster`` file. conf/slurm.toml explains each key."""

    kind: Literal["slurm", "pbs", "lsf", "sge"]
    jobs: int = Field(ge=1, le=10_000)
    cores: int = Field(ge=1)
    memory: str
    walltime_minutes: int = Field(ge=1)
    interface: str | None = None
    wait_minutes: float = Field(720, gt=0)
    shared_folder: Path = Path()
    options: dict[str, Any] = {}


def read_cluster_file(path: PathLike) -> ClusterFile:
    return validate(ClusterFile, read_toml(path), source=str(path))


def cluster_arguments(file: ClusterFile, keys: Path) -> dict[str, Any]:
    """The arguments of dask-jobqueue's cluster class. TLS keys are kept in ``keys``."""
    from distributed import Security

    from wsi_pipeline.cluster.local import temporary_security

    class InScripts(Security):
        """dask-jobqueue writes the workers' files into a script as they are."""

        def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
            config = super().get_tls_config_for_role(role)
            is_script = role == "worker"
            return {
                key: shlex.quote(one) if one and is_script else one for key, one in config.items()
            }

    # A job that ends leaves a mark, by which one that never connected shows.
    mark = f'touch {shlex.quote(str(keys))}/"ended-${{{_JOB_ID[file.kind]}%%.*}}"'

    # Workers import from the current folder only if this process does, as for a script there.
    imports_from_here = Path.cwd() in (Path(one).resolve() for one in sys.path)

    hours, minutes = divmod(file.walltime_minutes, 60)
    seconds = 60 * file.walltime_minutes
    # Workers stop taking tasks early, and at staggered times, so that none dies with work.
    margin, stagger = min(seconds // 3, 300), min(seconds // 12, 60)
    worker_arguments = [
        f"--lifetime={seconds - margin}s",
        f"--lifetime-stagger={stagger}s",
        f"--preload={allocator.__name__}",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
    ]
    return {
        "cores": file.cores,
        "processes": file.cores // 2 if file.cores % 2 == 0 else file.cores,
        "memory": file.memory,
        "walltime": f"{hours:02}:{minutes:02}" + ("" if file.kind == "lsf" else ":00"),
        "job_name": "wsi-pipeline",
        "interface": file.interface,
        "silence_logs": logging.CRITICAL,
        **file.options,
        "worker_extra_args": [*worker_arguments, *file.options.get("worker_extra_args", [])],
        "scheduler_options": {
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
            **file.options.get("scheduler_options", {}),
        },
        "security": temporary_security(keys, InScripts),
        "job_script_prologue": [
            f"trap {shlex.quote(mark)} EXIT",
            *([] if imports_from_here else ["export PYTHONSAFEPATH=1"]),
            *file.options.get("job_script_prologue", []),
        ],
    }


@contextmanager
def job_queue_client(path: PathLike) -> Iterator[Client]:
    """Submit the jobs of a cluster file, keep their number up, and cancel them afterwards."""
    import dask
    from distributed import Client

    from wsi_pipeline.cluster.local import DASK_CONFIG, has_worker

    file = read_cluster_file(path)
    kind = getattr(import_extra("dask_jobqueue", extra="cluster"), f"{file.kind.upper()}Cluster")
    shared = file.shared_folder.expanduser().absolute()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_CONFIG))
        try:
            keys = stack.enter_context(tempfile.TemporaryDirectory(prefix=".keys-", dir=shared))
            cluster = kind(**cluster_arguments(file, Path(keys).absolute()))
            stack.callback(_close, cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
            # Scaling by hand, because `scale` would swallow the queue's refusal.
            for _ in range(file.jobs):
                cluster.worker_spec.update(cluster.new_worker_spec())
            cluster.sync(cluster._correct_state)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"{path}: no {file.kind.upper()} job could be submitted: "
                f"{' '.join(str(error).split())}. Check the file, and run on a login node."
            ) from error
        stack.enter_context(_replacing_ended_jobs(cluster, file.jobs, Path(keys)))
        logger.warning("Waiting for the first of %d %s jobs.", file.jobs, file.kind.upper())
        deadline = time.monotonic() + 60 * file.wait_minutes
        while not has_worker(client):
            ended = len(list(Path(keys).glob("ended-*")))
            if ended >= MOST_STILLBORN * file.jobs or time.monotonic() > deadline:
                raise UsageError(
                    f"{path}: no worker connected within wait_minutes = {file.wait_minutes:g}, or "
                    f"before {ended} jobs ended. Look at the queue and the jobs' logs, and check "
                    "`interface`."
                )
        yield client


def _close(cluster: JobQueueCluster) -> None:
    with suppress(AssertionError):  # Dask's last check fails on jobs that the queue refused.
        cluster.close()


@contextmanager
def _replacing_ended_jobs(cluster: JobQueueCluster, jobs: int, marks: Path) -> Iterator[None]:
    """Submit a new job for each whose workers have all retired or died, or that was refused."""
    done = threading.Event()

    def watch() -> None:
        seen: set[str] = set()
        next_try = time.monotonic() + RETRY_SECONDS
        while not done.wait(1):
            names = {worker["name"] for worker in list(cluster.scheduler_info["workers"].values())}
            alive = {
                job
                for job, spec in list(cluster.worker_spec.items())
                if names & {job + suffix for suffix in spec.get("group", [""])}
            }
            ended = seen - alive
            if time.monotonic() > next_try:
                ended |= {
                    job
                    for job, one in list(cluster.workers.items())
                    if not one.job_id or (marks / f"ended-{one.job_id}").exists()
                }
                next_try = time.monotonic() + RETRY_SECONDS
            for job in ended & set(cluster.worker_spec):
                # The new one first: it would else get the old name, and count as started.
                cluster.worker_spec.update(cluster.new_worker_spec())
                del cluster.worker_spec[job]
            if ended:
                cluster.scale(jobs=jobs)
            seen = alive

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
