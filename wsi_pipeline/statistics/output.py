"""The folder that a comparison is written to."""

from collections.abc import Mapping

import pandas as pd

from wsi_pipeline.cohort.spreadsheet import format_csv
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.statistics.figures import svg_start
from wsi_pipeline.statistics.report import MARK

TABLES = {"groups": "comparison.csv", "survival": "survival.csv"}
REPORT = "report.html"


def table_bytes(table: pd.DataFrame) -> bytes:
    """A table as a CSV file in which users' text stays text."""
    short = table.astype(object).map(
        lambda one: float(f"{one:.10g}") if type(one) is float else one
    )
    rows = short.astype(object).where(table.notna(), None).to_dict("records")
    return format_csv(list(table), rows)


def write_files(folder: Folder, files: Mapping[str, bytes]) -> None:
    """Put these files in place of an earlier comparison's. No other file is touched."""
    present = [
        name for name in folder.names() if name in (*TABLES.values(), REPORT) or ".svg" in name
    ]
    ours = {name for name in present if _is_ours(folder / name)}
    if foreign := sorted(set(present).intersection(files) - ours):
        raise UsageError(
            f"{folder / foreign[0]} is in the way: compare did not write it so. "
            "Move it, or give the comparison a folder of its own."
        )
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for name in ours.difference(files):
        (folder / name).remove()


def _is_ours(file: Folder) -> bool:
    with file.open() as opened:
        head = opened.read(4096)
    if file.name == REPORT:
        return MARK.encode() in head
    return head.startswith(b"feature," if file.name in TABLES.values() else svg_start(file.name))
