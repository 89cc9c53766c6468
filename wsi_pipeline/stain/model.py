"""The stains of one slide, as fitted."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from wsi_pipeline.core.records import Record
from wsi_pipeline.stain.presets import Vector

SHARE_OF_STRONG, ABOVE_TINGE_OD, THRESHOLD_RANGE_OD = 0.14, 0.1, (0.11, 0.25)
"""The automatic threshold for nuclei follows the slide's strong stain, as the eye does: beside
black nuclei a tan one is negative, and on a pale slide it is positive. The threshold is also well
above what negative nuclei have."""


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
    """The colour of the glass, in RGB."""
    nuclear: tuple[int, ...] = (0,)
    """The stains that mark nuclei: the first, and then the chromogens."""
    present: tuple[bool, ...]
    """False for a stain that is not on the slide. Its vector is then the preset's."""
    anchors: tuple[Vector, ...] = ()
    """Optical density of each stain where it is pure and strong. Normalisation matches these."""
    tinges: tuple[float, ...] = ()
    """The depth of each stain in negative nuclei, on a slide with a chromogen."""
    hue_histogram: tuple[float, ...] = Field(default=(), repr=False)
    """Saturation-weighted share of each hue (eq. 4). Bin l of L is centred on 360 l / L degrees."""
    mixture: Mixture = Mixture()
    confidence: Confidence = Confidence()
    warnings: tuple[str, ...] = ()
    positive_threshold_od: float | None = None
    """The least mean depth of the first chromogen, ``nuclear[1]``, that a positive cell has."""

    @property
    def chromogens(self) -> tuple[str, ...]:
        """The names of the stains that are scored."""
        return tuple(self.names[stain] for stain in self.nuclear[1:])

    @property
    def strengths(self) -> tuple[float, ...]:
        """Depth, in optical density, of each stain where it is strong; 0 if unknown."""
        return tuple(math.hypot(*anchor) for anchor in self.anchors) or (0.0,) * len(self.names)

    def automatic_threshold_od(self, chromogen: str) -> float:
        """The least mean depth of a chromogen that is definite stain in a nucleus of this slide.

        Args:
            chromogen: The name of one of the stains.
        """
        stain, (least, most) = self.names.index(chromogen), THRESHOLD_RANGE_OD
        clear = ABOVE_TINGE_OD + (self.tinges[stain] if self.tinges else 0)
        return round(min(max(SHARE_OF_STRONG * self.strengths[stain], clear, least), most), 2)

    def with_threshold(self, threshold_od: float | Literal["auto"]) -> Self:
        """The model with that threshold, if it has a chromogen to apply it to.

        Args:
            threshold_od: A mean depth, or "auto" for `automatic_threshold_od`.
        """
        if not self.chromogens:
            return self
        if threshold_od == "auto":
            threshold_od = self.automatic_threshold_od(self.chromogens[0])
        return self.model_copy(update={"positive_threshold_od": threshold_od})

    def named_vectors(self) -> list[dict[str, Any]]:
        """The ``stains`` entry of summary.json and of ``stains --json``."""
        return [
            {"name": name, "vector": list(vector)}
            for name, vector in zip(self.names, self.vectors, strict=True)
        ]

    def __str__(self) -> str:
        """A table of the stains, then the glass and the confidence."""
        width = max(map(len, (*self.names, "stain")))
        lines = [f"{'stain':{width}}      R      G      B  strength"]
        for stain, name in enumerate(self.names):
            strength = f"{self.strengths[stain]:.2f} OD"
            vector = "".join(f"{part:7.3f}" for part in self.vectors[stain])
            lines.append(f"{name:{width}}{vector}  {strength if self.present[stain] else 'absent'}")
        red, green, blue = self.background
        return "\n".join(
            [
                *lines,
                f"glass ({red:.0f}, {green:.0f}, {blue:.0f}), "
                f"spread {self.confidence.spread_deg:.1f}°, "
                f"residual {self.confidence.residual:.1%}, "
                f"stains {self.confidence.separation_deg:.0f}° apart",
            ]
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        count = len(self.names)
        lengths = {len(self.vectors), len(self.present), len(self.strengths)}
        if count not in (2, 3) or lengths != {count}:
            raise ValueError("needs a vector, presence and anchor for each of 2 or 3 stains")
        if min(self.background) <= 0 or min(max(vector) for vector in self.vectors) <= 0:
            raise ValueError("needs a background above 0, and vectors that absorb light")
        return self
