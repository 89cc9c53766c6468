"""Getting a Dask client: the caller's, a running scheduler's, a job queue's or a local one."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.pipeline.settings import PathLike

if TYPE_CHECKING:
    from distributed import Client


def check_cluster_options(
    *, workers: int | None, scheduler: str | None, cluster: PathLike | None
) -> None:
    """Refuse options that contradict each other, before anything is started."""
    options = {"--workers": workers, "--scheduler": scheduler, "--cluster": cluster}
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise UsageError(f"{' and '.join(given)} each say where to run. Give one of them.")
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more, or leave it out.")
    if cluster is not None:
        from wsi_pipeline.cluster.job_queue import read_cluster_file

        read_cluster_file(cluster)


def _callers_client() -> Client | None:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


@contextmanager
def connect(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
    mode: str = "auto",
) -> Iterator[Client]:
    """A client for the length of the block. Whatever is started here is stopped here.

    With none of ``workers``, ``scheduler`` and ``cluster``, the caller's client is used if there
    is one. ``mode`` is ``execution.mode``.
    """
    from distributed import Client

    check_cluster_options(workers=workers, scheduler=scheduler, cluster=cluster)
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

        with local_client(workers, mode=mode) as client:
            yield client
