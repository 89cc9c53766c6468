"""The stains of one slide, as fitted."""

from typing import Any

from wsi_pipeline.records import Record
from wsi_pipeline.stain.presets import Vector


class Mixture(Record):
    """A von Mises mixture over hue (eq. 6): a component per stain, then the achromatic one."""

    weights: tuple[float, ...] = ()
    means_deg: tuple[float, ...] = ()
    kappas: tuple[float, ...] = ()


class Confidence(Record):
    """How far a fit can be trusted."""

    spread_deg: float = 0.0
    """How far the least steady vector moves when parts of the sample are resampled."""
    residual: float = 0.0
    """Share of the stained pixels' optical density that the stains leave unexplained."""
    separation_deg: float = 0.0
    """Smallest angle between two stains."""


class StainModel(Record):
    """Stain vectors and the colour of glass, with the evidence for them. Nuclear stain first."""

    names: tuple[str, ...]
    vectors: tuple[Vector, ...]
    """Unit optical-density vectors in R, G, B order."""
    background: Vector = (255.0, 255.0, 255.0)
    """RGB of glass."""
    nuclear: tuple[int, ...] = (0,)
    """The stains that mark nuclei."""
    present: tuple[bool, ...]
    """False for a stain that is not on the slide. Its vector is then the preset's."""
    strengths: tuple[float, ...] = ()
    """Depth, in optical density, of each stain where it is strong. Normalisation matches these."""
    hue_histogram: tuple[float, ...] = ()
    """Saturation-weighted share of each hue (eq. 4). Bin l of L is centred on 360 l / L degrees."""
    mixture: Mixture = Mixture()
    confidence: Confidence = Confidence()
    warnings: tuple[str, ...] = ()
    positive_threshold_od: float | None = None
    """A nucleus is positive if its mean depth of stain ``nuclear[1]`` is at least this."""

    def named_vectors(self) -> list[dict[str, Any]]:
        """The ``stains`` entry of summary.json and of ``stains --json``."""
        return [
            {"name": name, "vector": list(vector)}
            for name, vector in zip(self.names, self.vectors, strict=True)
        ]
