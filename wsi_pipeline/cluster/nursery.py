"""Worker processes for a local cluster, forked from one process that has loaded all they need.

Sixteen workers that each import the libraries and load the kernels would take many times as long to
start, and share no memory. The nursery is a program of its own, so no script of the caller's is run
again and none of the caller's threads is forked.
"""

import asyncio
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Worker

from wsi_pipeline.cluster.allocator import keep_freed_memory
from wsi_pipeline.cluster.connect import Rehearsal

_CANNOT_START = 78
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Nursery:
    """The caller's handle on a nursery. The nursery rehearses while the scheduler starts."""

    def __init__(self, rehearsal: Rehearsal | None, log: Path) -> None:
        self._log, self._rehearsal = log, rehearsal
        environment = os.environ | _ONE_THREAD | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)  # For a plugged-in detector.
        with log.open("wb") as output:
            # With -P, a file of the user's in the current folder cannot stand in for a library.
            # A session of their own keeps Ctrl-C from the workers: the caller ends them in order.
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )
        self._send(rehearsal and rehearsal.for_workers)

    def start_workers(self, config: Mapping[str, Any], options: Sequence[dict[str, Any]]) -> None:
        """Start a worker for each of the ``options``, with Dask's ``config``."""
        self._send((config, options))
        if self._rehearsal is not None:
            self._rehearsal.for_caller()

    def last_words(self) -> str | None:
        """Why the nursery has ended; None while it runs."""
        has_ended = self._process.poll() is not None
        return self._log.read_text().strip().rpartition("\n")[2] if has_ended else None

    def close(self) -> None:
        """Kill the nursery and its workers."""
        with suppress(psutil.NoSuchProcess):
            self._process.suspend()  # Or it would replace them.
            for process in [*self._process.children(recursive=True), self._process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.stdin.close()
        self._process.wait()

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin)


def _keep_workers() -> None:
    """Rehearse, then keep the workers alive until the caller is gone."""
    caller = os.getppid()
    keep_freed_memory()
    gc.disable()
    if rehearsal := pickle.load(sys.stdin.buffer):
        rehearsal()
    config, options = pickle.load(sys.stdin.buffer)
    gc.freeze()  # A collection would copy every page that the workers share.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")

    def start(own: dict[str, Any]) -> multiprocessing.Process:
        (process := context.Process(target=_work, args=(config, own), daemon=True)).start()
        return process

    workers = list(map(start, options))
    while os.getppid() == caller and not any(one.exitcode in (0, _CANNOT_START) for one in workers):
        pairs = zip(workers, options, strict=True)
        workers = [one if one.is_alive() else start(own) for one, own in pairs]
        wait([one.sentinel for one in workers], timeout=1)


def _work(config: Mapping[str, Any], options: dict[str, Any]) -> None:
    async def serve() -> None:
        try:
            worker = await Worker(**options)
        except Exception as error:
            sys.stderr.write(f"{error!r}\n")
            sys.exit(_CANNOT_START)
        await worker.finished()

    gc.set_threshold(5_000)
    gc.enable()
    dask.config.set(config)
    asyncio.run(serve())


if __name__ == "__main__":
    _keep_workers()
