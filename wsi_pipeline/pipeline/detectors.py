"""Choosing the detector, and what a results folder remembers of earlier choices."""

import os

from pydantic import JsonValue, ValidationError

from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.core.config import PathLike, dotted
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS, Network, Sgms
from wsi_pipeline.nuclei.detector import Detector
from wsi_pipeline.nuclei.network.weights import MAX_FILE_BYTES, decode_weights
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.store.stages import is_scoring
from wsi_pipeline.store.summary import read_summary

CHOICES = ".choices.json"
WEIGHTS = ".detectors"
"""Holds a copy of each file of weights that was used, so that the original may move."""

NETWORK_STAINS = {"eosin", "dab"}
"""Beside haematoxylin alone, these make the network the default."""

DetectorChoice = PathLike | Detector | None
"""The name of a built-in detector, a file from ``train``, or a detector itself."""


class Choices(Record):
    """What later runs into a folder keep, unless they name something else."""

    detector: str | None = None
    """None leaves it to each slide's stains."""
    classifier: Classifier | None = None
    scoring: dict[str, JsonValue] = {}
    """Settings of how DAB is scored, by dotted key."""

    def under(self, settings: Settings) -> Settings:
        """The settings, with the remembered scoring where they are silent."""
        return load_settings(settings, self.scoring | _scoring(settings))


def read_choices(results: Folder) -> Choices:
    """A folder that has results but no record, as those of format 1, is judged by a slide."""
    if (file := results / CHOICES).exists():
        try:
            return Choices.model_validate_json(file.read_bytes())
        except ValidationError as error:
            raise UsageError(f"{file} is damaged. Delete it, and run again.") from error
    for name in results.names():
        summary = read_summary(results / name)
        if summary is not None and summary.run_status != "failed":
            is_sgms = summary.format_version == 1 or summary.detector.get("name") == SGMS
            defaults = dict(dotted(Settings().model_dump()))
            scoring = {
                k: v
                for k, v in dotted(summary.settings)
                if is_scoring(k) and v != defaults.get(k, v)
            }
            return Choices(detector=SGMS if is_sgms else None, scoring=scoring)
    return Choices()


def remember(
    results: Folder,
    earlier: Choices,
    named: DetectorChoice,
    settings: Settings,
    classifier: Classifier | None,
) -> None:
    """Record what a run named. A detector that is a Python object cannot be recorded."""
    name = earlier.detector
    if named is not None or _implied(settings):
        detector = choose_detector(named, settings)
        name = detector.name if isinstance(detector, Network | Sgms) else name
        if isinstance(detector, Network) and detector.weights_file is not None:
            (results / WEIGHTS / f"{name}.npz").write_bytes(detector.weights_file)
    choices = Choices(
        detector=name, classifier=classifier, scoring=earlier.scoring | _scoring(settings)
    )
    if choices != earlier or not (results / CHOICES).exists():
        (results / CHOICES).write_bytes(choices.model_dump_json(indent=1).encode())


def choose_detector(
    named: DetectorChoice,
    settings: Settings,
    *,
    results: Folder | None = None,
    remembered: str | None = None,
) -> Detector:
    """The one that is named; else that whose settings were given, the folder's, or the stains'."""
    if named is not None and not isinstance(named, str | os.PathLike):
        return named
    name = os.fspath(named or _implied(settings) or remembered or _default(settings))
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
    is_copy = named is None and results is not None
    file = results / WEIGHTS / f"{name}.npz" if is_copy and results else Folder(name)
    return Network(settings.network, _read_weights(file))


def _implied(settings: Settings) -> str | None:
    return SGMS if settings.detection.model_fields_set else None


def _default(settings: Settings) -> str:
    first, *others = (stain.name for stain in settings.stain.priors)
    is_known = first == "hematoxylin" and set(others) <= NETWORK_STAINS
    return NETWORK if is_known or settings.network.model_dump(exclude_defaults=True) else SGMS


def _scoring(settings: Settings) -> dict[str, JsonValue]:
    given = dotted(settings.model_dump(mode="json", exclude_unset=True))
    return {key: value for key, value in given if is_scoring(key)}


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
