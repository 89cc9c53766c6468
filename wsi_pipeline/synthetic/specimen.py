"""The description of a synthetic slide: what lies where, and how it is stained and scanned."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from wsi_pipeline.core.records import Record

Vector = tuple[float, float, float]
HEMATOXYLIN: Vector = (0.651, 0.701, 0.290)
EOSIN: Vector = (0.150, 0.900, 0.410)
DAB: Vector = (0.269, 0.568, 0.778)


class Specimen(Record):
    """A synthetic slide. The same description always gives the same pixels."""

    shape: tuple[int, int] = (512, 512)
    """The slide's rows and columns."""
    mpp: float | tuple[float, float] = 0.5
    """Side of a pixel in µm, or its height and width."""
    vectors: tuple[Vector, ...] = Field(default=(HEMATOXYLIN, EOSIN), min_length=2, max_length=3)
    """Optical densities in R, G, B, of any length, the nuclear stain first."""
    strength: float | tuple[float, ...] = 1.0
    """Factor on the depths of all stains, or of each. 0 leaves a stain out."""
    glass: tuple[int, int, int] = (244, 243, 245)
    noise: float = Field(default=1.5, ge=0)
    """Standard deviation of the sensor's noise, in grey levels."""
    jpeg_quality: int | None = Field(default=None, ge=1, le=100)
    tissue_share: float = Field(default=1.0, ge=0, le=1)
    """1 fills the image. Less gives a central section on glass, of about that share up to 0.6."""
    diameter_um: float = Field(default=7.0, gt=0)
    """Median diameter of a circle with a nucleus's area."""
    density_per_mm2: float = Field(default=3000.0, ge=0)
    """Mean number of nuclei per area of tissue."""
    touching_share: float = Field(default=0.2, ge=0, le=1)
    """Share of the nuclei that are placed as touching pairs. In a crowd others touch as well."""
    positive_share: float | None = Field(default=None, ge=0, le=1)
    """The share of nuclei that the second stain marks, like DAB. It then marks no stroma."""
    centres: tuple[tuple[float, float], ...] = ()
    """Further nuclei, round and of the median size, at these (x, y) from the top-left corner."""
    seed: int = Field(default=0, ge=0)

    @property
    def pixel_um(self) -> tuple[float, float]:
        """The height and width of a pixel, in µm."""
        return self.mpp if isinstance(self.mpp, tuple) else (self.mpp, self.mpp)

    @property
    def size_um(self) -> tuple[float, float]:
        """The height and width of the image, in µm."""
        return self.shape[0] * self.pixel_um[0], self.shape[1] * self.pixel_um[1]

    @property
    def unit_vectors(self) -> NDArray[np.float64]:
        """The true stain vectors, of shape (stains, 3)."""
        return np.divide(self.vectors, np.linalg.norm(self.vectors, axis=1, keepdims=True))


class Nuclei(NamedTuple):
    """The true nuclei, those at `Specimen.centres` first. Entry i has the label i + 1."""

    x_px: NDArray[np.float64]
    y_px: NDArray[np.float64]
    radius_um: NDArray[np.float64]
    """The radius of a circle with the same area."""
    elongation: NDArray[np.float64]
    """The ratio of the major axis to the minor one."""
    angle: NDArray[np.float64]
    """The angle of the major axis, in radians from x towards y."""
    depth: NDArray[np.float64]
    """Typical optical density at strength 1."""
    positive: NDArray[np.bool_]

    @property
    def total(self) -> int:
        return len(self.x_px)


def depth_in_tissue_um(specimen: Specimen, y_um: NDArray, x_um: NDArray) -> NDArray:
    """About how far inside the section's wavy edge each place lies; negative on glass."""
    if specimen.tissue_share in (0, 1):
        inside = 1e3 if specimen.tissue_share else -1e3
        return np.full(np.broadcast_shapes(y_um.shape, x_um.shape), inside, np.float32)
    height, width = specimen.size_um
    scale = (specimen.tissue_share / np.pi) ** 0.5
    y, x = (y_um / height - 0.5) / scale, (x_um / width - 0.5) / scale
    waves = 0.07 * np.sin(4 * y + 1) * np.sin(3 * x + 2) + 0.03 * np.sin(9 * y) * np.cos(11 * x)
    return (1 + waves - np.sqrt(y * y + x * x)) * (scale * min(height, width))


