"""The recipe of the network: teach, label, distil and tune. It uses a GPU where there is one.

It needs `pip install ".[train]" safetensors`. docs/methods/model-card.md describes the data.
These steps make weights like the shipped ones:

    recipe="python scripts/training/network.py"
    $recipe teach --backbone model.safetensors --steps 3200 --side 160 -o first
    $recipe label first -o labels
    $recipe teach --start first --labels labels -o teacher
    $recipe label teacher -o labels
    $recipe distil teacher --labels labels -o weights.npz
    $recipe distil teacher --labels labels --widths 48 96 160 256 -o large.npz
    $recipe tune large.npz --start weights.npz --blend weights.npz --labels labels -o tuned.npz
    $recipe tune weights.npz --start tuned.npz --blend weights.npz --blend-share 0.35 \\
        --labels labels --steps 1200 --rate 1.2e-4 --clutter 1.25 --figures 0.15 -o shipped.npz
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from labelling import label_sets
from public_sets import DATA, OUTLINED, training_fields
from safetensors.torch import load_file, save_file
from teacher import Teacher, read_backbone
from torch import Tensor, nn

from wsi_pipeline.nuclei.network.design import DEFAULT_WIDTHS, u_net
from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.nuclei.network.weights import Weights, decode_weights, encode_weights
from wsi_pipeline.training.batches import Batch, Batches
from wsi_pipeline.training.calibrate import calibrate
from wsi_pipeline.training.descent import best_device, descend, student_optimisers
from wsi_pipeline.training.fit import finish_weights
from wsi_pipeline.training.losses import imitation_loss, outline_loss, soft_truth, type_loss
from wsi_pipeline.training.model import Model
from wsi_pipeline.training.quantise import dequantise

BACKBONE_RATE, DECODER_RATE = 2.5e-4, 1e-3
DISTILLING_RATE, TUNING_RATE = 5e-3, 3e-4
UNSTYLED_SHARE = 0.35
"""The share of crops whose style the teacher is not told, so that it learns a common one too."""


def teach(arguments: argparse.Namespace) -> None:
    """Train the teacher, from ConvNeXt's weights or from an earlier teacher."""
    model = Teacher()
    if arguments.backbone:
        model.backbone.load_state_dict(read_backbone(arguments.backbone))
    else:
        model.load_state_dict(load_file(arguments.start))
    model.to(best_device())
    groups = [
        {
            "params": [one for one in part.parameters() if (one.ndim > 1) == decays],
            "lr": rate,
            "weight_decay": 0.05 * decays,
        }
        for part, rate in ((model.backbone, BACKBONE_RATE), (model.decoder, DECODER_RATE))
        for decays in (True, False)
    ]

    def loss(batch: Batch) -> Tensor:
        is_told = torch.rand_like(batch.style, dtype=torch.float32) > UNSTYLED_SHARE
        said = model(batch.inputs, batch.has_dab, batch.style * is_told)
        return outline_loss(said, batch.maps, batch.weights) + 1.8 * type_loss(said, batch.types)

    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    _report(descend(model, [optimiser], _batches(arguments, "teacher"), loss))
    state = {name: values.cpu().contiguous() for name, values in model.state_dict().items()}
    save_file(state, arguments.output)


def label(arguments: argparse.Namespace) -> None:
    """Outline the images that nobody has outlined. The outlines are model-labelled."""
    label_sets(_teacher(arguments.teacher), arguments.data, arguments.output)


def distil(arguments: argparse.Namespace) -> None:
    """Train a new network on what the teacher says of augmented crops."""
    student = Model(u_net(arguments.widths), batch_norm=True)
    _imitate(arguments, student, _batches(arguments, "student"), DISTILLING_RATE, None)


def tune(arguments: argparse.Namespace) -> None:
    """Train a network further to pass over clutter, and to keep mitoses and giants whole."""
    start = decode_weights(arguments.start.read_bytes())
    batches = _batches(arguments, "student", clutter=arguments.clutter, figures=arguments.figures)
    _imitate(arguments, dequantise(start), batches, arguments.rate, start)


