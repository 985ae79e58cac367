"""`reset`, `disable`, `graph_break`, the marks, `explain` and `record`."""

import pytest
import torch

import tracer
from differential import Capture, assert_same, compare_scenario, probe

X = torch.arange(4.0)


def split(x):
    x = x.sin()
    tracer.graph_break()
    return x.cos()


def test_functions_with_the_same_code_and_settings_share_segments():
    capture = Capture()
    for _ in range(3):
        tracer.trace(split, backend=capture)(X)
    assert capture.compilations == 2
    tracer.trace(split, backend=capture, dynamic=False)(X)
    assert capture.compilations == 4


@pytest.mark.parametrize("target", [lambda x: x.sin(), torch.nn.Tanh()], ids=["function", "module"])
def test_reset_forgets_segments_and_sizes(target):
    capture = Capture()
    traced = tracer.trace(target, backend=capture)
    for size in (2, 3, 4):
        tracer.reset()
        traced(torch.ones(size))
    assert [len(module.graph.find_nodes(op="placeholder")) for module in capture.graphs] == [1, 1, 1]


def test_reset_in_the_middle_of_a_call():
    def program(x):
        x = x + 1
        tracer.disable(tracer.reset)()
        return x * 2

    capture = Capture()
    traced = tracer.trace(program, backend=capture)
    assert_same([traced(X), traced(X)], [(X + 1) * 2, (X + 1) * 2])
    assert capture.runs == 4


def test_disable_keeps_a_function_and_its_callees_out_of_graphs():
    def scenario(jit):
        outside = tracer.disable(lambda x: (lambda y: probe(y) + 1)(x))
        return jit(lambda x: probe(outside(x.sin())))(X), jit(outside)(X)

    capture = compare_scenario(scenario)
    assert capture.breaks == ["disabled", "disabled"] and capture.probes_outside_graphs == 2


def test_disable_takes_only_callables():
    with pytest.raises(TypeError, match="not a value of type int"):
        tracer.disable(3)


def test_fullgraph_refuses_a_break_before_any_effect():
    def program(x, log):
        log.append(x.add_(1))
        tracer.graph_break()

    x, log = torch.zeros(2), []
    with pytest.raises(tracer.GraphBreakError, match=rf"line {program.__code__.co_firstlineno + 2}, in") as caught:
        tracer.trace(program, backend="eager", fullgraph=True)(x, log)
    assert not log and not x.any() and len(caught.traceback) <= 3


@pytest.mark.parametrize(("mark", "compilations"), [(tracer.mark_dynamic, 1), (tracer.mark_static, 3)])
def test_marks(mark, compilations):
    capture = Capture()
    traced = tracer.trace(lambda x: x + 1, backend=capture)
    for size in (2, 3, 4):
        mark(x := torch.ones(size), -1)
        assert_same(traced(x), x + 1)
    assert capture.compilations == compilations


def test_marks_name_what_is_wrong():
    with pytest.raises(IndexError, match=r"shape \(4,\) has no dimension 1"):
        tracer.mark_dynamic(X, 1)
    with pytest.raises(TypeError, match="not those of a list"):
        tracer.mark_static([1.0])


@pytest.mark.parametrize("target", [split, tracer.trace(split, backend="eager")], ids=["plain", "traced"])
def test_explain_says_the_same_each_time(target):
    for _ in range(2):
        report = tracer.explain(target, x=X)
        assert len(report.graphs) == 2
        assert [(each.line, each.count) for each in report.breaks] == [(split.__code__.co_firstlineno + 2, 1)]


def test_record_sees_only_its_block():
    traced = tracer.trace(split, backend="eager")
    traced(X)
    with tracer.record() as report:
        traced(X)
        traced(X.double())
    traced(X)
    assert [each.count for each in report.breaks] == [2]
    assert report.recompiles and all("float64" in each.cause for each in report.recompiles)
