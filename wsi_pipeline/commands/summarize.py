"""Rebuild a cohort's tables and report."""

import os

from wsi_pipeline.cohort.publish import write_cohort_files
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder


def summarize(results: str | os.PathLike[str] | Folder) -> Results:
    """Write the cohort's tables and report from the slides' results in a folder or at a URL.

    No slide and no table of nuclei is read. It is safe to call while slides are being run, and
    from many processes at once.
    """
    folder = Folder(results)
    try:
        return write_cohort_files(folder)
    except OSError as error:
        raise UsageError(
            f"{folder}: cannot write the cohort's tables ({error.strerror or error}). "
            "Check the folder's rights and free space."
        ) from error
