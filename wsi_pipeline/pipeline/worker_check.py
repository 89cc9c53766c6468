"""Finding out, before any work, whether somebody else's workers can do it."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from distributed import Client

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place
from wsi_pipeline.store.stages import release

WAIT_SECONDS = 600


def check_workers(client: Client, slides: Sequence[Place], results: Folder) -> None:
    """Raise UsageError if a worker has another version, or cannot see a slide or the results.

    Workers that join later are checked by their tasks.
    """
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError as error:
        raise UsageError(
            f"The scheduler at {client.scheduler.address} has had no worker for "
            f"{WAIT_SECONDS // 60} minutes. Start some with `dask worker`."
        ) from error
    visible = [slide.absolute() for slide in slides if isinstance(slide, Path) and slide.exists()]
    probe = results / f".probe-{uuid.uuid4().hex}"
    probe.write_bytes(b"")
    try:
        answers = client.run(_problem, release(), visible, results, probe, on_error="return")
    finally:
        probe.remove()
    for address, answer in answers.items():
        if isinstance(answer, ImportError | AttributeError):
            answer = f"lacks wsi-pipeline {release()} ({answer}). Install it on every node."
        elif isinstance(answer, Exception):
            answer = f"cannot reach {results} ({answer}). Give it the same access as this machine."
        if answer is not None:
            raise UsageError(f"Worker {address} {answer}")


def _problem(expected: str, slides: Sequence[Path], results: Folder, probe: Folder) -> str | None:
    if release() != expected:
        return f"runs wsi-pipeline {release()}, not {expected}. Install one version on every node."
    for slide in slides:
        if not os.access(slide, os.R_OK):
            return f"cannot read {slide}. Put the slides on storage that every node mounts there."
    if not probe.exists() or (probe.is_local and not os.access(results.path, os.W_OK)):
        return f"cannot write to {results}. Put the results on storage that every node shares."
    return None
