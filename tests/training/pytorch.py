"""PyTorch, for the test files that import this first. Without it they are skipped, except in CI."""

import os

import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason='needs PyTorch: .venv/bin/pip install ".[train]"')
import torch

torch.set_num_threads(1)
