"""No wait for workers is endless or silent."""

import logging
import time

from wsi_pipeline.core.errors import PipelineError

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 30


class Watchdog:
    def __init__(self, patience_seconds: float) -> None:
        self._patience = patience_seconds
        self._last_seen, self._has_spoken = time.monotonic(), False

    def check(self, threads: int) -> None:
        """Call it every few seconds, with the number of the cluster's threads."""
        waited = time.monotonic() - self._last_seen
        if threads:
            self._last_seen, self._has_spoken = time.monotonic(), False
        elif waited > self._patience:
            raise PipelineError(
                f"No worker has been connected for {waited / 60:.0f} min. Look at the workers' or "
                "the jobs' logs, then run the same command to go on."
            )
        elif waited > _QUIET_SECONDS and not self._has_spoken:
            logger.warning("No worker is connected. Waiting up to %g min.", self._patience / 60)
            self._has_spoken = True
