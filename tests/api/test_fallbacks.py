"""Past a limit or a failure the result is right, and one warning says why it is slow."""

import sys
import warnings

import pytest
import torch

import tracer
from differential import Capture, assert_same
from tracer import events
from tracer.compilation import tracing

X = torch.arange(4.0)


@pytest.fixture
def said():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def only(said):
    (warning,) = [each for each in said if each.category is tracer.TracerWarning]
    assert warning.filename == __file__
    return str(warning.message)


def stacked(xs):
    return torch.stack(xs).sum(0)


def with_effects(x, log):
    log.append("before")
    x.add_(1)
    tracer.graph_break()
    log.append("after")
    return x.mul_(3) + 1


def check_effects(traced):
    for _ in range(2):
        x, log = torch.zeros(2), []
        assert_same((traced(x, log), x, log), (torch.full((2,), 4.0), torch.full((2,), 3.0), ["before", "after"]))


@pytest.mark.parametrize("decorates_each_time", [False, True])
def test_recompile_limit(monkeypatch, said, decorates_each_time):
    monkeypatch.setenv("TRACER_MAX_RECOMPILES", "3")
    capture = Capture()
    traced = tracer.trace(stacked, backend=capture)
    with tracer.record() as report:
        for length in (1, 2, 3, 4, 5, 2):
            traced = tracer.trace(stacked, backend=capture) if decorates_each_time else traced
            assert_same(traced([X] * length), X * length)
    assert (capture.compilations, capture.runs) == (3, 4)
    assert [(each.reason, each.count) for each in report.fallbacks] == [("recompile-limit", 2)]
    assert "compiled 3 times" in only(said) and "xs" in only(said)
    tracer.reset()
    traced([X] * 5)
    assert capture.compilations == 4


def test_recompile_limit_under_fullgraph(monkeypatch):
    monkeypatch.setenv("TRACER_MAX_RECOMPILES", "1")
    traced = tracer.trace(stacked, backend="eager", fullgraph=True)
    traced([X])
    with pytest.raises(tracer.GraphBreakError, match="TRACER_MAX_RECOMPILES"):
        traced([X, X])


def test_each_module_has_a_limit_of_its_own(monkeypatch):
    monkeypatch.setenv("TRACER_MAX_RECOMPILES", "2")
    capture = Capture()
    for width in range(1, 6):
        tracer.trace(torch.nn.Linear(4, width), backend=capture)(X)
    assert capture.runs == 5


def long_loop(x, log):
    log.append("once")
    for _ in range(200):
        x = x + 1
    return x


def deep(x, log, depth=200):
    return deep(x, log, depth - 1) + 1 if depth else (log.append("once"), x)[1]


@pytest.mark.parametrize(
    ("variable", "program", "things"),
    [
        ("TRACER_MAX_INSTRUCTIONS", long_loop, "instructions"),
        ("TRACER_MAX_OPERATORS", long_loop, "operators"),
        ("TRACER_MAX_DEPTH", deep, "nested calls"),
    ],
)
def test_trace_limit(monkeypatch, said, variable, program, things):
    monkeypatch.setenv(variable, "50")
    traced, log = tracer.trace(program, backend="eager"), []
    with tracer.record() as report:
        assert_same([traced(X, log), traced(X, log)], [X + 200, X + 200])
    assert log == ["once"] * 2
    assert [each.reason for each in report.fallbacks] == ["trace-limit"]
    assert f"more than 50 {things}" in only(said)


@pytest.mark.parametrize("text", ["many", "0", "-1"])
def test_a_bad_limit_is_named(monkeypatch, text):
    monkeypatch.setenv("TRACER_MAX_DEPTH", text)
    with pytest.raises(ValueError, match=f"TRACER_MAX_DEPTH must be a positive whole number, not '{text}'"):
        tracer.trace(stacked, backend="eager")([X])


def gives_up(module, inputs):
    raise NotImplementedError("no kernel today")


@pytest.mark.parametrize(("backend", "cause"), [(gives_up, "no kernel today"), (lambda *_: 3, "can't be called")])
def test_failing_backend(said, backend, cause):
    check_effects(tracer.trace(with_effects, backend=backend))
    assert cause in only(said)


def test_failing_backend_under_fullgraph():
    x = torch.zeros(2)
    with pytest.raises(tracer.BackendError, match="no kernel today") as caught:
        tracer.trace(lambda x: x.add_(1), backend=gives_up, fullgraph=True)(x)
    assert isinstance(caught.value.__cause__, NotImplementedError) and not x.any()


@pytest.fixture
def bug_in_segment(monkeypatch):
    def plant(number):
        trace_segment, traces = tracing.trace_segment, []

        def faulty(*arguments):
            traces.append(trace_segment(*arguments))
            if len(traces) == number:
                raise KeyError("planted")
            return traces[-1]

        monkeypatch.setattr(tracing, "trace_segment", faulty)

    return plant


@pytest.mark.parametrize("number", [1, 2])
def test_a_bug_of_ours_leaves_nothing_half_done(said, bug_in_segment, number):
    bug_in_segment(number)
    check_effects(tracer.trace(with_effects, backend="eager"))
    assert "the tracer has a bug: KeyError('planted')" in only(said)


def test_a_compiler_that_cant_be_imported(monkeypatch, said):
    monkeypatch.setitem(sys.modules, "tracer.compilation.tracing", None)
    check_effects(tracer.trace(with_effects, backend="eager"))
    assert "ModuleNotFoundError" in only(said)


def test_a_bug_of_ours_under_fullgraph(bug_in_segment):
    bug_in_segment(1)
    with pytest.raises(tracer.TracerError, match="planted") as caught:
        tracer.trace(stacked, backend="eager", fullgraph=True)([X])
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_bug_of_ours_fails_a_test(bug_in_segment):
    bug_in_segment(1)
    with pytest.raises(tracer.TracerWarning, match="planted"):
        tracer.trace(stacked, backend="eager")([X])


def test_a_listener_that_fails_on_a_new_segment_fails_no_call(said):
    with events.listening(lambda event: isinstance(event, events.Compiled) and {}["planted"]):
        check_effects(tracer.trace(with_effects, backend="eager"))
    assert "KeyError('planted')" in only(said)
