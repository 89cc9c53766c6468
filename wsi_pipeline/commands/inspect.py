"""``inspect``: check slides before a run, and forecast its time and disk."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from dask.system import CPU_COUNT

from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.inputs import SlideEntry, collect_slides
from wsi_pipeline.cohort.spreadsheet import format_csv
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.core.remote import Place, Remote
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.inspection.check import inspect_slide
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.report.inspection import Inspection


def inspect(
    inputs: PathLike | Iterable[PathLike],
    *,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    mpp: float | None = None,
    stains: PathLike | None = None,
    regions: PathLike | None = None,
    detector: DetectorChoice = None,
    workers: int | None = None,
    forecast: bool = True,
    manifest: PathLike | None = None,
    contact_sheet: PathLike | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[Inspection]:
    """Say for each slide what it is, whether ``run`` would take it, and at what cost.

    A bad slide raises nothing: its ``status`` is "failed", and its ``problems`` say why.

    Args:
        inputs, config, settings, mpp, stains, regions, detector: As for ``run``.
        workers: Forecast for this many cores like this machine's, instead of for all of its own.
        forecast: Rehearse each slide's analysis on a little of its tissue.
        manifest: Write a CSV file that lists the slides, to fill in and give to ``run``.
        contact_sheet: Write an HTML page with every slide's thumbnail and tissue mask.
        overwrite: Replace those two files if they exist.
        progress: Is told, before each slide, how many are done and how many there are.

    Raises:
        UsageError: before any work, if the call is wrong.
    """
    Where(workers)
    for file, suffix in ((manifest, ".csv"), (contact_sheet, ".html")):
        if file is not None:
            if Path(file).suffix.lower() != suffix:
                raise UsageError(f"{file} would hold {suffix[1:].upper()}. Name it *{suffix}.")
            check_free(Path(file), overwrite=overwrite)
    entries = collect_slides(inputs, mpp=mpp, stains=stains, regions=regions)

    @cache
    def settings_for(stains: str | None, mpp_forced: bool, compartment: str | None) -> Settings:
        """The call's settings, and then what a manifest's row says."""
        row = {"slide.force_mpp": mpp_forced, "score.compartment": compartment}
        given = load_settings(config, settings, stains=stains)
        return load_settings(given, {key: value for key, value in row.items() if value})

    slide_settings = [settings_for(one.stains, one.mpp_forced, one.compartment) for one in entries]
    if contact_sheet is not None:
        from wsi_pipeline.report.contact_sheet import Card, render_contact_sheet
    cores = (workers or CPU_COUNT) if forecast else None
    found, cards = [], []
    for done, entry in enumerate(entries):
        if progress:
            progress(done, len(entries))
        own = slide_settings[done]
        task = Task(entry.path, own, entry.mpp, detector=choose_detector(detector, own))
        inspection, preview = inspect_slide(
            entry.slide_id, task, regions=entry.regions, workers=cores, problem=entry.problem
        )
        found.append(inspection)
        if contact_sheet is not None:
            cards.append(Card.of(inspection, preview))
    if manifest is not None:
        with new_file(manifest, overwrite=overwrite) as temporary:
            temporary.write_bytes(_manifest(entries, found, Path(manifest).parent))
    if contact_sheet is not None:
        with new_file(contact_sheet, overwrite=overwrite) as temporary:
            temporary.write_bytes(render_contact_sheet(cards).encode(errors="replace"))
    return found


def _map_columns(entry: SlideEntry, file: str | None) -> dict[str, object]:
    if entry.tma is None:
        return {}
    stated, anchors = entry.tma.orientation, entry.tma.anchors
    return {
        "tma": file,
        "tma_turn": stated and stated.turn_deg,
        "tma_flip": stated and stated.flip,
        "tma_anchor": ";".join(f"{one.core}@{one.x_px:.0f},{one.y_px:.0f}" for one in anchors),
    }


def _manifest(entries: Sequence[SlideEntry], found: Sequence[Inspection], folder: Path) -> bytes:
    """A manifest with which ``run`` needs none of the options that ``inspect`` was given."""

    def relative(path: str | Place) -> str:
        if isinstance(path, Remote):
            return str(path)
        # Links to slides keep their names; the folders are resolved so that ".." leads back.
        return os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())

    def preset_or_file(stains: str) -> str:
        return relative(stains) if Path(stains).is_file() else stains

    rows = [
        {
            "path": relative(entry.path),
            "slide_id": entry.slide_id,
            "patient_id": None,
            # A manifest's pixel size overrides the file's, so only one that was given belongs here.
            "mpp": entry.mpp if entry.mpp_forced or slide.mpp_source == "given" else None,
            "stains": entry.stains and preset_or_file(entry.stains),
            "regions": entry.regions and relative(entry.regions),
            **({"compartment": entry.compartment} if entry.compartment else {}),
            **_map_columns(entry, relative(entry.tma_file) if entry.tma_file else None),
            **entry.metadata,
        }
        for entry, slide in zip(entries, found, strict=True)
    ]
    return format_csv(list(dict.fromkeys(name for row in rows for name in row)), rows)
