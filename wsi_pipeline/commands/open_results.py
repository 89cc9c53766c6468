"""Open stored results."""

import os

from wsi_pipeline.cohort.listing import require_slides
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store import layout


def open_results(path: str | os.PathLike[str] | Folder) -> Results | SlideResult:
    """Open a results folder as `Results`, or one slide's folder in it as a `SlideResult`.

    Args:
        path: The folder, or its fsspec URL. Only the slides' summaries are read.
    """
    folder = Folder(path)
    names = folder.names()
    if layout.SUMMARY in names or layout.PRIVATE in names:
        return SlideResult(folder)
    require_slides(folder)
    return Results(folder)
