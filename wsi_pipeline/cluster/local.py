"""A Dask cluster on this machine: within this process, or on loopback and behind TLS."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr

from wsi_pipeline.cluster.connect import Rehearsal
from wsi_pipeline.cluster.nursery import Nursery
from wsi_pipeline.core.errors import UsageError

WORKER_BYTES = 10**9
"""Memory to allow for each tile that is worked on at once."""

MOST_THREADS = 4
"""The most threads in one process. More begin to queue for the interpreter."""

LOOPBACK = "127.0.0.1"

_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
"""Dask opens an HTTP port even so, by default on every interface."""

DASK_CONFIG = {
    "distributed.worker.profile.enabled": False,
    # These feed only the dashboard, and by default cost each process a hundredth of a core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # Every task on a worker that dies is blamed for it, and jobs also end at their walltime.
    "distributed.scheduler.allowed-failures": 8,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def allowed_workers() -> int:
    """How many workers fit in the cores and memory that affinity and cgroups allow."""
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
def local_client(
    workers: int | None, *, mode: str, rehearsal: Rehearsal | None = None
) -> Iterator[Client]:
    """Run ``workers`` tasks at once, in threads of this process or in processes of their own."""
    workers = workers or allowed_workers()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_CONFIG))
        # A cluster would lift its own silence while its last messages are still under way.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wsi-pipeline-")))
        options = _NO_DASHBOARD | {
            "memory_limit": 0,  # Dask would count the caller's own arrays, and pause for ever.
            "local_directory": str(scratch),
        }
        if mode == "threads" or (mode == "auto" and workers <= MOST_THREADS):
            yield _in_threads(stack, workers, options)
        else:
            nursery = stack.enter_context(closing(Nursery(rehearsal, scratch / "workers.log")))
            yield _in_processes(stack, workers, options, nursery, temporary_security(scratch))


def _in_threads(stack: ExitStack, workers: int, options: dict[str, Any]) -> Client:
    inproc.global_manager._ip = LOOPBACK  # Or it looks for a route to the internet.
    within = {"protocol": "inproc://"}
    cluster = SpecCluster(
        scheduler={"cls": Scheduler, "options": _NO_DASHBOARD | within},
        workers={0: {"cls": Worker, "options": options | within | {"nthreads": workers}}},
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def _in_processes(
    stack: ExitStack, workers: int, options: dict[str, Any], nursery: Nursery, security: Security
) -> Client:
    guarded = {"protocol": "tls://", "security": security, "host": LOOPBACK}
    scheduler = {"cls": Scheduler, "options": _NO_DASHBOARD | guarded | {"port": 0}}
    cluster = stack.enter_context(SpecCluster(scheduler=scheduler, security=security))
    client = stack.enter_context(Client(cluster, set_as_default=False))
    stack.callback(_end_workers, client, nursery)
    threads = 2 if workers > MOST_THREADS and workers % 2 == 0 else 1
    own = {"scheduler_ip": cluster.scheduler_address, "nthreads": threads, "death_timeout": 30}
    nursery.start_workers(dask.config.config, [options | guarded | own] * (workers // threads))
    while not client.nthreads():
        if (cause := nursery.last_words()) is not None:
            raise UsageError(
                f"Worker processes did not start: {cause}. Try --set execution.mode=threads."
            )
        time.sleep(0.02)
    return client


def _end_workers(client: Client, nursery: Nursery) -> None:
    nursery.close()
    # The scheduler must know that they are gone, or it writes its farewell to dead sockets.
    deadline = time.monotonic() + 5
    while client.nthreads() and time.monotonic() < deadline:
        time.sleep(0.02)


def has_worker(client: Client) -> bool:
    with suppress(TimeoutError):
        client.wait_for_workers(1, timeout=1)
        return True
    return False
