"""What a trace says of aliasing is what eager mode does."""

import pytest
import torch

from tracer.ir.aliasing import overlap_guard, sharing_of
from tracer.ir.guards.explain import first_failure
from traces import trace_of


def views_of_inputs(x, y):
    return x[0], y.t(), x.detach(), x + y


def views_of_a_result(x, y):
    total = x + y
    return total[1:], total, total.detach(), total.clone(), y.t().reshape(-1)


def after_a_write(x, y):
    y[0].add_(1)
    return y.view(-1), *(x * 2).split(1)


@pytest.mark.parametrize("program, written", [(views_of_inputs, 0), (views_of_a_result, 0), (after_a_write, 1)])
def test_results_share_memory_as_the_trace_says(program, written):
    trace, inputs = trace_of(program, torch.ones(2, 3), torch.ones(2, 3))
    graph = trace.graph
    first = {}
    claimed = [
        first.setdefault(each.storage, len(inputs) + each.position)
        if each.input is None
        else graph.inputs.index(each.input)
        for each in graph.aliasing.results
    ]
    assert claimed == sharing_of(inputs, graph.module(*inputs))
    assert len(graph.aliasing.written) == written


def test_the_guard_on_overlap_holds_for_just_the_answer_that_it_was_made_for():
    whole = torch.ones(4, 3)
    calls = {False: [whole[:2], whole[2:], after_a_write], True: [whole[:2], whole[1:3], after_a_write]}
    for overlaps, values in calls.items():
        trace, inputs = trace_of(after_a_write, *values[:2])
        guard, answer = overlap_guard(trace.graph.inputs, inputs, trace.graph.aliasing.written)
        assert answer is overlaps
        assert first_failure([guard], values) is None and first_failure([guard], calls[not overlaps]) is not None
