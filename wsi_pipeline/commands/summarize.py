"""Bring a cohort's results up to date, and rebuild its tables and report."""

import os

from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.update import bring_up_to_date
from wsi_pipeline.core.folder import Folder


def summarize(results: str | os.PathLike[str] | Folder) -> Results:
    """Write the cohort's tables and report from the slides' results in a folder or at a URL.

    Slides first take in any decision that they lack, such as a new exclusion. No slide's file is
    read. It is safe to call while slides are being run, and from many processes at once.

    Args:
        results: The results folder.
    """
    return bring_up_to_date(Folder(results)).results
