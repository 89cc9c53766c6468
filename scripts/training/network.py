"""Train the shipped weights from nothing, on the public sets that allow it.

    python scripts/training/network.py [--steps N] [-o FILE]

It needs the `train` extra, and takes about two hours on one core. docs/methods/model-card.md
describes the result.
"""

import argparse
from pathlib import Path

import numpy as np
from public_sets import DATA, training_fields

from wsi_pipeline.nuclei.network.weights import encode_weights
from wsi_pipeline.training.fit import fit_weights

SHIPPED = Path(__file__).parents[2] / "wsi_pipeline" / "nuclei" / "network" / "weights.npz"


def note(done: int, steps: int) -> None:
    if done % 500 == 0:
        print(f"{done:,} of {steps:,} steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    fields, shares = zip(*training_fields(DATA), strict=True)
    weights = fit_weights(
        fields, np.divide(shares, sum(shares)), steps=arguments.steps, progress=note
    )
    arguments.output.write_bytes(encode_weights(weights))


if __name__ == "__main__":
    main()
