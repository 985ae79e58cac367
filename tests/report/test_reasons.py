"""Every reason of the catalogue has a program that meets it, at the marked line, and a fix that follows its hint."""

import asyncio
import functools
import inspect
import linecache
import math
import os
import sys
import time

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tracer
from differential import compare_scenario
from tracer.compilation import tracing
from tracer.reasons import CATALOGUE

PROGRAMS = {}
X = torch.tensor([1.0, -2.0, 3.0])


def meets(slug):
    """A scenario takes the decorator, `fixed` if there is a hint to follow in code, and any fixtures."""
    return functools.partial(PROGRAMS.setdefault, slug)


def run(slug, request, **known):
    names = list(inspect.signature(PROGRAMS[slug]).parameters)[1:]
    arguments = {name: known[name] if name in known else request.getfixturevalue(name) for name in names}
    with tracer.record() as report:
        compare_scenario(functools.partial(PROGRAMS[slug], **arguments))
    return report


@meets("tensor-branch")
def _(jit, fixed):
    def f(x):
        if fixed:
            return torch.where(x.sum() > 0, x * 2, x)
        return x * 2 if x.sum() > 0 else x  # here

    return jit(f)(X)


@pytest.fixture
def lone_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@meets("new-object")
def _(jit, fixed):
    def f(x):
        first, second = object(), object()
        return x * 2 if (first == second if fixed else repr(first) == repr(second)) else x + 1  # here

    return jit(f)(X)


@meets("collective")
def _(jit, fixed, lone_rank):
    def f(x):
        dist.all_reduce(x) if fixed else dist.all_reduce(x, async_op=True).wait()  # here
        return x * 2

    return jit(f)(X.clone())


@meets("data-parallel")
def _(jit, fixed, lone_rank):
    model = DistributedDataParallel(jit(torch.nn.Linear(3, 1)) if fixed else torch.nn.Linear(3, 1))
    return model(X) if fixed else jit(lambda x: model(x))(X)  # here


@meets("numpy")
def _(jit, fixed):
    def f(x):
        return x.median() if fixed else np.median(x.numpy())  # here

    return jit(f)(X)


@meets("tensor-value")
def _(jit, fixed):
    def f(x, table):
        return x * table[x.argmax().item()]  # here

    return jit(f)(X, torch.arange(3) if fixed else {0: 0, 1: 1, 2: 2})


@meets("changing-value")
def _(jit, fixed):
    def f(x, window, total):
        if fixed:
            return x * total.add_(x.sum())
        window.append(x.sum())
        return x * sum(window)  # here

    window, total = [], torch.zeros(())
    return [jit(f)(X, window, total) for _ in range(15)]


@meets("data-dependent-shape")
def _(jit, fixed):
    def f(x):
        if fixed:
            return torch.where(x > 0, x, -torch.inf).max()
        return x[x > 0].chunk(2)[0].max()  # here

    return jit(f)(X)


@meets("explicit")
def _(jit, fixed):
    def f(x):
        if not fixed:
            tracer.graph_break()  # here
        return x + 1

    return jit(f)(X)


@meets("disabled")
def _(jit, fixed):
    def helper(x):
        return x + 1

    return jit(lambda f, x: f(x))(helper if fixed else tracer.disable(helper), X)  # here


@meets("native-call")
def _(jit, fixed):
    def f(x, size):
        return x + (size or os.stat(__file__).st_size)  # here

    return jit(f)(X, os.stat(__file__).st_size if fixed else None)


@meets("unsupported-arguments")
def _(jit, fixed):
    def f(x, values):
        return x + torch.tensor(values)  # here

    values = memoryview(b"abc")
    return jit(f)(X, list(values) if fixed else values)


@meets("untraceable-code")
def _(jit, fixed):
    def work(x):
        return x + 1

    async def serve(work):
        return work(X)

    return asyncio.run(serve(jit(work)) if fixed else jit(lambda: serve(work))())  # here


