"""The detectors that come with the package. Their code is imported only when one is fitted."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.nuclei.detector import Abilities, FittedDetector, Tile
from wsi_pipeline.nuclei.network.layers import CELL_TYPES, MPP
from wsi_pipeline.nuclei.network.settings import NetworkSettings
from wsi_pipeline.nuclei.network.weights import decode_weights, shipped_file
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.stain.model import StainModel

NETWORK, SGMS = "network", "sgms"


@dataclass(frozen=True)
class Network:
    """The network, with the shipped weights or with the content of a file from ``train``."""

    settings: NetworkSettings = field(default_factory=NetworkSettings)
    weights_file: bytes | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return NETWORK if self.weights_file is None else _name_of(self.weights_file)

    @cached_property
    def abilities(self) -> Abilities:
        file = self.weights_file or shipped_file()
        design = decode_weights(file).design
        return Abilities(
            probability=True, types=design.types, features=_name_of(file), mpp=design.mpp
        )

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        from wsi_pipeline.nuclei.network.detector import NetworkModel
        from wsi_pipeline.nuclei.network.scale import Scale

        weights = self.weights_file or shipped_file()
        scale = Scale.of(mpp, decode_weights(weights).design.mpp)
        return NetworkModel(weights, self.settings, stains, scale)


@lru_cache(maxsize=4)
def _name_of(weights_file: bytes) -> str:
    return f"{NETWORK}-{hashlib.sha256(weights_file).hexdigest()[:12]}"


@dataclass(frozen=True)
class Earlier:
    """Stands for the detector of a stored result, in stages that detect nothing."""

    name: str
    abilities: Abilities

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> Self:
        """The detector that a summary describes. Before format 3, only its name tells."""
        name = facts.get("name", SGMS)
        if "abilities" not in facts and re.fullmatch(f"{NETWORK}(-[0-9a-f]{{12}})?", name):
            return cls(name, Abilities(probability=True, types=CELL_TYPES, features=name, mpp=MPP))
        return cls(name, Abilities.model_validate(facts.get("abilities", {})))

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        raise UsageError("A stored result lacks some of its files. Run its slide again first.")


@dataclass(frozen=True)
class Sgms:
    """The papers' detector."""

    settings: DetectionSettings = field(default_factory=DetectionSettings)

    @property
    def name(self) -> str:
        return SGMS

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        from wsi_pipeline.nuclei.sgms.detector import fit_sgms

        return fit_sgms(sample, stains, self.settings, mpp=mpp)
