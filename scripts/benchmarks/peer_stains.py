"""HistomicsTK's side of benchmark_stains.py. It runs in the environment of scripts/setup-peers.

Arguments: a task and an .npz file of images, with the colour of each one's glass. Prints JSON.
"""

import json
import sys
import time

import numpy as np
from histomicstk.preprocessing.color_deconvolution import rgb_separate_stains_macenko_pca
from histomicstk.preprocessing.color_normalization import deconvolution_based_normalization


def macenko(rgb, glass):
    """Unit vectors as rows, haematoxylin first: it absorbs more red than eosin does."""
    vectors = rgb_separate_stains_macenko_pca(rgb, glass).T[:2]
    vectors *= np.sign(vectors.sum(1, keepdims=True))
    return vectors[np.argsort(-vectors[:, 0])].tolist()


def median_seconds(function, images):
    function(images[0])
    seconds = []
    for image in images:
        start = time.process_time()
        function(image)
        seconds.append(time.process_time() - start)
    return float(np.median(seconds))


def main(task, path):
    with np.load(path) as file:
        glasses = file["glasses"]
        images = [file[f"arr_{index}"] for index in range(len(glasses))]
    if task == "fit":
        return list(map(macenko, images, glasses))
    if task == "time-fit":
        return median_seconds(lambda rgb: macenko(rgb, 255), images)
    # Both matrices are given, so that this times the per-pixel work alone, as for our function.
    source, target = (rgb_separate_stains_macenko_pca(rgb, 255) for rgb in images[:2])
    return median_seconds(
        lambda rgb: deconvolution_based_normalization(rgb, source, target), images
    )


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
