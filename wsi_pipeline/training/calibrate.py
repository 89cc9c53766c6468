"""Fitting the probability that an outlined object is one nucleus."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from wsi_pipeline.core.grid import Box
from wsi_pipeline.evaluation.scoring import label_centres, labels_at, match_labels
from wsi_pipeline.nuclei.network.detector import NetworkModel
from wsi_pipeline.nuclei.network.layers import STRIDE_PX
from wsi_pipeline.nuclei.network.painting import paint_nuclei
from wsi_pipeline.nuclei.network.probability import evidence
from wsi_pipeline.nuclei.network.scale import Scale
from wsi_pipeline.nuclei.network.settings import NetworkSettings
from wsi_pipeline.nuclei.network.weights import Weights, encode_weights
from wsi_pipeline.training.fields import OVERSAMPLING, Field

_PRIOR_OBJECTS = 3.0
"""How firmly each weight is held to its earlier value, which matters only with few nuclei."""


def calibrate(weights: Weights, fields: Iterable[Field]) -> Weights:
    """The weights with their ``evidence`` fitted to the fields, by logistic regression."""
    file = encode_weights(weights)
    terms, targets = map(np.hstack, zip(*(_judge(file, field) for field in fields), strict=True))
    values, ridge = weights.evidence.astype(float), _PRIOR_OBJECTS * np.eye(len(terms))
    for _ in range(20):
        chances = expit(values @ terms)
        slope = terms @ (targets - chances) - ridge @ (values - weights.evidence)
        step = np.linalg.solve((terms * chances * (1 - chances)) @ terms.T + ridge, slope)
        values += step / max(1, np.abs(step).max())
    return weights._replace(evidence=values.round(3).astype(np.float32))


def _judge(file: bytes, field: Field) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each object's terms and target: half for holding one true centre, half for its outline."""
    rgb = np.asarray(field.picture.reduce(OVERSAMPLING))[..., :3].copy()
    model = NetworkModel(file, NetworkSettings(), field.stains, Scale())
    needed = np.ones(Box.of_shape(rgb.shape).coarser(STRIDE_PX).shape, bool)
    (maps,) = model.maps(rgb, needed, [Box.of_shape(needed.shape).finer(STRIDE_PX)])
    painted, truth = paint_nuclei(maps), np.asarray(field.labels)
    found = painted.labels.repeat(OVERSAMPLING, 0).repeat(OVERSAMPLING, 1)[
        Box.of_shape(truth.shape).slices
    ]
    centres = np.bincount(labels_at(found, label_centres(truth)), minlength=len(painted.areas))
    targets = (centres == 1) / 2
    targets[match_labels(found, truth).found] += 0.5
    return evidence(painted)[:, painted.areas > 0], targets[painted.areas > 0]
