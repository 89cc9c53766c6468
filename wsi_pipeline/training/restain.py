"""The same tissue as another lab would stain it, and another scanner would see it."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.nuclei.network.layers import encode_density
from wsi_pipeline.stain.colour import angle_deg, optical_density
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.training.chance import between, log_uniform, near
from wsi_pipeline.training.fields import Crop, Singles

_BLUE_HAEMATOXYLIN, _PURPLE_HAEMATOXYLIN = (0.70, 0.66, 0.27), (0.50, 0.77, 0.40)
_PINK_EOSIN, _RED_EOSIN = (0.17, 0.94, 0.25), (0.16, 0.80, 0.58)
_MAX_CHANGE, _MAX_TURN_DEG = 1.0, 12.0


def restain(crop: Crop, stains: StainModel, rng: np.random.Generator) -> Singles:
    """Change the colour and the strength of each stain. What they do not explain is kept."""
    vectors = np.array(stains.vectors)
    recoloured = near(vectors, 0.05, rng)
    if stains.names == ("hematoxylin", "eosin") and rng.random() < 0.45:
        recoloured[0] = between(_BLUE_HAEMATOXYLIN, _PURPLE_HAEMATOXYLIN, rng)
        recoloured[1] = between(_PINK_EOSIN, _RED_EOSIN, rng)
        if rng.random() < 0.12:  # Some other counterstain.
            recoloured[1] = near(rng.uniform(0.1, 1, 3), 0, rng)
    gains = np.exp(rng.normal(0, 0.25, (len(vectors), 1)))
    change = np.linalg.pinv(vectors) @ (gains * recoloured - vectors)
    # A change between close vectors is violent, and nuclei in the wrong stain would turn red.
    change *= min(1, _MAX_CHANGE / np.linalg.norm(change, 2))
    nuclear = crop.coverage.ravel() @ crop.density.reshape(-1, 3)
    if nuclear.any():
        change *= _MAX_TURN_DEG / max(
            float(angle_deg(nuclear, nuclear + nuclear @ change)), _MAX_TURN_DEG
        )
    density = crop.density @ (np.eye(3) + change).astype(np.float32)

    # Thin, pale sections may become much darker, and dark ones much paler.
    usual = float(np.quantile(density[::4, ::4, 1], 0.95))
    strength = log_uniform(0.45, 1.9, rng) * (0.6 / np.clip(usual, 0.3, 1.2)) ** rng.random()
    grey = density @ np.full((3, 1), 1 / 3, np.float32)
    density = grey + (density - grey) * log_uniform(0.75, 1.2, rng)
    contrast = (np.maximum(grey, 0.02) / 0.4) ** np.float32(rng.normal(0.03, 0.13))
    return density * (contrast * np.float32(strength))


def scan(density: Singles, rng: np.random.Generator) -> NDArray[np.uint8]:
    """The network's input, after optics, noise, JPEG and an inexact idea of the glass."""
    glass = rng.uniform(215, 252) + rng.normal(0, 2, 3)
    flare = log_uniform(0.002, 0.05, rng)
    light = np.exp(np.float32(-np.log(10)) * density) * np.float32(1 - flare) + np.float32(flare)
    light *= glass.astype(np.float32)
    optics = rng.random()
    if optics < 0.55:
        sigma = rng.uniform(0.3, 1.5 if optics < 0.06 else 1.0)
        soft = ndimage.gaussian_filter(light, (sigma, sigma, 0), truncate=2.5)
        light = soft if optics < 0.25 else light + (light - soft) * np.float32(rng.uniform(0, 1.5))
    light += (rng.random(light.shape, np.float32) - 0.5) * np.float32(log_uniform(1, 12, rng))
    rgb = (light + 0.5).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.35:
        quality, chroma = int(rng.integers(55, 96)), str(rng.choice(["444", "420"]))
        rgb = simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(rgb, quality, "RGB", chroma))
    believed = glass * 10 ** (rng.normal(0.005, 0.025) + rng.normal(0, 0.012, 3))
    table = encode_density(optical_density(np.arange(256)[:, None], believed))
    return np.stack([table[:, i].take(rgb[..., i]) for i in range(3)], axis=-1)
