"""The network as a detector. Of the slide it knows only the glass and the stains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.nuclei.detector import Findings, Tile, Traits
from wsi_pipeline.nuclei.network.design import Design
from wsi_pipeline.nuclei.network.layers import FOREGROUND, STRIDE_PX, encode_density
from wsi_pipeline.nuclei.network.lookalikes import doubts
from wsi_pipeline.nuclei.network.maps import Maps, compute_maps
from wsi_pipeline.nuclei.network.painting import DRIFT_PX, paint_nuclei
from wsi_pipeline.nuclei.network.palette import is_redrawn, show, shown_stains
from wsi_pipeline.nuclei.network.probability import nucleus_probability
from wsi_pipeline.nuclei.network.scale import Scale
from wsi_pipeline.nuclei.network.session import open_convolutions
from wsi_pipeline.nuclei.network.settings import NetworkSettings
from wsi_pipeline.nuclei.network.votes import RADIUS_PX, VOTE_REACH_PX
from wsi_pipeline.nuclei.network.weights import decode_weights
from wsi_pipeline.stain.colour import optical_density
from wsi_pipeline.stain.model import StainModel

_CENTROID_REACH_PX = DRIFT_PX + VOTE_REACH_PX + 2
"""How far from a nucleus's centroid the maps decide it."""
_DAB_GAIN, _DAB_LOG_ODDS = 1.5, 1.25
"""Real counterstains beside DAB are paler than those in training, and their nuclei less distinct.
So densities are raised by this factor, and every object's log odds by this much."""


@dataclass(frozen=True)
class NetworkModel:
    """The detector, ready for one slide."""

    weights_file: bytes = field(repr=False)
    settings: NetworkSettings
    stains: StainModel
    scale: Scale

    @property
    def design(self) -> Design:
        return decode_weights(self.weights_file).design

    @property
    def alignment_px(self) -> int:
        return self.scale.alignment_px

    @property
    def reach_px(self) -> int:
        """The way from a pixel to its peak, to the farthest voter, and to all that it sees."""
        return self.scale.analysed_px(RADIUS_PX + VOTE_REACH_PX + self.design.reach_px + SQUARE_PX)

    def label(self, tile: Tile) -> NDArray[np.int32]:
        whole = Box.of_shape(tile.rgb.shape).moved(*tile.origin)
        top, left = (start + -start % self.scale.alignment_px for start in tile.origin)
        window, labels = whole._replace(top=top, left=left), np.zeros(whole.shape, np.int32)
        if window.area:
            own = window.relative_to(whole).slices
            wanted = np.ones(window.coarser(SQUARE_PX).shape, bool)
            labels[own] = next(self.scan(tile.rgb[own], window, wanted, [window])).labels
        return labels

    def scan(
        self,
        rgb: NDArray[np.uint8],
        window: Box,
        wanted: NDArray[np.bool_],
        boxes: Sequence[Box],
        stains: StainModel | None = None,
    ) -> Iterator[Findings]:
        """See `Scanner`. The window's corner must be a multiple of the scale's alignment."""
        rgb = self.scale.to_network(rgb)
        needed = self.scale.needed(wanted, rgb.shape, _CENTROID_REACH_PX)
        whole = Box.of_shape(needed.shape).finer(STRIDE_PX)
        cores = [self.scale.network_box(box.relative_to(window)) for box in boxes]
        parts = [one.grown(_CENTROID_REACH_PX).aligned(STRIDE_PX).clipped(whole) for one in cores]
        return map(partial(self._find, rgb, window), cores, parts, self.maps(rgb, needed, parts))

    def maps(
        self, rgb: NDArray[np.uint8], needed: NDArray[np.bool_], parts: Sequence[Box]
    ) -> Iterator[Maps]:
        """`compute_maps`, of an image at the network's own pixel size."""
        rgb, shown = show(rgb, self.stains), shown_stains(self.stains)
        density = optical_density(np.arange(256)[:, None], shown.background).T.copy()
        table = encode_density(density * (_DAB_GAIN if shown.chromogens else 1))
        convolutions = open_convolutions(self.weights_file, bool(shown.chromogens))
        return compute_maps(rgb, needed, parts, convolutions=convolutions, table=table)

    def describe(self) -> dict[str, Any]:
        return {
            "glass": list(self.stains.background),
            "redrawn": is_redrawn(self.stains),
            "scale": self.scale.enlarge / self.scale.shrink,
        }

    def _find(
        self, rgb: NDArray[np.uint8], window: Box, core: Box, part: Box, maps: Maps
    ) -> Findings:
        """The nuclei centred in ``core``, from the maps of ``part``, both in network pixels."""
        painted = paint_nuclei(maps, core.relative_to(part))
        areas = np.maximum(painted.areas, 1)[:, None]
        types, features = (
            ((sums + areas // 2) // areas).astype(np.uint8)
            for sums in (painted.types, painted.features)
        )
        weights = decode_weights(self.weights_file).evidence
        doubt = doubts(painted.labels, len(areas), rgb[part.slices], self.stains)
        head_start = _DAB_LOG_ODDS * bool(self.stains.chromogens) - doubt
        probability = nucleus_probability(painted, weights, head_start)
        is_kept = probability >= np.float32(self.settings.min_probability)
        labels = painted.labels
        _erase(labels.reshape(-1), is_kept)

        found = self.scale.analysed_box(part).moved(window.top, window.left)
        box = found.clipped(window)
        own, traits = box.relative_to(found).slices, Traits(probability, types, features)
        labels = np.ascontiguousarray(self.scale.from_network(labels)[own])
        edges = maps.pixels[own][..., FOREGROUND] if self.scale == Scale() else None
        return Findings(box, labels, traits, edges)


@kernel
def _erase(labels: NDArray[np.int32], is_kept: NDArray[np.bool_]) -> None:
    for at in range(len(labels)):
        labels[at] *= is_kept[np.uintp(labels[at])]
