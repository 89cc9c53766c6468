"""What the user has chosen for a slide and for a folder, and how a command changes it."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

from pydantic import JsonValue

from wsi_pipeline.core.config import dotted
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.built_in import NETWORK, SGMS
from wsi_pipeline.pipeline.classifiers import Kind
from wsi_pipeline.pipeline.settings import default_settings
from wsi_pipeline.regions.tma.array_map import Anchor, Orientation
from wsi_pipeline.store.summary import Summary

UNKNOWN_SCAN = "unknown"
"""The fingerprint of a slide whose file could not be read."""

OF_THE_SCAN = ("metadata", "mpp", "regions", "tumour", "tma", "orientation", "anchors")
"""The choices that hold for one scan alone. The others say how any slide is analysed."""


class Change(NamedTuple):
    """What one command says of one slide. Keys are fields of `Choices`, or dotted settings."""

    values: Mapping[str, Any]
    """The named choices, in which None takes one back."""
    from_manifest: Collection[str] = ()
    """The keys whose values the slide's row gives."""
    blank: Collection[str] = ()
    """The keys whose cells are empty. That takes back what a row gave, and nothing else."""


class CorePlaces(Record):
    """Where the cores lie that the slide's verdicts name."""

    tma_digest: str
    """The hash of the map that gave them these names."""
    places: dict[str, tuple[float, float]]


class Choices(Record):
    """One slide's entry in the record. Files are named as the study's copies of them."""

    fingerprint: str | None = None
    """The scan that all this was decided for. None leaves it to the slide's first result."""
    has_left: bool = False
    """The scan has another id now, and has taken its choices and its review along."""
    metadata: dict[str, str] = {}
    detector: str = NETWORK
    settings: dict[str, JsonValue] = {}
    """The settings that the user has named, by dotted key, with None for those taken back.

    Any other stays as the slide's result has it, even if a later release has another default.
    """
    mpp: float | None = None
    regions: str | None = None
    tumour: str | None = None
    tma: str | None = None
    drawn_cores: str | None = None
    """The cores among regions from QuPath. They serve as the map if there is no other."""
    orientation: Orientation | None = None
    anchors: tuple[Anchor, ...] = ()
    cores: CorePlaces | None = None
    from_manifest: tuple[str, ...] = ()
    """The choices that a manifest's row gave."""

    def changed(self, change: Change) -> Self:
        """A copy of the choices, in which what a command names replaces what they said."""
        values = {key: None for key in change.blank if key in self.from_manifest} | dict(
            change.values
        )
        fields, settings = dict(self), dict(self.settings)
        if "detector" in values:
            other = "network." if values["detector"] == SGMS else "detection."
            settings |= {key: None for key in settings if key.startswith(other)}
        if values.get("drawn_cores") not in (None, self.drawn_cores):  # They name a new map.
            values.setdefault("tma", None)
        settings |= {key: value for key, value in values.items() if "." in key}
        fields |= {key: value for key, value in values.items() if "." not in key}
        from_manifest = set(self.from_manifest).difference(values).union(change.from_manifest)
        fields |= {
            "settings": dict(sorted(settings.items())),
            "from_manifest": sorted(from_manifest),
        }
        return self.model_validate({key: one for key, one in fields.items() if one is not None})

    def for_another_scan(self) -> Self:
        """The choices that a new scan inherits, which are those that say how it is analysed."""
        listed = tuple(key for key in self.from_manifest if "." in key)
        return type(self)(detector=self.detector, settings=self.settings, from_manifest=listed)


class FolderChoices(Record):
    """What holds for many slides."""

    detector: str = NETWORK
    scoring: dict[str, JsonValue] = {}
    """Slides that are added start from this detector and these settings."""
    classifiers: dict[str, str | None] = {}
    """The taught types of each kind of slide, by `kind_key`. None stands for the built-in ones."""


def kind_key(kind: Kind) -> str:
    return " ".join([kind[0], *kind[1]])


def settings_of(stored: Summary) -> dict[str, JsonValue]:
    """The settings of a result that are not today's defaults, by dotted key."""
    defaults, passing = default_settings(), ("execution.", "slide.force_mpp")
    own = ((key, value) for key, value in dotted(stored.settings) if not key.startswith(passing))
    return {key: value for key, value in own if value != defaults.get(key, value)}
