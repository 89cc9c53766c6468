"""Adapt the network to a user's own annotated fields."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wsi_pipeline.commands.evaluate import Evaluation, score_examples
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.new_file import check_free, new_file
from wsi_pipeline.evaluation.dataset import Example, find_examples, read_example
from wsi_pipeline.evaluation.types import read_types
from wsi_pipeline.nuclei.built_in import NETWORK, Network
from wsi_pipeline.nuclei.network.weights import decode_weights, encode_weights, shipped_file
from wsi_pipeline.pipeline.detectors import choose_detector
from wsi_pipeline.pipeline.settings import Overrides, Settings, load_settings

STEPS = 1500
MAX_STEPS = 1_000_000
MAX_AREA_MM2 = 30
"""The most area of all fields together. Training holds them in memory, at 150 MB a mm²."""
LEFT_OUT_SHARE = 0.2


class Training(NamedTuple):
    """What ``train`` made, and its scores on the fields that it left out."""

    file: Path
    trained_on: tuple[str, ...]
    before: Evaluation
    after: Evaluation
    types: tuple[str, ...]
    """The cell types that the new network tells apart."""


def train(
    dataset: PathLike,
    output: PathLike,
    *,
    mpp: float | None = None,
    stains: PathLike | None = None,
    config: PathLike | Settings | None = None,
    settings: Overrides | None = None,
    detector: PathLike | None = None,
    steps: int = STEPS,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Training:
    """Train the network further on a folder of fields, and write a file for ``--detector``.

    The folder is laid out as for ``evaluate``, with every nucleus of each field outlined. Types
    are learnt too if the fields have them. A fifth of the fields is left out, and scored before
    and after.

    Args:
        dataset: The folder of fields.
        output: The model file to write.
        mpp, stains, config, settings: As for ``evaluate``.
        detector: A model file to start from, in place of the shipped weights.
        steps: Batches of crops to train on.
        overwrite: Replace ``output`` if it exists.
        progress: Is told how many steps are done, and how many there are.
    """
    chosen, path = load_settings(config, settings, stains=stains), Path(output)
    if not 1 <= steps <= MAX_STEPS:
        raise UsageError(f"--steps is {steps}. Give 1 to {MAX_STEPS:,}.")
    start = choose_detector(detector or NETWORK, chosen)
    if not isinstance(start, Network):
        raise UsageError("Only the network can be trained. Leave out --detector, or name a file.")
    check_free(path, overwrite=overwrite)
    examples = find_examples(Path(dataset))
    if any(path.resolve() in (one.image.resolve(), one.annotations.resolve()) for one in examples):
        raise UsageError(f"{path} is one of the fields' own files. Choose another name.")
    learnt, left_out = _split(dataset, examples)
    import_extra("torch", extra="train")
    from wsi_pipeline.training.annotated_types import choose_types, types_by_label
    from wsi_pipeline.training.batches import Batches
    from wsi_pipeline.training.fields import Field
    from wsi_pipeline.training.fit import adapt_weights

    first = decode_weights(start.weights_file or shipped_file())
    marked = [read_types(one.name, one.annotations) for one in learnt]
    types = choose_types(marked, first.design.types)
    fields, area_mm2 = [], 0.0
    for example, own_types in zip(learnt, marked, strict=True):
        rgb, truth, own_mpp = read_example(example, chosen, mpp=mpp)
        if truth.labels is None:
            raise UsageError(
                f"{example.annotations} marks only centres, and training needs outlines. "
                "Give a label image, or polygons from QuPath."
            )
        if (area_mm2 := area_mm2 + truth.labels.size * own_mpp**2 / 1e6) > MAX_AREA_MM2:
            raise UsageError(f"{dataset} has over {MAX_AREA_MM2} mm² of fields. Give fewer.")
        fields.append(
            Field.of(
                rgb,
                truth.labels,
                mpp=own_mpp,
                stain=chosen.stain,
                types=types_by_label(own_types, truth.labels, types),
                network_mpp=first.design.mpp,
            )
        )
    if not any(field.labels.getbbox() for field in fields):
        raise UsageError(
            f"{dataset}: the fields to train on have no nuclei. Check their annotations."
        )

    before = score_examples(left_out, chosen, mpp, start)
    shares = np.array([field.weight for field in fields])
    batches = Batches(fields, shares / shares.sum(), steps)
    content = encode_weights(adapt_weights(first, batches, list(types), progress))
    with new_file(path, overwrite=overwrite) as file:
        file.write_bytes(content)
    after = score_examples(left_out, chosen, mpp, Network(chosen.network, content))
    return Training(path, tuple(one.name for one in learnt), before, after, tuple(types))


def _split(dataset: PathLike, examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """The fields to train on, and those to leave out, which are spread evenly over the names."""
    if len(examples) < 2:
        raise UsageError(
            f"{dataset} has one annotated field, and one must be left out for scoring. "
            "Give at least two; ten or more are better."
        )
    count = max(1, round(LEFT_OUT_SHARE * len(examples)))
    left_out = [examples[(2 * index + 1) * len(examples) // (2 * count)] for index in range(count)]
    return [one for one in examples if one not in left_out], left_out
