"""``run``: the main job."""

import uuid
from collections.abc import Iterable
from typing import Any

from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.inputs import collect_slides, select_slides
from wsi_pipeline.cohort.publish import check_results_folder
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.study.admission import admit, renewing
from wsi_pipeline.cohort.study.named import Naming
from wsi_pipeline.cohort.update import bring_up_to_date
from wsi_pipeline.cohort.verdicts import read_verdicts
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Remote
from wsi_pipeline.pipeline.classifiers import ClassifierChoice
from wsi_pipeline.pipeline.detectors import DetectorChoice
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.pipeline.runner import Runner
from wsi_pipeline.pipeline.settings import Overrides, Settings, named_settings
from wsi_pipeline.slide.remote.mirror import forget_mirrors


def run(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    mpp: float | str | None = None,
    stains: PathLike | None = None,
    regions: PathLike | None = None,
    tumour: PathLike | None = None,
    tma: PathLike | None = None,
    tma_turn: int | str | None = None,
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
    interrupted ones go on where they stopped. The folder remembers what is chosen for each slide,
    so a call changes only what it names, and "none" takes a choice back. New scoring, rings or
    regions redo only the later stages. The caller's Dask client is used if there is one.

    Args:
        inputs: Slides, folders of slides or manifests, as paths or URLs.
        output: The results folder.
        config: A TOML file like conf/defaults.toml.
        settings: Single settings by dotted key, such as ``{"slide.analysis_mpp": 0.25}``.
        mpp: Pixel size, in µm, of slides whose own is missing or implausible.
        stains: A preset's name, or a file of hues or fixed vectors.
        regions: A file of drawn regions, or a folder of them named by slide id.
        tumour: The tumour as you drew it, given like ``regions``. It does not limit the analysis.
        tma: A tissue microarray's map, or a folder of them named by slide id.
        tma_flip, tma_turn: How to make the map look like the scan: flip it left for right, and
            then turn it so many degrees clockwise. Either replaces both of an earlier call.
        tma_anchor: Cores whose place you know, such as "B3@1200,3400", in level-0 pixels.
        tile_size: Side of a tile in analysed pixels. It changes memory, never the result.
        workers, scheduler, cluster: Cores of this machine to use, the address of a running
            scheduler, or a file like conf/slurm.toml. Give at most one.
        only: Run just the slides with these ids.
        part: "K/N" runs every Nth slide from the Kth, as one job of an array.
        overwrite: Analyse slides again, and replace their results once the new ones are whole.
        summarize: End as `summarize` does, with the cohort's tables and report.
        allow_failed: Return normally even if slides failed.
        detector: "network", "sgms", a file from ``train``, or a detector of your own.
        classifier: A file from ``classify``, or "none" for the built-in cell types.
        compartment: Where DAB is scored: "nucleus", "cytoplasm" or "membrane".
        progress: Is told how the run goes.

    Raises:
        UsageError: before any work, if the call is wrong or other results are in the way.
        SlideError: after all other slides are done, if one failed.
    """
    where = Where(workers, scheduler, cluster)
    shorthands = {
        "execution.tile_px": tile_size,
        "score.compartment": compartment and compartment.lower(),
    }
    given = named_settings(config, {key: one for key, one in shorthands.items() if one is not None})
    anchors = tma_anchor if isinstance(tma_anchor, str) else ";".join(tma_anchor)
    options: dict[str, Any] = {
        "mpp": mpp,
        "stains": stains,
        "regions": regions,
        "tumour": tumour,
        "tma": tma,
        "tma_turn": 0 if tma_flip and tma_turn is None else tma_turn,  # The two are one choice.
        "tma_anchor": anchors,
    }
    naming = Naming(options, given, settings, detector, classifier)
    every = collect_slides(inputs, **options, tma_flip=tma_flip)
    slides = list(map(naming.name, select_slides(every, only=only, part=part)))
    results, ids = Folder(output), [one.entry.slide_id for one in slides]
    _check_writable(results)
    if summarize:
        check_results_folder(results)
        read_verdicts(results)  # A faulty file is named now, and not after hours of work.

    try:
        record = admit(results, naming, every, slides, overwrite=overwrite)
        mode = record.execution.get("execution.mode", "auto")
        with renewing(record, overwrite=overwrite) as renewal:
            runner = Runner(results, record, where, progress or Progress(), mode, renewal)
            errors = runner.update(ids)
    finally:
        if any(isinstance(one.path, Remote) for one in every):
            forget_mirrors()
    if summarize and ids:
        # A slide whose file is gone can still take in what was decided.
        failed = [name for name in errors if record.at_hand[name].problem is None]
        cohort = bring_up_to_date(results, failed=failed, where=where).results
    else:
        cohort = Results(results, ids)
    if errors and not allow_failed:
        counted = f"{len(errors)} of {len(ids)} slides failed. " * (len(ids) > 1)
        raise SlideError(counted + next(iter(errors.values())))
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
