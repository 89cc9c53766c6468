"""Getting a Dask client: the caller's, a running scheduler's, a job queue's or a local one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError

if TYPE_CHECKING:
    from distributed import Client


class Rehearsal(NamedTuple):
    """Two functions that load the code of the work to come, at the same time."""

    for_workers: Callable[[], object]
    """Any thread that it leaves must be idle, and belong to a library that starts it again after a
    fork, as Zarr and Arrow do."""
    for_caller: Callable[[], object]


@dataclass(frozen=True)
class Where:
    """Where to run. With none of these, the caller's client is used if there is one."""

    workers: int | None = None
    scheduler: str | None = None
    cluster: PathLike | None = None

    def __post_init__(self) -> None:
        """Refuse options that contradict each other, before anything is started."""
        given = [f"--{name}" for name, value in vars(self).items() if value is not None]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each say where to run. Give one of them.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers is {self.workers}. Give 1 or more, or leave it out.")
        if self.cluster is not None:
            from wsi_pipeline.cluster.job_queue import read_cluster_file

            read_cluster_file(self.cluster)

    @property
    def patience_seconds(self) -> float:
        """How long a run goes on waiting once it has no worker."""
        if self.cluster is None:
            return 60 if self.scheduler is None and _callers_client() is None else 600
        from wsi_pipeline.cluster.job_queue import read_cluster_file

        return 60 * read_cluster_file(self.cluster).wait_minutes


def _callers_client() -> Client | None:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


@contextmanager
def connect(
    where: Where, *, mode: str = "auto", rehearsal: Rehearsal | None = None
) -> Iterator[Client]:
    """A client for the length of the block. Whatever is started here is stopped here.

    ``mode`` is ``execution.mode``. The ``rehearsal`` is done once for all local worker processes.
    """
    from distributed import Client

    workers, scheduler, cluster = where.workers, where.scheduler, where.cluster
    if scheduler is not None:
        try:
            client = Client(scheduler, timeout=15, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {scheduler}: {error}. Check the address, "
                "or leave out --scheduler to run on this machine."
            ) from error
        with client:
            yield client
    elif cluster is not None:
        from wsi_pipeline.cluster.job_queue import job_queue_client

        with job_queue_client(cluster) as client:
            yield client
    elif workers is None and (own := _callers_client()) is not None:
        yield own
    else:
        from wsi_pipeline.cluster.local import local_client

        with local_client(workers, mode=mode, rehearsal=rehearsal) as client:
            yield client
