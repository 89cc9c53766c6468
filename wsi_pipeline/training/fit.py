"""From annotated fields to weights: training, then quantising and calibrating."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from wsi_pipeline.nuclei.network.design import u_net
from wsi_pipeline.nuclei.network.weights import EVIDENCE_TERMS, Weights
from wsi_pipeline.training.batches import draw_batch
from wsi_pipeline.training.calibrate import calibrate
from wsi_pipeline.training.descent import descend
from wsi_pipeline.training.fields import Field
from wsi_pipeline.training.model import Model
from wsi_pipeline.training.quantise import dequantise, quantise

RATE, ADAPTING_RATE = 4e-3, 3e-4

_PEAK_BATCHES = 32
_CALIBRATION_FIELDS = 200


def fit_weights(
    fields: Sequence[Field],
    shares: Sequence[float],
    *,
    steps: int,
    start: Weights | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Weights:
    """Train from nothing, or on from ``start``. ``shares`` say how often each field is drawn.

    ``progress`` is told how many steps are done, and how many there are.
    """
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = (
            Model(u_net(), batch_norm=True)
            if start is None
            else dequantise(start.design, start.layers)
        )
    rate = RATE if start is None else ADAPTING_RATE
    for done, _ in descend(model, fields, shares, steps=steps, rate=rate):
        if progress is not None:
            progress(done, steps)
    return finish_weights(model, fields, shares, start)


def finish_weights(
    model: Model, fields: Sequence[Field], shares: Sequence[float], start: Weights | None = None
) -> Weights:
    """A trained model in integers, with its probability."""
    rng = np.random.default_rng(0)
    layers = quantise(model, (draw_batch(fields, shares, rng) for _ in range(_PEAK_BATCHES)))
    evidence = np.zeros(EVIDENCE_TERMS, np.float32) if start is None else start.evidence
    count = min(len(fields), _CALIBRATION_FIELDS)
    chosen = rng.choice(len(fields), count, replace=False, p=shares)
    return calibrate(Weights(model.design, layers, evidence), (fields[index] for index in chosen))
