"""A trace is a value, and compiling is a function of it."""

import gc
import weakref

import pytest
import torch

from tracer.compilation.compiler import compile_trace
from tracer.ir.continuation import Ending
from tracer.ir.side_effects import Constant, Effect, GraphResult, Reconstruct, StoreAttribute, needs_graph
from tracer.settings import Settings
from tracer.support.checker import load_checker
from traces import trace_of


def step(x, log):
    log.append("out[0]")
    y = x.sin() * len(x)
    x.grad = y
    return y


def run(segment, *values):
    """None if the segment's guards refuse the call."""
    given = load_checker(segment.program)(list(values))
    return given and segment.epilogue(given, segment.graph(*given[segment.first_input :]), None)


def test_tracing_gives_typed_side_effects_and_makes_none():
    x, log = torch.ones(3), []
    trace, inputs = trace_of(step, x, log)
    assert (log, x.grad, trace.ending, trace.graph.operators) == ([], None, Ending.RETURN, 2)
    assert len(inputs) == 1 and inputs[0] is x
    append, result, store = trace.epilogue.statements
    assert type(append) is Effect and append.call.function == Constant(list.append)
    assert type(result) is Reconstruct and result.value == GraphResult(0)
    assert type(store) is StoreAttribute and (store.name, store.value) == ("grad", result.target)
    assert [needs_graph(each) for each in (append, result)] == [False, True]


def test_a_trace_keeps_no_value_of_its_call_alive():
    x = torch.ones(3)
    reference, (trace, _) = weakref.ref(x), trace_of(step, x, [])
    del x, _
    gc.collect()
    assert reference() is None and trace.graph.operators == 2


@pytest.mark.parametrize("dynamic", [None, True])
def test_one_trace_compiles_later_on_other_inputs_and_with_several_backends(dynamic):
    trace, inputs = trace_of(step, torch.ones(3), [], dynamic=dynamic)
    examples = [torch.zeros(3) if isinstance(each, torch.Tensor) else each for each in inputs]
    for backend in ("aot_eager", "eager"):
        segment = compile_trace(trace, examples, Settings(backend), "step", (), warn=None)
        x, log = torch.arange(3.0), []
        result = run(segment, x, log, step)
        assert torch.equal(result, x.sin() * 3) and x.grad is result and log == ["out[0]"]
        assert (run(segment, torch.ones(5), [], step) is not None) == bool(dynamic)
