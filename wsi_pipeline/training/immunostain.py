"""An H&E crop drawn again as immunohistochemistry, of which little has been outlined."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import find_boundaries

from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.training.chance import between, blurred, log_uniform, texture
from wsi_pipeline.training.fields import Crop, Singles

_SKY_BLUE, _VIOLET = (0.86, 0.48, 0.12), (0.62, 0.69, 0.37)
_GOLDEN_DAB, _DULL_DAB = (0.24, 0.54, 0.81), (0.44, 0.60, 0.67)
_METHYL_GREEN, _FAST_RED = (0.97, 0.17, 0.17), (0.16, 0.86, 0.48)
_GREY, _BEIGE = (0.62, 0.58, 0.53), (0.40, 0.55, 0.73)


def immunostain(
    crop: Crop, stains: StainModel, rng: np.random.Generator
) -> tuple[Singles, Singles]:
    """Optical density in a counterstain and DAB: without any DAB outside nuclei, and with it."""
    inside = blurred(crop.coverage, rng.uniform(0.4, 1.0))
    depths = np.maximum(crop.density @ np.linalg.pinv(stains.vectors).astype(np.float32), 0)
    # Eosin hardly absorbs red, so that channel shows the chromatin with less noise.
    chromatin = np.maximum(crop.density[..., 0], 0) + np.float32(rng.random()) * depths[..., 0]
    in_nuclei = chromatin[crop.labels > 0]
    chromatin /= max(float(np.median(in_nuclei)) if len(in_nuclei) else 1.0, 0.1)
    protein = np.maximum(crop.density[..., 1], 0)
    protein /= max(float(protein.mean()), 0.15)

    counterstain = log_uniform(0.05, 0.9, rng)
    own = _by_nucleus(crop, np.exp(rng.normal(0, 0.25, crop.labels.max() + 1)))
    blue = counterstain * (
        np.minimum(chromatin, 2.5) ** rng.uniform(0.5, 1.3) * own
        + chromatin * (1 - inside) * log_uniform(0.15, 1, rng)
    )
    brown: Singles = np.zeros(blue.shape, np.float32)
    where = rng.random()
    if where < 0.6:
        brown = _nuclear_dab(crop, chromatin, rng)
        blue *= np.exp(-rng.uniform(0, 2) * brown)
    outside = np.zeros_like(brown)
    if 0.54 < where < 0.95:
        outside += _dab_outside(crop, protein, rng) * (1 - inside * rng.uniform(0.85, 1))
    haze = protein * min(counterstain, 0.3) * rng.uniform(0, 0.45)
    colours = [
        (_METHYL_GREEN if rng.random() < 0.15 else _SKY_BLUE, _VIOLET),
        (_FAST_RED if rng.random() < 0.12 else _GOLDEN_DAB, _DULL_DAB),
        (_GREY, _BEIGE),
    ]
    vectors = np.array([between(*ends, rng) for ends in colours])
    plain = np.stack([blue, brown, haze], axis=-1, dtype=np.float32) @ vectors
    return plain, plain + outside[..., None] * vectors[1]


def _by_nucleus(crop: Crop, values: np.ndarray) -> Singles:
    """Paint each nucleus with its value."""
    values[0] = 0
    return blurred(values.take(crop.labels), 0.6)


def _nuclear_dab(crop: Crop, chromatin: Singles, rng: np.random.Generator) -> Singles:
    """DAB in nuclei, from a grey tinge or a few speckles to solid black, often side by side."""
    count, shape = crop.labels.max() + 1, crop.labels.shape
    strength = log_uniform(0.4, 2.6, rng) * np.exp(rng.normal(0, rng.uniform(0.2, 0.8), count))
    is_faint = rng.random(count) < rng.uniform(0, 0.5)
    strength = np.where(is_faint, rng.uniform(0.06, 0.35, count), np.minimum(strength, 4.5))
    strength *= rng.random(count) < rng.uniform(0.1, 0.85)
    graininess = _by_nucleus(crop, rng.uniform(0, 1, count) ** 2 * rng.uniform(0.2, 1))
    grain = np.exp(graininess * texture(shape, rng.uniform(0.5, 1.6), rng) - graininess**2 / 2)
    thickness = (0.15 + crop.inner) ** rng.uniform(0, 0.5)
    dab = _by_nucleus(crop, strength) * grain * thickness
    dab *= chromatin.clip(0.2, 2) ** rng.uniform(0.2, 1.2)
    return dab + blurred(np.minimum(dab, 2), rng.uniform(1, 3)) * rng.uniform(0, 0.3)


def _dab_outside(crop: Crop, protein: Singles, rng: np.random.Generator) -> Singles:
    """DAB on membranes, in cytoplasm or in stroma. Some cells are cut beside their nucleus."""
    shape, kind = crop.labels.shape, rng.random()
    strength = log_uniform(0.25, 1.8, rng)
    patchy = np.exp(rng.uniform(0.1, 0.5) * texture(shape, rng.uniform(0.7, 4), rng))
    if kind < 0.33:
        return 0.6 * strength * protein ** rng.uniform(1, 2) * patchy ** rng.random()
    seeds = crop.labels.copy()
    empty = rng.integers(0, shape[0], (2, rng.integers(1, 40)))
    seeds[*empty] = np.where(
        seeds[*empty], seeds[*empty], seeds.max() + 1 + np.arange(len(empty.T))
    )
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    # A membrane that kept an even distance would give the nucleus's outline away.
    reach = log_uniform(3, 14, rng) * np.exp(0.45 * texture(shape, 5, rng))
    cells = seeds[*nearest] * (distance < reach)
    stained = rng.random(seeds.max() + 1) < rng.uniform(0.3, 1.4)
    cells *= stained.take(cells)
    cytoplasm = blurred(cells > 0, 1) * protein.clip(0, 2)
    if kind < 0.52:
        return 0.6 * strength * cytoplasm * patchy
    membranes = blurred(find_boundaries(cells), rng.uniform(0.5, 1.3))
    return strength * (membranes + cytoplasm * rng.uniform(0, 0.3)) * patchy
