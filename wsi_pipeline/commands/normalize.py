"""Give a slide the stains of a reference."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from wsi_pipeline.cluster.connect import Where, connect
from wsi_pipeline.cohort.listing import list_slides
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.core.remote import locate
from wsi_pipeline.pipeline.in_memory import Source, fit_slide_stains
from wsi_pipeline.pipeline.progress import Progress
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.slide.discover import is_slide_name, slide_id_of
from wsi_pipeline.stain.files import read_fit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.normalize import Normalizer, median_model
from wsi_pipeline.store.summary import read_summary

if TYPE_CHECKING:
    import dask.array

Reference: TypeAlias = StainModel | Source
"""A fit; a slide or RGB array; a saved fit; a slide's results; or a cohort's, for their median."""

_log = logging.getLogger(__name__)


def normalize(
    slide: PathLike,
    to: Reference,
    output: PathLike,
    *,
    jpeg_quality: int | None = None,
    overwrite: bool = False,
    mpp: float | None = None,
    stains: PathLike | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write a slide in the stains of another, as a pyramidal TIFF, and return the file's path.

    Args:
        slide: The slide's path or URL.
        to: The reference: a slide, an RGB array, a `StainModel` or its JSON file, a slide's
            results, or a cohort's, for their median.
        output: The file to write, which appears whole or not at all.
        jpeg_quality: From 1 to 100. By default the file is lossless.
        overwrite: Replace ``output`` if it exists.
        mpp, stains, config, settings, workers, scheduler, cluster, progress: As for ``run``.
    """
    from wsi_pipeline.pipeline.normalize import write_normalized

    chosen, path = load_settings(config, settings, stains=stains), Path(output)
    where = Where(workers, scheduler, cluster)
    if jpeg_quality is not None and not 1 <= jpeg_quality <= 100:
        raise UsageError(f"--jpeg-quality is {jpeg_quality}. Give 1 to 100, or leave it out.")
    _check_output(output, [slide, to], overwrite=overwrite)
    normalizer = make_normalizer(slide, to, mpp=mpp, config=chosen)
    task = Task(locate(slide).absolute(), chosen, mpp, need_mpp=False)
    watcher, slide_id = progress or Progress(), slide_id_of(locate(slide))
    with (
        task.view.slide as opened,
        new_file(path, overwrite=overwrite) as temporary,
        connect(where, mode=chosen.execution.mode) as client,
    ):
        for warning in opened.info.warnings:
            _log.warning("%s: %s", task.source, warning)
        watcher.begin([slide_id])
        write_normalized(
            task,
            normalizer,
            temporary,
            client,
            jpeg_quality=jpeg_quality,
            advance=lambda share: watcher.advance(slide_id, share),
        )
    return path


def open_normalized(
    slide: Source,
    to: Reference,
    *,
    stains: PathLike | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
) -> dask.array.Array:
    """Open a slide in the stains of another, as a lazy (rows, columns, 3) array of uint8.

    Args:
        slide: A slide's path or URL, or an RGB array.
        to, stains, config, settings: As for `normalize`, which writes these pixels at level 0.
    """
    chosen = load_settings(config, settings, stains=stains)
    normalizer = make_normalizer(slide, to, config=chosen)
    source = slide if isinstance(slide, np.ndarray) else locate(slide)
    pixels = Task(source, chosen, need_mpp=False).view.slide.to_dask()
    return pixels.map_blocks(normalizer, meta=np.empty((0, 0, 3), np.uint8))


def make_normalizer(
    slide: Reference,
    to: Reference,
    *,
    mpp: float | None = None,
    stains: PathLike | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
) -> Normalizer:
    """Make a fast function that gives patches of one slide the stains of another.

    Args:
        slide, to: Each may be anything that `normalize` takes as its reference.
        mpp: The pixel size of ``slide`` in µm, if it lacks a plausible one.
        stains, config, settings: As for ``run``.
    """
    chosen = load_settings(config, settings, stains=stains)
    return Normalizer(_find_stains(slide, chosen, mpp), _find_stains(to, chosen, None))


def _find_stains(place: Reference, settings: Settings, mpp: float | None) -> StainModel:
    if isinstance(place, StainModel):
        return place
    if isinstance(place, np.ndarray):
        name, model = "the array", fit_slide_stains(place, settings, mpp=mpp)
    elif (name := str(locate(place))).lower().endswith(".json"):
        model = read_fit(name)
    else:
        is_remote_slide = "://" in name and is_slide_name(locate(place))
        stored = None if is_remote_slide else _stored_stains(Folder(name), settings)
        model = stored or fit_slide_stains(place, settings, mpp=mpp)
    if not any(model.present):
        raise SlideError(f"{name}: too little is stained to normalise by. Choose another slide.")
    for warning in model.warnings:
        _log.warning("%s: %s", name, warning)
    return model


def _stored_stains(folder: Folder, settings: Settings) -> StainModel | None:
    """The fit in a slide's results, or a cohort's median. None for what may be a slide."""
    if summary := read_summary(folder):
        summaries = [summary]
    else:
        summaries = [result.summary for result in list_slides(folder).finished.values()]
    if not summaries and folder.is_local:
        is_dicom = any(name.lower().endswith(".dcm") for name in folder.names())
        if is_dicom or not Path(folder.url).is_dir():
            return None
    names = tuple(prior.name for prior in settings.stain.priors)
    fits = [s.stain_model for s in summaries if s.stain_model and s.stain_model.names == names]
    if not fits:
        raise UsageError(
            f"{folder} holds no finished slide with {' and '.join(names)}. Give a slide, a saved "
            "fit or a folder that run wrote, and its stains with --stains."
        )
    return fits[0] if len(fits) == 1 else median_model(fits)


def _check_output(output: PathLike, inputs: list[Reference], *, overwrite: bool) -> None:
    path = Path(output)
    if "://" in str(output) or path.suffix.lower() not in (".tif", ".tiff"):
        raise UsageError(f"{output}: name a local file that ends in .tif or .tiff.")
    files = [Path(one) for one in inputs if not isinstance(one, StainModel | np.ndarray)]
    if path.exists() and any(file.exists() and path.samefile(file) for file in files):
        raise UsageError(f"{output} is an input, and is never replaced. Choose another name.")
    check_free(path, overwrite=overwrite)
