"""Generated tensor programs give eager mode's values, aliasing and gradients through AOTAutograd."""

import functools

import hypothesis
import pytest
import torch
from hypothesis import strategies as st
from tensor_programs import write_tensor_program

import tracer
from differential import compare_scenario
from tracer.ir.aliasing import storage_id

CALLS = [(4, 0.5, 1), (5, -2.0, 0)]


def observe(source, trains, jit):
    names = {"torch": torch, "F": torch.nn.functional, "tracer": tracer}
    exec(source, names)
    program, seen = jit(names["program"]), []
    for size, number, index in CALLS:
        a, b, w = (torch.randn(size, size, dtype=torch.float64) for _ in range(3))
        results = program(a, b.t(), w.requires_grad_(trains), number, index, torch.randperm(size))
        tensors = [a, b, *results]
        if trains:
            (w.sum() + sum(result.square().sum() for result in results)).backward()
        relations = [(one is other, storage_id(one) == storage_id(other)) for one in tensors for other in tensors]
        seen += [w, [(tensor.detach(), tensor.requires_grad) for tensor in tensors], relations]
    return seen


@pytest.mark.filterwarnings("ignore::tracer.TracerWarning")  # A compiler may refuse a graph, which then runs as it is.
def test_tensor_programs(request):
    @hypothesis.seed(request.config.getoption("--programs-seed"))
    @hypothesis.settings(
        max_examples=request.config.getoption("--programs") // 10,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.lists(st.integers(0, 2**32), min_size=3, max_size=8).map(write_tensor_program), st.booleans())
    def run(source, trains):
        scenario = functools.partial(observe, source, trains)
        try:
            scenario(lambda function: function)
        except RuntimeError:
            hypothesis.reject()
        tracer.reset()
        capture = compare_scenario(scenario, 1e-7, backend="aot_eager")
        assert set(capture.breaks) <= {"tensor-branch", "tensor-state", "explicit", "eager-kernel"}, capture

    run()
