"""Annotated fields, made ready to be cropped many thousands of times."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage.measure import regionprops

from wsi_pipeline.nuclei.network.layers import CELL_TYPES, MPP
from wsi_pipeline.nuclei.network.palette import show, shown_stains
from wsi_pipeline.stain.colour import optical_density
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.settings import StainSettings

Singles = NDArray[np.float32]

OVERSAMPLING = 2
"""Fields are kept this much finer than crops, so that a bilinear sample is nearly an area mean."""


class Crop(NamedTuple):
    """A square of a field, at the network's pixel size."""

    density: Singles
    """Optical density (rows, columns, 3)."""
    labels: NDArray[np.int32]
    coverage: Singles
    """The share of each pixel that is nucleus."""
    inner: Singles
    """The distance from a nucleus's edge, as a share of the greatest in that nucleus."""


@dataclass(frozen=True)
class Field:
    """An image with every nucleus outlined."""

    picture: Image.Image
    """Four channels: red, green, blue, and 255 in nuclei."""
    labels: Image.Image
    inner: Image.Image
    stains: StainModel
    types: Singles
    """The types that each label may have, as (labels + 1, types). The greatest entry of a row is
    its weight as an example, which is 0 if nothing is known."""
    style: int
    """The number of the annotators' style of outlining, which only the teacher is told."""

    @classmethod
    def of(
        cls,
        rgb: NDArray[np.uint8],
        labels: NDArray[np.int32],
        *,
        mpp: float,
        stain: StainSettings | None = None,
        types: Singles | None = None,
        style: int = 0,
        network_mpp: float = MPP,
    ) -> "Field":
        """The field of an image and its labels, whose pixels are ``mpp`` µm wide.

        Stains that the network does not know are drawn again, as they are in a run.
        """
        stains = fit_stains(rgb, stain)
        rgb, stains = show(rgb, stains), shown_stains(stains)
        zoom = mpp / network_mpp * OVERSAMPLING
        size = (round(rgb.shape[1] * zoom), round(rgb.shape[0] * zoom))
        colours = Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC)
        mask = Image.fromarray((labels > 0) * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)
        resized = Image.fromarray(labels.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
        if types is None:
            types = np.zeros((labels.max() + 1, len(CELL_TYPES)), np.float32)
        # Pillow would weigh the colours by a fourth channel that it took for alpha.
        picture = Image.merge("CMYK", (*colours.split(), mask))
        inner = Image.fromarray(_inner_distance(np.asarray(resized)))
        return cls(picture, resized, inner, stains, types, style)

    @property
    def weight(self) -> float:
        """How often it should be drawn: more if it has more nuclei, but not in proportion."""
        return math.sqrt(10 + len(self.types))

    @property
    def has_dab(self) -> bool:
        return "dab" in self.stains.names

    def crop(self, side_px: int, zoom: float, rng: np.random.Generator) -> Crop:
        """A square from a random place: turned, mirrored, a little stretched, and enlarged."""
        stretch = math.exp(rng.normal(0, 0.07))
        axes = np.diag([stretch, rng.choice([-1, 1]) / stretch]) * OVERSAMPLING / zoom
        upright = rng.random() < 0.3
        angle = rng.integers(4) * math.pi / 2 if upright else rng.uniform(0, 2 * math.pi)
        matrix = np.array([[1, 0], [0, 1]]) * math.cos(angle)
        matrix = (matrix + np.array([[0, -1], [1, 0]]) * math.sin(angle)) @ axes
        middle = np.array(self.picture.size) / 2
        play = np.maximum(middle - 0.45 * side_px * OVERSAMPLING / zoom, 0)
        # Most crops are centred on a nucleus if one is soon hit, since empty ones teach little.
        places = middle + rng.uniform(-play, play, (rng.choice([1, 4, 16]), 2))
        centre = max(places, key=lambda place: bool(self.inner.getpixel(tuple(place.astype(int)))))
        corner = centre - matrix.sum(1) * side_px / 2
        affine = np.column_stack([matrix, corner]).ravel().tolist()

        def sample(image: Image.Image, how: Image.Resampling, fill: tuple[int, ...]) -> NDArray:
            size = (side_px, side_px)
            return np.asarray(image.transform(size, Image.Transform.AFFINE, affine, how, 1, fill))

        glass = self.stains.background
        picture = sample(self.picture, Image.Resampling.BILINEAR, (*map(round, glass), 0))
        table = optical_density(np.arange(256)[:, None], glass).astype(np.float32)
        return Crop(
            density=np.stack([table[:, i].take(picture[..., i]) for i in range(3)], axis=-1),
            labels=sample(self.labels, Image.Resampling.NEAREST, (0,)),
            coverage=picture[..., 3] / np.float32(255),
            inner=sample(self.inner, Image.Resampling.NEAREST, (0,)) / np.float32(255),
        )


def _inner_distance(labels: NDArray[np.int32]) -> NDArray[np.uint8]:
    inner = np.zeros(labels.shape, np.uint8)
    for nucleus in regionprops(labels):
        distance = ndimage.distance_transform_edt(np.pad(nucleus.image, 1))[1:-1, 1:-1]
        inner[nucleus.slice][nucleus.image] = 255 * distance[nucleus.image] / distance.max()
    return inner