def crowding(y_um: NDArray, x_um: NDArray) -> NDArray:
    """How crowded some places are, from -1 in fibrous stroma to 1 in nests of cells."""
    return 0.6 * np.sin(y_um / 83 + 1) * np.sin(x_um / 101) + 0.4 * np.sin(y_um / 47) * np.cos(
        x_um / 37
    )


def place_nuclei(specimen: Specimen) -> Nuclei:
    """The nuclei of a specimen. They lie in its tissue, clear of those at given centres."""
    random = np.random.default_rng([specimen.seed, 0])
    radius_um = specimen.diameter_um / 2
    pair_share = specimen.touching_share / (2 - specimen.touching_share)
    sites = _scatter_sites(specimen, specimen.density_per_mm2 / (1 + pair_share), random)
    radii = radius_um * np.exp(random.normal(0, 0.12, len(sites)).clip(-0.3, 0.3))
    elongations = 1 + 0.9 * random.random(len(sites)) ** 2
    angles = random.uniform(0, np.pi, len(sites))

    # The two nuclei of a pair lie side by side and overlap by a tenth of their minor axis.
    paired = np.flatnonzero(random.random(len(sites)) < pair_share)
    shift = np.stack([np.cos(angles), -np.sin(angles)], axis=1)
    shift = (shift * (0.9 * radii / np.sqrt(elongations))[:, None])[paired]
    sites[paired] -= shift
    sites = np.concatenate([sites, sites[paired] + 2 * shift])
    shapes = np.stack([radii, elongations, angles], axis=1)
    shapes = np.concatenate([shapes, shapes[paired]])

    kept = np.all((sites >= 0) & (sites < specimen.size_um), axis=1)
    kept &= depth_in_tissue_um(specimen, *sites.T) > 2 * radius_um
    given = np.reshape(specimen.centres, (-1, 2))[:, ::-1] * specimen.pixel_um
    if len(given):
        from scipy.spatial import KDTree

        kept &= KDTree(given).query(sites)[0] > 3.5 * radius_um
    y_px, x_px = (np.concatenate([given, sites[kept]]) / specimen.pixel_um).T
    shapes = np.concatenate([np.tile([radius_um, 1, 0], (len(given), 1)), shapes[kept]])
    depth = random.uniform(0.65, 1.0, len(shapes))
    positive = random.random(len(shapes)) < (specimen.positive_share or 0)
    return Nuclei(x_px, y_px, shapes[:, 0], shapes[:, 1], shapes[:, 2], depth, positive)


def _scatter_sites(specimen: Specimen, per_mm2: float, random: np.random.Generator) -> NDArray:
    """Places (y, x) in µm: a staggered lattice, jittered as far as there is room, bent, thinned."""
    if per_mm2 == 0:
        return np.empty((0, 2))
    room_um = 1.7 * specimen.diameter_um
    full_um = 1000 / per_mm2**0.5
    spacing_um = min(full_um, max(0.75 * full_um, room_um))
    occupied = (spacing_um / full_um) ** 2
    rows, columns = np.indices([int(side / spacing_um) + 6 for side in specimen.size_um])
    sites = np.stack([rows, columns + rows % 2 / 2], axis=-1).reshape(-1, 2) * spacing_um
    jitter_um = max(spacing_um - room_um, 0.1 * spacing_um) / 2
    sites += (
        random.uniform(-jitter_um, jitter_um, sites.shape) - (2 + random.random(2)) * spacing_um
    )
    for axis in (0, 1):  # Shearing hides the lattice's rows and keeps the density.
        sites[:, axis] += 1.5 * spacing_um * np.sin(sites[:, 1 - axis] / ((3 + axis) * spacing_um))
    chance = occupied + (1 - occupied) * crowding(*sites.T)
    return sites[random.random(len(sites)) < chance]
