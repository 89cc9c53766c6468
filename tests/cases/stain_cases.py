"""Images for judging the stain fit, in the benchmarks and the tests."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab

from wsi_pipeline.stain.colour import Floats, as_vectors, unit
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.presets import Vector
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.unmix import render, unmix
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

Rgb = NDArray[np.uint8]

H_E_SETS = (
    "stains/ucsb_breast_he",
    "nuclei/monuseg_train",
    "nuclei/tnbc",
    "nuclei/consep",
    "nuclei/crchisto_points",
)

# Published vectors, so that the truth is not this project's preset.
RUIFROK = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11)
MACENKO = (0.56, 0.72, 0.41), (0.22, 0.80, 0.56)

CASES: dict[str, dict[str, Any]] = {
    "usual": {},
    "JPEG 70, noise 4": {"jpeg_quality": 70, "noise": 4},
    "weak eosin": {"strength": (1, 0.3)},
    "1% nuclei": {"density_per_mm2": 250},
    "95% glass": {"tissue_share": 0.05, "shape": (1280, 1280)},
    "crowded, dark": {"density_per_mm2": 9000, "strength": 1.5},
    "3% blood": {"foreign": (0.10, 0.72, 0.68)},
    "3% brown pigment": {"foreign": (0.35, 0.55, 0.76)},
    "3% green ink": {"foreign": (0.85, 0.30, 0.45)},
    "three stains": {"preset": "papanicolaou", "strength": (1, 1.5, 1.5)},
}


def rendered(
    seed: int, *, preset: str = "h-e", foreign: tuple[float, ...] | None = None, **changes: Any
) -> tuple[Rgb, Specimen]:
    """A noisy JPEG field whose vectors are turned by up to 8° from typical ones."""
    rng = np.random.default_rng(seed)
    typical = [prior.vector for prior in StainSettings(preset=preset).priors]
    vectors = [
        _turned(v, rng) for v in ((RUIFROK, MACENKO)[seed % 2] if preset == "h-e" else typical)
    ]
    glass = rng.integers(232, 248) + rng.integers(-3, 4, 3)
    usual: dict[str, Any] = {
        "shape": (640, 640),
        "tissue_share": 0.6,
        "noise": 2,
        "jpeg_quality": 80,
    }
    specimen = Specimen(
        vectors=as_vectors(vectors), glass=glass.tolist(), seed=seed, **usual | changes
    )
    rgb, _, _, tissue, _ = render_image(specimen.model_copy(update={"jpeg_quality": None}))
    if foreign is not None:
        dots = np.kron(rng.random(np.floor_divide(specimen.shape, 10)) < 0.03, np.ones((10, 10)))
        spots = (dots > 0) & tissue
        rgb[spots] = render(rng.uniform(0.7, 0.9, (1, spots.sum())), unit([foreign]), glass)
    return jpeg(rgb, specimen.jpeg_quality), specimen


def _turned(vector: tuple[float, ...], rng: np.random.Generator) -> Floats:
    while True:
        sideways = unit(np.cross(vector, rng.normal(size=3)))
        turned = unit(unit(vector) + np.tan(np.radians(rng.uniform(0, 8))) * sideways)
        if turned.min() > 0.03:
            return turned


def jpeg(rgb: Rgb, quality: int | None) -> Rgb:
    if quality is None:
        return rgb
    return imagecodecs.jpeg8_decode(imagecodecs.jpeg8_encode(rgb, level=quality))


def real_images(folder: Path, step: int = 1) -> list[Rgb]:
    paths = sorted({*folder.glob("*.png"), *folder.glob("*.jpg")} - {*folder.glob("*.labels.png")})
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths[::step]]


def two_labs(rgb: Rgb, unmix_with: tuple[Vector, ...] | None = None) -> tuple[Rgb, Rgb]:
    """One real tissue in two labs' dyes, strengths and glass. It is unmixed with its own fit,
    or with the given vectors."""
    model = fit_stains(rgb, StainSettings(vectors=unmix_with or ()))
    depths = unmix(rgb, model)
    return (
        render(depths, unit(RUIFROK), (245, 245, 245)),
        render(depths * np.reshape([1.3, 0.7], (2, 1, 1)), unit(MACENKO), (238, 235, 240)),
    )


def colour_difference(first: Rgb, second: Rgb) -> float:
    """Mean CIEDE2000, over every ninth pixel."""
    return float(deltaE_ciede2000(rgb2lab(first[::3, ::3]), rgb2lab(second[::3, ::3])).mean())
