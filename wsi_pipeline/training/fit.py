"""From annotated fields to weights: training, then quantising and calibrating."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wsi_pipeline.classification.cell_types import family_of
from wsi_pipeline.nuclei.network.design import Design
from wsi_pipeline.nuclei.network.layers import TYPE_PX
from wsi_pipeline.nuclei.network.weights import EVIDENCE_TERMS, Convolution, Weights
from wsi_pipeline.training.batches import Batch, Batches
from wsi_pipeline.training.calibrate import calibrate
from wsi_pipeline.training.descent import best_device, descend, student_optimisers
from wsi_pipeline.training.losses import imitation_loss, outline_loss, type_loss
from wsi_pipeline.training.model import Model
from wsi_pipeline.training.quantise import dequantise, quantise

ADAPTING_RATE, NEW_TYPES_RATE = 3e-4, 2e-2

_PEAK_BATCHES = 32
_CALIBRATION_FIELDS = 200


def adapt_weights(
    start: Weights,
    batches: Batches,
    types: Sequence[str],
    progress: Callable[[int, int], None] | None = None,
) -> Weights:
    """Train a network further, so that it outlines and types nuclei as the fields do.

    While it keeps its own ``types``, nuclei without an annotated type are held to what it said of
    them before, or it would forget them. ``progress`` is told the steps done, and their number.
    """
    keeps_types = tuple(types) == start.design.types
    start = start if keeps_types else _with_types(start, types)
    model, before = (dequantise(start).to(best_device()) for _ in range(2))

    def loss(batch: Batch) -> Tensor:
        said = model(batch.inputs, batch.has_dab)
        total = outline_loss(said, batch.maps, batch.weights) + 1.8 * type_loss(said, batch.types)
        if not keeps_types:
            return total
        with torch.no_grad():
            taught = before(batch.inputs, batch.has_dab)
        untyped = ~batch.types.any(-1).repeat_interleave(TYPE_PX, 1).repeat_interleave(TYPE_PX, 2)
        return total + 1.8 * imitation_loss(said, taught, batch.weights * untyped)

    optimisers = student_optimisers(model, ADAPTING_RATE, 0 if keeps_types else NEW_TYPES_RATE)
    for done, _ in enumerate(descend(model, optimisers, batches, loss), 1):
        if progress is not None:
            progress(done, len(batches))
    return finish_weights(model, batches, start)


def finish_weights(model: Model, batches: Batches, start: Weights | None = None) -> Weights:
    """A trained model in integers, with its probability fitted to the batches' fields."""
    layers = quantise(model.cpu(), replace(batches, count=min(len(batches), _PEAK_BATCHES)))
    evidence = np.zeros(EVIDENCE_TERMS, np.float32) if start is None else start.evidence
    count, rng = min(len(batches.fields), _CALIBRATION_FIELDS), np.random.default_rng(0)
    chosen = rng.choice(len(batches.fields), count, replace=False, p=batches.shares)
    return calibrate(Weights(model.design, layers, evidence), (batches.fields[at] for at in chosen))


def _with_types(start: Weights, types: Sequence[str]) -> Weights:
    """The network with other types. Each starts as the old type of its family, or else as none."""
    head, old = start.layers["types"], [family_of(name) or name for name in start.design.types]
    is_akin = np.array([[(family_of(name) or name) == one for one in old] for name in types])
    rows, kept = is_akin.argmax(axis=1), is_akin.max(axis=1)
    weights, biases = head.weights[rows] * kept[:, None, None, None], head.biases[rows] * kept
    new_head = Convolution(weights, head.weight_steps[rows], biases, head.step)
    layers = [
        one.model_copy(update={"channels": len(types)}) if one.name == "types" else one
        for one in start.design.layers
    ]
    design = Design.of(layers, mpp=start.design.mpp, types=types)
    return Weights(design, {**start.layers, "types": new_head}, start.evidence)
