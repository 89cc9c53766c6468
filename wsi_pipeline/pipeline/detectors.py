"""Choosing the detector."""

import os

from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS, Network, Sgms
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.nuclei.network.weights import MAX_FILE_BYTES, decode_weights
from wsi_pipeline.pipeline.settings import Settings

DetectorChoice = PathLike | Detector | None
"""The name of a built-in detector, a file from ``train``, or a detector itself."""


def choose_detector(named: DetectorChoice, settings: Settings) -> Detector:
    """The detector that is named; else that whose settings were given; else the network."""
    if named is not None and not isinstance(named, str | os.PathLike):
        return named
    name = os.fspath(named or (SGMS if settings.detection.model_fields_set else NETWORK))
    is_sgms = name.lower() == SGMS
    section, other = ("network", NETWORK) if is_sgms else ("detection", SGMS)
    foreign = getattr(settings, section).model_dump(exclude_defaults=True)
    if foreign:
        raise UsageError(
            f"{section}.{next(iter(foreign))} is a setting of the detector {other}, not of {name}. "
            f"Leave it out, or give --detector {other} and only its settings."
        )
    if is_sgms:
        return Sgms(settings.detection)
    if name.lower() == NETWORK:
        return Network(settings.network)
    return Network(settings.network, _read_weights(Folder(name)))


def _read_weights(file: Folder) -> bytes:
    advice = f"Give --detector {NETWORK}, {SGMS}, or a file that `wsi-pipeline train` wrote."
    try:
        with file.open() as source:
            content = source.read(MAX_FILE_BYTES)
        decode_weights(content)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror or 'no such file'}. {advice}") from error
    except ValueError as error:
        raise UsageError(f"{file} is not a detector's weights: {error}. {advice}") from error
    return content
