"""Debuggers, coverage tools, profilers and `torch.compile` in the same process."""

import cProfile
import io
import pdb
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tracer
from differential import Capture, assert_same, compare_scenario
from tracer.cpython import tools

X = torch.arange(4.0)
line_watcher = tools.line_watcher


@pytest.fixture
def watchable(monkeypatch):
    """Undoes what conftest.py does when these tests are themselves being measured."""
    monkeypatch.setattr(tools, "line_watcher", line_watcher)
    before = sys.gettrace()
    sys.settrace(None)
    yield
    sys.settrace(before)


def split(x):
    y = x.sin()
    tracer.graph_break()
    return y + x


def test_a_trace_function_sees_every_line(watchable):
    capture, lines = Capture(), []

    def tool(frame, event, argument):
        if event == "line" and frame.f_code is split.__code__:
            lines.append(frame.f_lineno - split.__code__.co_firstlineno)
        return tool

    traced = tracer.trace(split, backend=capture)
    traced(X)
    with tracer.record() as report:
        sys.settrace(tool)
        result = traced(X)
        assert sys.gettrace() is tool
        sys.settrace(None)
    assert_same(result, split(X))
    assert lines == [1, 2, 3] and capture.runs == 2
    assert ["debugger" in each.what for each in report.fallbacks] == [True]
    traced(X)
    assert capture.runs == 4


@pytest.mark.skipif(sys.version_info < (3, 12), reason="sys.monitoring is new in 3.12")
def test_a_monitoring_debugger_gets_plain_python(watchable):
    capture = Capture()
    traced = tracer.trace(split, backend=capture)
    traced(X)
    sys.monitoring.use_tool_id(sys.monitoring.DEBUGGER_ID, "a debugger")
    try:
        assert_same(traced(X), split(X))
    finally:
        sys.monitoring.free_tool_id(sys.monitoring.DEBUGGER_ID)
    assert capture.runs == (2 if line_watcher() is None else 0)


def test_pdb_steps_through_a_traced_function(watchable):
    output, traced = io.StringIO(), tracer.trace(split, backend="eager")
    traced(X)
    commands = f"break {__file__}:{split.__code__.co_firstlineno + 3}\ncontinue\np y.shape\ncontinue\n"
    debugger = pdb.Pdb(stdin=io.StringIO(commands), stdout=output, nosigint=True, readrc=False)
    try:
        assert_same(debugger.runcall(traced, X), split(X))
    finally:
        debugger.clear_all_breaks()
    assert "torch.Size([4])" in output.getvalue()


def test_a_debugger_that_starts_inside_the_call_sees_the_rest(watchable):
    seen = []

    def tool(frame, event, argument):
        if event == "line" and frame.f_code.co_name == "program":
            seen.append(frame.f_lineno - program.__code__.co_firstlineno)
        return tool

    def program(x):
        y = x + 1
        sys.settrace(tool)
        return y * 2

    result = tracer.trace(program, backend="eager")(X)
    sys.settrace(None)
    assert_same(result, (X + 1) * 2)
    assert seen[-1] == 3


def test_profilers_get_the_compiled_code():
    capture = Capture()
    traced = tracer.trace(split, backend=capture)
    assert_same((profile := cProfile.Profile()).runcall(traced, X), split(X))
    assert "epilogue" in {getattr(entry.code, "co_name", "") for entry in profile.getstats()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], with_stack=True) as operators:
        assert_same(traced(X), split(X))
    assert "aten::sin" in {event.name for event in operators.events()} and capture.runs == 4


@pytest.fixture
def theirs():
    """A backend for `torch.compile`."""
    yield Capture()
    torch.compiler.reset()


def test_torch_compile_inlines_traced_code(theirs):
    ours = Capture()
    function, module = tracer.trace(lambda x: x.sin(), backend=ours), tracer.trace(torch.nn.Tanh(), backend=ours)
    assert_same(torch.compile(lambda x: module(function(x)) + 1, backend=theirs, fullgraph=True)(X), X.sin().tanh() + 1)
    assert (theirs.runs, ours.runs) == (1, 0)


def test_torch_compile_leaves_the_tracers_own_frames_alone(theirs):
    ours = Capture()
    traced = tracer.trace(split, backend=ours)
    # Dynamo skips this wrapper's frame, as it does any that it can't trace, but its hook stays on.
    traced.__code__ = traced.__code__.replace()
    torch._dynamo.eval_frame.skip_code(traced.__code__)
    outer = torch.compile(
        lambda x: torch.compiler.disable(lambda y: traced(y), recursive=False)(x.cos()), backend=theirs
    )
    assert_same(outer(X), split(X.cos()))
    assert (theirs.compilations, ours.runs) == (1, 2)


def test_traced_code_inlines_what_torch_compile_has_wrapped(theirs):
    ours, compiled = Capture(), torch.compile(lambda x: x.sin(), backend=theirs)
    assert_same(tracer.trace(lambda x: compiled(x + 1) * 2, backend=ours)(X), (X + 1).sin() * 2)
    assert_same(tracer.trace(compiled, backend=ours)(X), X.sin())
    assert (ours.runs, theirs.runs) == (2, 0)
    module = torch.compile(torch.nn.Tanh(), backend=theirs)
    assert_same(tracer.trace(lambda x: module(x + 1) * 2, backend=ours)(X), (X + 1).tanh() * 2)


def test_torch_compile_works_at_a_break(theirs):
    ours, compiled = Capture(), tracer.disable(torch.compile(lambda x: x.sin(), backend=theirs))
    traced = tracer.trace(lambda x: compiled(x + 1) * 2, backend=ours)
    assert_same([traced(X), traced(X)], [(X + 1).sin() * 2, (X + 1).sin() * 2])
    assert (ours.runs, theirs.runs) == (4, 2)


def test_torchs_own_tracers_see_through_traced_code():
    ours = Capture()
    module = tracer.trace(torch.nn.Linear(4, 4), backend=ours)
    traced = tracer.trace(split, backend=ours)
    assert_same(torch.func.vmap(traced)(X), split(X))
    assert_same(torch.fx.experimental.proxy_tensor.make_fx(lambda x: traced(x))(X)(X + 1), split(X + 1))
    assert_same(
        torch.export.export(module, (X,), strict=False).module()(X + 1), X.add(1) @ module.weight.T + module.bias
    )
    assert ours.runs == 0


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_traced_code(backend, reentrant):
    def block(x):
        with torch.autocast("cpu", enabled=False):
            y = x.sin().view(-1) / x.shape[0]
            tracer.graph_break()
            return y.view(x.shape).exp() * x

    def scenario(jit):
        traced, inputs = jit(block), [torch.ones(size, 2, requires_grad=True) for size in (2, 3, 4)]
        sum(checkpoint(traced, x, use_reentrant=reentrant).sum() for x in inputs).backward()
        return inputs

    assert not compare_scenario(scenario, backend=backend).fallbacks
