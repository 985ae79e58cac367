"""Models from `transformers`, as users call them. `python -m benchmarks.architectures` runs many more."""

import pytest
import torch

from benchmarks.architectures import CATALOGUE
from benchmarks.architectures.measuring import Measurement, measure_tracer, observe


@torch.enable_grad()  # A workload sets grad mode, and this puts it back.
def measure(name, sizes):
    workload = CATALOGUE[name].workload
    measurement = measure_tracer(workload, sizes, observe(workload, sizes, lambda target: target, Measurement()))
    assert not measurement.failure
    return measurement


@pytest.mark.parametrize("name", ["bert:train", "t5", "gemma3", "qwen3_moe", "swin", "clip", "whisper"])
def test_a_model_with_its_loss_is_one_graph(name):
    measurement = measure(name, (0,))
    assert measurement.is_whole, measurement.causes


def test_a_changing_length_settles_on_one_graph():
    measurement = measure("gpt2", (0, 1, 2, 3))
    assert measurement.is_whole and measurement.compiled == 2, measurement.recompiles


def test_generate_breaks_only_where_it_tests_a_tensor():
    measurement = measure("gpt2:sampling", (0,))
    assert all("depends on the values inside a tensor" in cause for cause in measurement.causes), measurement.causes
    assert measurement.runs >= 6 and measurement.compiled <= 8, measurement.recompiles
