"""A Dask cluster on this machine: within this process, or on loopback and behind TLS."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr

from wsi_pipeline.cluster import allocator
from wsi_pipeline.core.errors import UsageError

WORKER_BYTES = 10**9
"""Memory to allow for each tile that is worked on at once."""

MOST_THREADS = 4
"""Threads of one process beyond this begin to queue for the interpreter."""

LOOPBACK = "127.0.0.1"

_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
"""Dask opens an HTTP port even so, by default on every interface."""

DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,
    # Every task on a worker that dies is blamed for it, and jobs also end at their walltime.
    "distributed.scheduler.allowed-failures": 8,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def allowed_workers() -> int:
    """As many as the cores and memory that affinity and cgroups leave to this process."""
    return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES - 1))


def temporary_security(private_folder: Path, kind: type[Security] = Security) -> Security:
    """New TLS credentials for one cluster, as files that its workers can be pointed to."""
    fresh = Security.temporary()
    files: dict[str, Any] = {}
    for name in ("cert", "key"):
        file = private_folder / f"{name}.pem"
        file.write_text(getattr(fresh, f"tls_worker_{name}"))
        files |= {f"tls_{role}_{name}": str(file) for role in ("client", "scheduler", "worker")}
    return kind(require_encryption=True, tls_ca_file=files["tls_worker_cert"], **files)


@contextmanager
def local_client(workers: int | None, *, mode: str) -> Iterator[Client]:
    """Run ``workers`` tasks at once, in threads of this process or in processes of their own."""
    workers = workers or allowed_workers()
    in_threads = mode == "threads" or (mode == "auto" and workers <= MOST_THREADS)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_CONFIG))
        # A cluster would lift its own silence while its last messages are still under way.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wsi-pipeline-")))
        scheduler: dict[str, Any] = dict(_NO_DASHBOARD)
        if in_threads:
            inproc.global_manager._ip = LOOPBACK  # Or it looks for a route to the internet.
            scheduler["protocol"] = "inproc://"
        else:
            security = temporary_security(scratch)
            scheduler |= {"protocol": "tls://", "security": security, "host": LOOPBACK, "port": 0}
        worker = _NO_DASHBOARD | {
            "protocol": "inproc://",
            "nthreads": workers,
            "memory_limit": 0,  # Dask would count the caller's own arrays, and pause for ever.
            "local_directory": str(scratch),
        }
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": scheduler},
            workers={0: {"cls": Worker, "options": worker}} if in_threads else {},
            security=scheduler.get("security"),
        )
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        if not in_threads:
            stack.enter_context(_worker_processes(client, workers, security, scratch))
        yield client


@contextmanager
def _worker_processes(
    client: Client, workers: int, security: Security, scratch: Path
) -> Iterator[None]:
    """Start workers by distributed's command line, which, unlike spawning, reruns no script."""
    threads = 2 if workers > MOST_THREADS and workers % 2 == 0 else 1
    keys = security.get_tls_config_for_role("worker")
    options = {
        "nworkers": workers // threads,
        "nthreads": threads,
        "host": LOOPBACK,
        "dashboard-address": f"{LOOPBACK}:0",
        "memory-limit": 0,
        "preload": allocator.__name__,
        "death-timeout": 30,
        "local-directory": scratch,
        "tls-ca-file": keys["ca_file"],
        "tls-cert": keys["cert"],
        "tls-key": keys["key"],
    }
    # With -P, a file of the user's in the current folder cannot stand in for a library.
    command = [sys.executable, "-P", "-m", "distributed.cli.dask_worker", client.scheduler.address]
    command += ["--no-dashboard", *(f"--{name}={value}" for name, value in options.items())]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),  # So that a plugged-in detector can be imported.
        "MALLOC_ARENA_MAX": "1",
        "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(dask.config.config),
    }
    log = scratch / "workers.log"
    with log.open("wb") as output:
        # A session of their own keeps Ctrl-C from the workers: this process ends them in order.
        nanny = psutil.Popen(
            command, env=environment, stderr=output, stdout=output, start_new_session=True
        )
    try:
        while not has_worker(client):
            if nanny.poll() is not None:
                last_line = log.read_text().strip().rpartition("\n")[2]
                raise UsageError(
                    f"Worker processes did not start: {last_line}. "
                    "Try --set execution.mode=threads."
                )
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [nanny, *nanny.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            nanny.wait(5)
        # The scheduler must know that they are gone, or it writes its farewell to dead sockets.
        deadline = time.monotonic() + 5
        while client.nthreads() and time.monotonic() < deadline:
            time.sleep(0.02)


def has_worker(client: Client) -> bool:
    with suppress(TimeoutError):
        client.wait_for_workers(1, timeout=1)
        return True
    return False
