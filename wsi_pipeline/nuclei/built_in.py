"""The detectors that come with the package. Their code is imported only when one is fitted."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.nuclei.detector import Detector, FittedDetector, Tile
from wsi_pipeline.nuclei.network.settings import NetworkSettings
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
        if self.weights_file is None:
            return NETWORK
        return f"{NETWORK}-{hashlib.sha256(self.weights_file).hexdigest()[:12]}"

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        from wsi_pipeline.nuclei.network.detector import NetworkModel
        from wsi_pipeline.nuclei.network.scale import Scale
        from wsi_pipeline.nuclei.network.weights import shipped_file

        weights = self.weights_file or shipped_file()
        has_dab = "dab" in stains.names
        return NetworkModel(weights, self.settings, stains.background, has_dab, Scale.of(mpp))


@dataclass(frozen=True)
class Earlier:
    """Stands for the detector of a stored result, in stages that detect nothing."""

    name: str

    def fit(self, sample: Sequence[Tile], stains: StainModel, *, mpp: float) -> FittedDetector:
        raise UsageError("A stored result lacks some of its files. Run its slide again first.")


def is_network(detector: Detector | None) -> bool:
    """Whether its nuclei come with the network's traits."""
    was = isinstance(detector, Earlier) and re.fullmatch(
        f"{NETWORK}(-[0-9a-f]{{12}})?", detector.name
    )
    return isinstance(detector, Network) or bool(was)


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
