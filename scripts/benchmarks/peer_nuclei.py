"""The peers' side of benchmark_detection.py. It runs in the environment of scripts/setup-peers.

Arguments: a peer, an .npz file of images and their pixel sizes, and the .npz file to write their
labels to. Both peers work at about 0.25 µm a pixel, with one setting for all sets,
chosen for panoptic quality on a part of them.
"""

import sys
import warnings

import cv2
import histomicstk as htk
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

STAINS = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)]).T


def histomicstk(rgb):
    """The steps and the reference colours of its NucleiDetection command, with sizes for 40x."""
    normalised = htk.preprocessing.color_normalization.reinhard(
        rgb, [8.63234435, -0.11501964, 0.03868433], [0.57506023, 0.10403329, 0.01364062]
    )
    stains = htk.preprocessing.color_deconvolution.color_deconvolution(
        normalised, STAINS * (1, 1, 0)
    ).Stains
    nuclear = stains[..., 0].astype(float)
    return htk.segmentation.nuclear.detect_nuclei_kofahi(
        nuclear,
        nuclear < 85,
        min_radius=11,
        max_radius=25,
        min_nucleus_area=100,
        local_max_search_radius=7,
    )


def opencv(rgb):
    """A fixed haematoxylin vector, blur, Otsu's threshold and the distance watershed."""
    density = -np.log10((rgb + np.float32(1)) / 256)
    depth = cv2.GaussianBlur(density @ np.linalg.pinv(STAINS)[0].astype(np.float32), (0, 0), 1.5)
    levels = np.clip(depth * 128, 0, 255).astype(np.uint8)
    mask = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[1]
    mask = cv2.morphologyEx(ndimage.binary_fill_holes(mask).view("u1"), cv2.MORPH_OPEN, disc(7))
    distance = cv2.GaussianBlur(cv2.distanceTransform(mask, cv2.DIST_L2, 5), (0, 0), 1.5)
    peaks = (distance == cv2.dilate(distance, disc(21))) & (distance > 2)
    labels = watershed(-distance, ndimage.label(peaks)[0], mask=mask)
    return labels * (np.bincount(labels.ravel()) >= 90)[labels]


def disc(size):
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))


def main(peer, source, target):
    detect, found = {"histomicstk": histomicstk, "opencv": opencv}[peer], []
    with np.load(source) as file:
        for index, mpp in enumerate(file["mpps"]):
            zoom = round(mpp / 0.25)
            rgb = cv2.resize(file[f"arr_{index}"], None, fx=zoom, fy=zoom)
            found.append(detect(rgb)[::zoom, ::zoom].astype(np.int32))
    np.savez(target, *found)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    main(*sys.argv[1:])
