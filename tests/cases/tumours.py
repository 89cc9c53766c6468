"""A section of a carcinoma with a known border, nests, TILs and aggregates, as cells or pixels."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.draw import ellipse

from tests.cases.scenes import MPP, Scene, _photograph
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

TYPES = ("Lymphocyte", "Stroma", "Tumor")
RADIUS_UM, ELONGATION, DEPTH_OD = np.array([[2.8, 2.9, 4.8], [1.05, 3, 1.3], [1.2, 0.6, 0.55]])


class Section(NamedTuple):
    """Everything is in µm."""

    side: float
    tissue: shapely.Geometry
    tumour: shapely.Geometry
    nests: shapely.Geometry
    aggregates: list
    centres: np.ndarray
    kinds: np.ndarray
    """Where each cell's type stands in `TYPES`."""

    @property
    def til_percent(self):
        """The share of the tumour's stroma under lymphocytes, with 1 µm of cytoplasm each."""
        stroma = self.tumour.intersection(self.tissue).difference(self.nests)
        inside = shapely.contains_xy(stroma, *self.centres[self.kinds == 0].T)
        return 100 * inside.sum() * np.pi * (RADIUS_UM[0] + 1) ** 2 / stroma.area


def blob(x, y, radius, *, waves=0.0, turn=0.0):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radii = radius * (1 + waves * np.sin(3 * angles + turn) + waves / 2 * np.sin(5 * angles))
    return shapely.Polygon(
        np.column_stack([x + radii * np.cos(angles), y + radii * np.sin(angles)])
    )


def carcinoma(side=1500, *, tils_per_mm2=2000, nest_um=60, seed=0):
    """A tumour of round nests that is cut by the section's left edge and holds a lumen.

    Lymphocytes thin out beyond its border, and two aggregates lie to its right.
    """
    random = np.random.default_rng(seed)
    lumen = blob(0.33 * side, 0.5 * side, 0.05 * side)
    tissue = shapely.box(*np.array([0.08, 0.04, 0.97, 0.96]) * side).buffer(-100).buffer(100)
    tissue = tissue.difference(lumen)
    bed = blob(0.33 * side, 0.5 * side, 0.33 * side, waves=0.05, turn=seed)
    rim = bed.buffer(-nest_um).exterior
    steps = np.linspace(0, 1, int(rim.length / (2.5 * nest_um)), endpoint=False)
    outer = shapely.line_interpolate_point(rim, steps, normalized=True)
    inner = shapely.points(scatter(bed.buffer(-3 * nest_um), 2.7 * nest_um, 0.3 * nest_um, random))
    nests = shapely.union_all([*shapely.buffer([*outer, *inner], nest_um), lumen.buffer(40)])
    aggregates = [blob(0.84 * side, 0.25 * side, 110), blob(0.8 * side, 0.75 * side, 65)]

    loose = tissue.buffer(-5).difference(nests.buffer(4))
    immune = scatter(loose, 8.2, 0.7, random)
    distance = shapely.distance(bed.simplify(5), shapely.points(immune))
    per_mm2 = 100 + (tils_per_mm2 - 100) * np.exp(-distance / 80)
    per_mm2[shapely.contains_xy(shapely.union_all(aggregates), *immune.T)] = 11_000
    immune = immune[random.random(len(immune)) < per_mm2 * 8.2**2 / 1e6]
    stromal = scatter(loose, 30, 9, random)
    stromal = stromal[KDTree(immune).query(stromal)[0] > 8]
    tumour = scatter(nests.buffer(-4).intersection(tissue.buffer(-6)), 15, 1.5, random)
    parts = immune, stromal, tumour
    kinds = np.repeat(range(3), list(map(len, parts)))
    return Section(side, tissue, bed, nests, aggregates, np.vstack(parts), kinds)


def scatter(area, spacing, jitter, random):
    """A staggered lattice of points within an area, each moved a little."""
    if area.is_empty:
        return np.empty((0, 2))
    left, top, right, bottom = area.bounds
    y, x = np.mgrid[top:bottom:spacing, left:right:spacing]
    x[::2] += spacing / 2
    points = np.column_stack([x.ravel(), y.ravel()]) + random.uniform(-jitter, jitter, (x.size, 2))
    return points[shapely.contains_xy(area, *points.T)]


def cover(area, side, step):
    """A map of squares of ``step`` µm: true where the centre is in the area."""
    y, x = np.mgrid[step / 2 : side : step, step / 2 : side : step]
    return shapely.contains_xy(area, x, y)


def render(section, positive=None):
    """The section in H&E or, given which cells are positive, in H-DAB."""
    random, shape = np.random.default_rng(0), (round(section.side / MPP),) * 2
    tissue, nests = (
        cover(one, section.side, 4 * MPP).repeat(4, 0).repeat(4, 1)
        for one in (section.tissue, section.nests)
    )
    fibres, grain = (
        ndimage.gaussian_filter(random.standard_normal(shape, np.float32), sigma)
        for sigma in ((1, 4), 1)
    )
    depths = np.stack([0.06 + 0.1 * nests, np.where(nests, 0.3, 0.25 + 0.6 * fibres)]) * tissue
    depths = depths.clip(0).astype(np.float32) * np.float32([[[1]], [[positive is None]]])
    for at, ((x, y), kind) in enumerate(zip(section.centres / MPP, section.kinds, strict=True)):
        radius, stretch = RADIUS_UM[kind] / MPP, ELONGATION[kind] ** 0.5
        turn = random.uniform(-1, 1) * (0.4 if kind == 1 else 1.5)
        own = ellipse(y - 0.5, x - 0.5, radius / stretch, radius * stretch, shape, turn)
        depth = DEPTH_OD[kind] * (1 + (0.15 if kind == 0 else 0.7) * grain[own])
        is_brown = positive is not None and positive[at]
        depths[0][own], depths[1][own] = (
            (0.4 * depth, depth) if is_brown else (depth, depths[1][own] / 3)
        )
    stains = {} if positive is None else {"vectors": (HEMATOXYLIN, DAB)}
    rgb = _photograph(depths, Specimen(shape=shape, mpp=MPP, **stains))
    return Scene(rgb, section.centres / MPP, np.take(TYPES, section.kinds))
