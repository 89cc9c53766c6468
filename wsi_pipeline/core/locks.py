"""Taking turns with other processes that write to the same folder."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import filelock

from wsi_pipeline.core.folder import Folder

logger = logging.getLogger(__name__)


@contextmanager
def locked(
    file: Folder, keep_waiting: Callable[[], None] = lambda: None, *, is_quiet: bool = False
) -> Iterator[None]:
    """Be the only holder of a lock file. ``keep_waiting`` raises to give up waiting for it.

    The operating system frees the lock of a run that dies. Object stores and some cluster file
    systems have no locks, and get none: a marker file in its place would outlive a killed run.
    """
    if not file.is_local:
        yield
        return
    lock, announced = filelock.FileLock(file.path, fallback_to_soft=False), is_quiet
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except filelock.Timeout:
            if not announced:
                logger.warning("%s: waiting for another run that is working here.", file)
            announced = True
            keep_waiting()
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            logger.debug("%s: this file system has no locks.", file)
            break
    try:
        yield
    finally:
        lock.release()
