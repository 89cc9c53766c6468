"""``run``: the main job."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.inputs import SlideEntry, collect_slides, select_slides
from wsi_pipeline.cohort.publish import check_results_folder
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.slide_settings import settings_by_slide
from wsi_pipeline.cohort.study import Study
from wsi_pipeline.cohort.verdicts import read_verdicts
from wsi_pipeline.commands.summarize import summarize as write_cohort_files
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.pipeline.classifiers import (
    ClassifierChoice,
    check_classifier,
    classifier_for,
    read_classifier,
)
from wsi_pipeline.pipeline.detectors import (
    DetectorChoice,
    choose_detector,
    read_choices,
    remember,
)
from wsi_pipeline.pipeline.planning.request import Request
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.pipeline.runner import complete_run, prepare_run
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings
from wsi_pipeline.store.cores import read_array_map

SMALL_JOB_BYTES = 200_000_000
"""Slide files smaller than this in all are done before worker processes would have started."""
MANY_SLIDES = 100
"""So many are mostly small images, whose reports and fits would keep threads waiting in turn."""


def run(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    mpp: float | None = None,
    stains: PathLike | None = None,
    regions: PathLike | None = None,
    tma: PathLike | None = None,
    tma_turn: int | None = None,
    tma_flip: bool = False,
    tma_anchor: str | Iterable[str] = (),
    tile_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
    only: Iterable[str] | None = None,
    part: str | None = None,
    overwrite: bool = False,
    summarize: bool = True,
    allow_failed: bool = False,
    detector: DetectorChoice = None,
    classifier: ClassifierChoice = None,
    compartment: str | None = None,
    progress: Progress | None = None,
) -> Results:
    """Find the stains and nuclei of slides, and write them to the folder or URL ``output``.

    An input is a slide, a folder of slides or a manifest. Finished slides are skipped and
    interrupted ones go on where they stopped. New scoring, rings or regions redo only the later
    stages. The folder remembers its detector and scoring. The caller's Dask client is used if
    there is one.

    Args:
        config: A TOML file like conf/defaults.toml.
        settings: Single settings by dotted key, such as ``{"slide.analysis_mpp": 0.25}``.
        mpp: Pixel size, in µm, of slides whose own is missing or implausible.
        stains: A preset's name, or a file of hues or fixed vectors.
        regions: A file of drawn regions, or a folder of them named by slide id.
        tma: A tissue microarray's map, a folder of them named by slide id, or "none".
        tma_flip, tma_turn: How to make the map look like the scan: flip it left for right, and
            then turn it so many degrees clockwise.
        tma_anchor: Cores whose place you know, such as "B3@1200,3400", in level-0 pixels.
        tile_size: Side of a tile in analysed pixels. It changes memory, never the result.
        workers, scheduler, cluster: Cores of this machine to use, the address of a running
            scheduler, or a file like conf/slurm.toml. Give at most one.
        only: Run just the slides with these ids.
        part: "K/N" runs every Nth slide from the Kth, as one job of an array.
        overwrite: Analyse slides again, and replace their results once the new ones are whole.
        summarize: Rebuild the cohort's tables and report at the end.
        allow_failed: Return normally even if slides failed.
        detector: "network", "sgms", a file from ``train``, or a detector of your own.
        classifier: A file from ``classify``, or "none" for the built-in cell types.
        compartment: Where DAB is scored: "nucleus", "cytoplasm" or "membrane".
        progress: Is told how the run goes.

    Raises:
        UsageError: before any work, if the call is wrong or other results are in the way.
        SlideError: after all other slides are done, if one failed.
    """
    options = {
        "execution.tile_px": tile_size,
        "score.compartment": compartment and compartment.lower(),
    }
    config = load_settings(config, {key: one for key, one in options.items() if one is not None})
    given, where = (
        load_settings(config, settings, stains=stains),
        Where(workers, scheduler, cluster),
    )
    choose_detector(detector, given)  # A wrong one is refused before the folder is made.
    own_types = read_classifier(classifier)
    every = collect_slides(
        inputs,
        mpp=mpp,
        stains=stains,
        regions=regions,
        tma=tma,
        tma_turn=tma_turn,
        tma_flip=tma_flip,
        tma_anchor=tma_anchor,
    )
    entries = select_slides(every, only=only, part=part)
    slide_settings = settings_by_slide(entries, config, settings)
    results = Folder(output)
    _check_writable(results)
    if summarize:
        check_results_folder(results)
        read_verdicts(results)  # A faulty file is named now, and not after hours of work.
    choices, study = read_choices(results), Study(results)
    lists = study.updated(every)

    own_types = choices.classifier if classifier is None else own_types

    def method(own: Settings) -> tuple[Settings, Detector, Classifier | None]:
        chosen = choose_detector(detector, own, results=results, remembered=choices.detector)
        return choices.under(own), chosen, None

    def keeps_map(entry: SlideEntry) -> bool:
        """As a run of the bare file keeps a manifest's columns."""
        return not (tma or entry.manifest or entry.regions or overwrite)

    # Slides that are analysed alike share one object of settings.
    methods = {key: method(own) for key, own in {id(one): one for one in slide_settings}.items()}
    requests = [
        Request(
            entry.slide_id,
            entry.path,
            results / entry.slide_id,
            *methods[id(own_settings)],
            entry.mpp,
            entry.regions,
            entry.metadata if entry.manifest else None,
            entry.problem,
            read_array_map(results / entry.slide_id) if keeps_map(entry) else entry.tma,
        )
        for entry, own_settings in zip(entries, slide_settings, strict=True)
    ]
    if own_types is not None:
        analyses = [
            (one.detector if overwrite else one.kept_detector, one.settings) for one in requests
        ]
        check_classifier(classifier, own_types, analyses)
        requests = [
            replace(one, classifier=classifier_for(own_types, *analysis))
            for one, analysis in zip(requests, analyses, strict=True)
        ]
    prepared = prepare_run(requests, results, overwrite=overwrite)
    remember(results, choices, detector, given, own_types)
    study.save(lists)
    mode = given.execution.mode
    if mode == "auto" and len(entries) - len(prepared.finished) >= MANY_SLIDES and workers != 1:
        mode = "processes"
    if mode == "auto" and sum(_sizes(entries)) < SMALL_JOB_BYTES:
        mode = "threads"
    outcomes = complete_run(prepared, where, mode=mode, progress=progress or Progress())
    ids = [entry.slide_id for entry in entries]
    cohort = write_cohort_files(results) if summarize and ids else Results(results, ids)
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if errors and not allow_failed:
        counted = f"{len(errors)} of {len(outcomes)} slides failed. " * (len(outcomes) > 1)
        raise SlideError(counted + errors[0])
    return cohort


def _check_writable(results: Folder) -> None:
    probe = results / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"")
        probe.move(moved := results / f"{probe.name}-moved")
        moved.remove()
    except UsageError:
        raise
    except NotImplementedError as error:
        probe.remove()
        raise UsageError(
            f"{results}: this kind of storage cannot copy files, which publishing a result needs. "
            "Choose a folder or an object store."
        ) from error
    except Exception as error:  # Each remote file system has errors of its own.
        cause = "It is a file" if isinstance(error, FileExistsError) else None
        raise UsageError(
            f"{results} cannot be written: {cause or getattr(error, 'strerror', None) or error}. "
            "Choose another results folder, or give access to this one."
        ) from error


def _sizes(entries: Sequence[SlideEntry]) -> Iterator[int]:
    """The sizes of the slides' files. Slides at URLs, or made of many files, count as large."""
    for entry in entries:
        path = entry.path
        if (
            not isinstance(path, Path)
            or path.is_dir()
            or path.suffix.lower() in (".mrxs", ".dcm", ".vms", ".vmu")
        ):
            yield SMALL_JOB_BYTES
        elif path.exists():
            yield path.stat().st_size
