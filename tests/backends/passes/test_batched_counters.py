"""Arithmetic on step counters is done for all of them at once."""

import pytest
import torch
from jobs import assert_runs_like, call, compiled, make_job, targets
from torch._functorch._aot_autograd.autograd_cache import check_node_safe

from tracer.backends.aot.lowering import lower
from tracer.backends.calling import adapt
from tracer.backends.passes.floats import floats_to_tensors


def inputs(*steps):
    return 0.1, torch.ones(4, dtype=torch.float64), *map(torch.tensor, steps)


def rewritten(program, *steps):
    lowered = lower(make_job(program, *inputs(*steps)), [floats_to_tensors])
    lowered.module.graph.lint()
    return adapt(lowered.module, lowered.convention), targets(lowered.module.graph)


def corrected(rate, x, *steps):
    for step in steps:
        step.add_(1)
        x.add_(x.sin(), alpha=rate / (1 - 0.9 ** step.item()))
    return ()


def test_more_counters_take_no_more_arithmetic():
    (_, few), (run, many) = rewritten(corrected, 1.0, 2.0), rewritten(corrected, 1.0, 2.0, 3.0, 4.0)
    assert few.count("pow") == many.count("pow") == many.count("_assert_scalar.default") == 1
    assert "item" not in many
    assert_runs_like(corrected, run, *inputs(0.0, 7.0, 2.0**24, 3.0), rtol=1e-14, atol=0)


def test_inductor_works_out_no_power_inside_the_loops_over_parameters():
    graph = compiled(corrected, *inputs(1.0, 2.0))
    assert_runs_like(corrected, graph.run, *inputs(3.0, 5.0), rtol=1e-14, atol=0)
    (update,) = (loop for loop in graph.code().split("for(") if "sin" in loop.partition("'''")[0])
    assert "pow(" not in update


def test_aot_autograd_can_cache_the_graph():
    """Otherwise a graph for a GPU has no stored form."""
    for node in lower(make_job(corrected, *inputs(1.0, 2.0)), [floats_to_tensors]).module.graph.nodes:
        check_node_safe(node)


def test_arithmetic_that_fails_for_one_counter_fails():
    run, _ = rewritten(corrected, 1.0, 2.0)
    with pytest.raises(RuntimeError, match="no finite, real result"):
        run(*inputs(4.0, -1.0))


def read_twice(rate, x, *steps):
    return [x * (step.item() * 3) + step.add_(call(torch.tensor, 1.0), alpha=1.0).item() for step in steps]


def changed_otherwise(rate, x, *steps):
    return [x * step.add_(1).item() + step.mul_(2).item() + step.item() for step in steps]


def changed_through_a_view(rate, x, *steps):
    for step in steps:
        step.view(1).add_(1)
    return [x * step.item() for step in steps]


def unlike_formulas(rate, x, a, b, c):
    return x * (1 / a.item()), x * (1 / b.item()), x * (c.item() - 1), x * (a.item() - b.item())


def returned(rate, x, *steps):
    return [number for step in steps for number in (step.add_(1).item(), step.item() * rate)]


@pytest.mark.parametrize("program", [read_twice, changed_otherwise, changed_through_a_view, unlike_formulas, returned])
def test_each_read_has_its_own_value(program):
    run, _ = rewritten(program, 1.0, 2.0, 3.0)
    assert_runs_like(program, run, *inputs(5.0, 3.0, 0.0), rtol=1e-14, atol=0)