def _imitate(
    arguments: argparse.Namespace,
    student: Model,
    batches: Batches,
    rate: float,
    start: Weights | None,
) -> None:
    """A teacher that is a model file never learnt the clutter well, and so sees crops without."""
    teacher = _teacher(arguments.teacher)
    student.to(best_device())

    def loss(batch: Batch) -> Tensor:
        shown = batch.uncluttered if isinstance(teacher, Model) else batch.inputs
        with torch.no_grad():
            taught = teacher(shown, batch.has_dab)
        said, (maps, weights) = student(batch.inputs, batch.has_dab), soft_truth(taught, batch)
        types = 1.3 * imitation_loss(said, taught, weights * ~batch.is_drawn)
        types += 0.5 * type_loss(said, batch.types)
        return outline_loss(said, maps, weights) + types

    _report(descend(student, student_optimisers(student, rate), batches, loss))
    if start and arguments.blend:  # Much of what was learnt survives, and less is forgotten.
        other = dequantise(decode_weights(arguments.blend.read_bytes()))
        for own, theirs in zip(student.cpu().parameters(), other.parameters(), strict=True):
            own.data.lerp_(theirs.data, arguments.blend_share)
    # Model-labelled outlines come from the teacher, and would flatter the probability.
    styles = {source.style for source in OUTLINED.values()}
    outlined = (field for field in batches.fields if field.style in styles)
    weights = calibrate(finish_weights(student, batches, start), outlined)
    arguments.output.write_bytes(encode_weights(weights))


def _teacher(file: Path) -> nn.Module:
    if file.suffix == ".npz":
        return dequantise(decode_weights(file.read_bytes())).to(best_device()).eval()
    teacher = Teacher()
    teacher.load_state_dict(load_file(file))
    return teacher.to(best_device()).eval()


def _batches(arguments: argparse.Namespace, learner: str, **drawn: float) -> Batches:
    fields, shares = training_fields(arguments.data, arguments.labels, learner)
    sizes = arguments.steps, arguments.crops, arguments.side
    return Batches(fields, shares, *sizes, may_be_giant=np.equal(CELL_TYPES, "epithelial"), **drawn)


def _report(losses: Iterator[Tensor]) -> None:
    for done, loss in enumerate(losses, 1):
        if done % 500 == 1:
            print(f"step {done:,}: loss {float(loss):.3f}", flush=True)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands, adders = parser.add_subparsers(required=True), {}
    sizes = {teach: (6800, 32, 192), distil: (35_000, 64, 192), tune: (3000, 8, 144)}
    for step in (teach, label, distil, tune):
        adders[step] = command = commands.add_parser(step.__name__, help=step.__doc__)
        command.set_defaults(step=step)
        add = command.add_argument
        if step is not teach:
            add("teacher", type=Path, help="a file from `teach`, or a model file such as large.npz")
        add("-o", "--output", type=Path, required=True)
        add("--data", type=Path, default=DATA, help="holds nuclei/ and model_labelled/")
        if step in sizes:
            add("--labels", type=Path, help="from `label`; without it, only outlined sets are used")
            for name, size in zip(("--steps", "--crops", "--side"), sizes[step], strict=True):
                add(name, type=int, default=size, help="default: %(default)s")
    origin = adders[teach].add_mutually_exclusive_group(required=True).add_argument
    origin("--backbone", type=Path, help="model.safetensors of timm/convnext_tiny.fb_in22k")
    origin("--start", type=Path, help="an earlier teacher")
    adders[distil].add_argument("--widths", type=int, nargs=4, default=DEFAULT_WIDTHS)
    add = adders[tune].add_argument
    add("--start", type=Path, required=True, help="the model file to tune")
    add("--rate", type=float, default=TUNING_RATE)
    add("--clutter", type=float, default=2.0, help="multiplies how often clutter is drawn")
    add("--figures", type=float, default=0.35, help="the share of crops with drawn mitoses")
    add("--blend", type=Path, help="a model file of the same design to average the result with")
    add("--blend-share", type=float, default=0.45, help="that file's share of the average")
    arguments = parser.parse_args(words)
    torch.manual_seed(0)
    arguments.step(arguments)


if __name__ == "__main__":
    main()