@meets("import")
def _(jit, fixed, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("SCALE = 2\n")
    monkeypatch.syspath_prepend(tmp_path)

    def f(x):
        import late_module  # here

        return x * late_module.SCALE

    if fixed:
        __import__("late_module")
    result = jit(f)(X)
    del sys.modules["late_module"]
    return result


@meets("frame-access")
def _(jit, fixed):
    def f(x):
        return x + 1 if fixed else eval("x + 1")  # here

    return jit(f)(X)


@meets("operator-failed")
def _(jit, fixed):
    def f(x, y):
        try:
            return x + y  # here
        except RuntimeError as error:
            return str(error)

    return jit(f)(X, X if fixed else X[:2])


@meets("no-fake-kernel")
def _(jit, fixed):
    library = torch.library.Library("reasons", "FRAGMENT")
    name = f"double{time.monotonic_ns()}"
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, lambda x: x * 2, "CPU")
    if fixed:
        torch.library.register_fake(f"reasons::{name}", torch.empty_like, lib=library)
    return jit(lambda operator, x: operator(x))(getattr(torch.ops.reasons, name), X)  # here


@meets("unsupported-tensor")
def _(jit, fixed):
    return jit(lambda x: x * 2)(X if fixed else X.to_sparse())  # here


@meets("tensor-state")
def _(jit, fixed):
    return jit(lambda x: x.unsqueeze(0) if fixed else x.unsqueeze_(0))(X.clone())  # here


@meets("real-backward")
def _(jit, fixed):
    def finish(hidden):
        hidden.sum().backward()  # here

    weight = X.clone().requires_grad_()
    jit(lambda: finish(weight * 2))() if fixed else jit(finish)(weight * 2)
    return weight


@meets("custom-function")
def _(jit, fixed):
    settings = {"factor": 2}

    def from_context(ctx, gradient):
        return gradient * ctx.factor

    def from_outside(ctx, gradient):
        return gradient * settings["factor"]

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.factor = settings["factor"]
            return x * ctx.factor

        backward = staticmethod(from_context if fixed else from_outside)

    return jit(lambda x: Scale.apply(x) + 1)(X.clone().requires_grad_())  # here


@meets("inner-function")
def _(jit, fixed):
    def f(x, seen):
        def double(row):
            if not fixed:
                seen.append(1)
            return row * 2

        return checkpoint(double, x, use_reentrant=False)  # here

    return jit(f)(X.clone().requires_grad_(), [])


@meets("mode-change")
def _(jit, fixed):
    def f(x):
        if not fixed:
            torch.manual_seed(0)  # here
        return x + torch.rand(3)

    return jit(f)(X)


@meets("finaliser")
def _(jit, fixed):
    def numbers():
        try:
            yield 1
        finally:
            print("closed")

    def f(x):
        source = numbers()
        x = x + next(source)
        if not fixed:
            tracer.graph_break()
        del source
        return x * 2  # here

    return jit(f)(X)


@meets("deep-return")
def _(jit, fixed):
    def descend(x, depth):
        if depth == 0:
            return x if fixed else tracer.graph_break() or x
        return descend(x, depth - 1) + 1

    return jit(descend)(X, 100)  # here


@meets("may-fail")
def _(jit, fixed):
    def f(large, x, index):
        if not fixed:
            large.add_(1)
        picked = x.index_select(0, (index * x[0]).long())  # here
        return picked, large.add_(1) if fixed else large

    return jit(f)(torch.zeros(1 << 22), X, torch.tensor([1]))


@meets("pending-arithmetic")
def _(jit, fixed):
    def f(x, total):
        logarithm = x.sum().log().item() if fixed else math.log(x.sum().item())
        total.add_(x)  # here
        return logarithm

    return jit(f)(X, torch.zeros(3))


@meets("eager-kernel")
def _(jit):
    def f(image):
        return torch.nn.functional.interpolate(image, scale_factor=1.2) + 1  # here

    return jit(f)(torch.arange(4.0).view(1, 1, 4))


