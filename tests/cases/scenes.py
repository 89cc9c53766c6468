"""Rendered tissue with more truth than outlines: cell types, and grades of a marker."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.segmentation import expand_labels, find_boundaries

from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen, crowding

MPP = 0.5
GRADE_OD = np.array([0, 0.3, 0.5, 0.85])
"""DAB in the cells of each grade."""
_BODY_PX, _CLEARANCE_PX = 7, 2


class Scene(NamedTuple):
    """An image at ``MPP``, and an entry for each of its nuclei."""

    rgb: NDArray[np.uint8]
    centres: NDArray[np.float64]
    """Shape (nuclei, 2): x and y."""
    classes: NDArray[np.str_] | NDArray[np.intp]


def tumour_scene(shape: tuple[int, int] = (640, 640), seed: int = 0) -> Scene:
    """H&E with nests of large "Tumor" nuclei. "Lymphocyte" and "Stroma" nuclei lie between them."""
    kinds = {"Tumor": (10.5, 4500, 0.8), "Lymphocyte": (5.5, 1300, 1.5), "Stroma": (6.5, 900, 0.7)}
    base = Specimen(shape=shape, mpp=MPP, density_per_mm2=0, seed=seed)
    depths, taken = render_image(base).depths, np.zeros(shape, bool)
    centres, classes = [], []
    for index, (name, (diameter, density, strength)) in enumerate(kinds.items(), 1):
        changes = {"diameter_um": diameter, "density_per_mm2": density, "seed": 10 * seed + index}
        own = render_image(base.model_copy(update=changes | {"strength": (strength, 1)}))
        x, y = own.nuclei.x_px, own.nuclei.y_px
        nest = crowding(y * MPP + 90 * seed, x * MPP)
        room = expand_labels(own.labels, _CLEARANCE_PX)
        is_kept = nest > 0.3 if name == "Tumor" else nest < 0.2
        is_kept &= ~np.isin(np.arange(1, len(x) + 1), room[taken])
        pasted = np.append(False, is_kept)[room]
        depths[:, pasted], taken = own.depths[:, pasted], taken | pasted
        centres.append(np.column_stack([x, y])[is_kept])
        classes += [name] * is_kept.sum()
    return Scene(_photograph(depths, base), np.vstack(centres), np.array(classes))


def marker_scene(
    compartment: Literal["nucleus", "cytoplasm", "membrane"] = "nucleus",
    shape: tuple[int, int] = (640, 640),
    hotspot: tuple[float, float, float] = (0, 0, 0),
) -> Scene:
    """H-DAB whose classes are grades. Most cells are positive in ``hotspot``: x, y and radius."""
    specimen = Specimen(
        shape=shape, mpp=MPP, vectors=(HEMATOXYLIN, DAB), positive_share=0, strength=0.6
    )
    rendering, random = render_image(specimen), np.random.default_rng(0)
    centres = np.column_stack([rendering.nuclei.x_px, rendering.nuclei.y_px])
    is_hot = np.linalg.norm(centres - hotspot[:2], axis=1) < hotspot[2]
    is_positive = random.random(len(centres)) < np.where(is_hot, 0.8, 0.25)
    grades = is_positive * random.integers(1, 4, len(centres))
    bodies = expand_labels(rendering.labels, _BODY_PX)
    rim = ndimage.binary_dilation(find_boundaries(bodies, mode="inner"))
    stained = {
        "nucleus": rendering.labels,
        "cytoplasm": expand_labels(rendering.labels, _BODY_PX + 3) * (rendering.labels == 0),
        "membrane": bodies * (rim & (rendering.labels == 0)),
    }
    depths = rendering.depths
    depths[1] = np.append(0, GRADE_OD[grades])[stained[compartment]]
    return Scene(_photograph(depths, specimen), centres, grades)


def _photograph(depths: NDArray[np.float32], specimen: Specimen) -> NDArray[np.uint8]:
    density = ndimage.gaussian_filter(depths.transpose(1, 2, 0), (0.4, 0.4, 0))
    light = specimen.glass * 10 ** -(density @ specimen.unit_vectors)
    noise = np.random.default_rng(specimen.seed).normal(0, specimen.noise, light.shape)
    return np.rint(light + noise).clip(0, 255).astype(np.uint8)