@meets("wrong-result")
def _(jit):
    def forget_the_sine(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.neg.default

    def f(x):
        y = x.sin()  # here
        return y + 1

    return jit(f, backend="inductor", options={"post_grad_custom_pre_pass": forget_the_sine})(X)


@meets("pending-output")
def _(jit, fixed):
    def f(state):
        print(state["x"].sum() if fixed else state)
        state["x"].add_(1)  # here

    return jit(f)({"x": X.clone()})


@meets("recompile-limit")
def _(jit, fixed, monkeypatch):
    monkeypatch.setenv("TRACER_MAX_RECOMPILES", "2")
    f = jit(lambda x, items: x * sum(items))  # here
    return [f(X, [count] if fixed else [1] * count) for count in range(1, 5)]


@meets("long-loop")
def _(jit):
    def loop(x, turns):
        for _ in range(turns):  # here
            x = x.sin()
        return x

    return jit(loop)(X, 3_000)


@meets("profiler-range")
def _(jit):
    def program(x):
        with torch.profiler.record_function("range"):  # here
            return x.sin()

    with torch.autograd.profiler.profile():
        return jit(program)(X)


@meets("switched-off")
def _(jit):
    f = jit(lambda x: x + 1)  # here
    with torch.compiler.set_stance("force_eager"):
        return f(X)


@meets("debugger")
def _(jit, monkeypatch):
    monkeypatch.setattr("sys.breakpointhook", lambda: None)
    return jit(lambda x: breakpoint() or x + 1)(X)  # here


@meets("trace-limit")
def _(jit, fixed, monkeypatch):
    monkeypatch.setenv("TRACER_MAX_OPERATORS", "10")

    def loop(body, x):
        for _ in range(20):
            x = body(x)  # here
        return x

    return loop(jit(lambda x: x.sin()), X) if fixed else jit(loop)(torch.sin, X)


@meets("backend-failed")
def _(jit, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return jit(lambda x: x + 1, backend=lambda module, inputs: 1 / 0)(X)  # here


@meets("shared-memory")
def _(jit, fixed):
    base = X.clone()
    f = jit(lambda a, b: a.add_(1) * b, backend="aot_eager")  # here
    return f(base[:2], base[1:].clone() if fixed else base[1:])


@meets("graph-failed")
def _(jit, fixed):
    try:
        return jit(lambda x, index: x.index_select(0, index))(X, torch.tensor([1 if fixed else 7]))  # here
    except IndexError as error:
        return error


@meets("foreign-mode")
def _(jit, fixed):
    f = jit(lambda x: x @ x)  # here
    if fixed:
        return f(X)
    with FlopCounterMode(display=False):
        return f(X)


@meets("internal-error")
def _(jit, monkeypatch):
    monkeypatch.setattr(tracing, "trace_segment", None)
    return jit(lambda x: x + 1)(X)  # here


@pytest.mark.filterwarnings("ignore::tracer.TracerWarning")
@pytest.mark.parametrize("slug", CATALOGUE)
def test_the_reason_is_met_at_the_users_line(slug, request):
    assert slug in PROGRAMS, "add a program that meets this reason"
    report = run(slug, request, fixed=False)
    findings = [*report.breaks, *report.fallbacks]
    assert slug in [each.reason for each in findings], str(report)
    finding = next(each for each in findings if each.reason == slug)
    assert "# here" in linecache.getline(finding.file, finding.line), str(report)
    assert finding.hint == CATALOGUE[slug].hint and finding.hint.endswith(".") and finding.why.endswith(".")


@pytest.mark.parametrize("slug", [slug for slug in PROGRAMS if "fixed" in inspect.signature(PROGRAMS[slug]).parameters])
def test_following_the_hint_leaves_no_break(slug, request):
    report = run(slug, request, fixed=True)
    assert report.graphs and not report.breaks and not report.fallbacks, str(report)


def test_a_function_compiled_by_cython_is_named():
    (stop,) = tracer.explain(lambda x, seed: seed(1) or x, X, np.random.seed).breaks
    assert "seed" in stop.what
