import collections
import contextlib
import gc
import linecache
import sys
import types
import weakref

import pytest
import torch
from torch import nn

import tracer
from differential import Capture
from tracer import events


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def eventful(x, state, token, index, fails):
    state["last"] = y = x + state["weight"]
    with contextlib.suppress(ZeroDivisionError):
        tracer.disable(divmod)(1, 0)
    if fails:
        raise KeyError("expected")
    return y[index] * 2, [token]


@pytest.mark.parametrize("listens", [False, True])
def test_memory_and_reference_counts_are_flat_on_every_path(listens):
    traced, x, token = tracer.trace(eventful, backend="eager"), torch.ones(2), object()
    state = {"weight": torch.ones(2), "last": torch.ones(2)}
    good, bad = torch.tensor([0]), torch.tensor([9])

    def run(calls):
        for step in range(calls):
            with contextlib.suppress(KeyError, IndexError):
                traced(x, state, token, bad if step % 3 == 1 else good, step % 3 == 2)
        gc.collect()
        watched = x, state, state["weight"], token, good, bad, eventful, eventful.__code__, globals()
        return sys.getallocatedblocks(), sys.getrefcount(None), [sys.getrefcount(each) for each in watched]

    with events.listening(id) if listens else contextlib.nullcontext():
        run(300)
        before, after = run(30), run(1500)
    assert after[0] - before[0] < 100 and abs(after[1] - before[1]) < 100
    assert after[2] == before[2]


@pytest.mark.parametrize("held", ["as the target", "as an argument", "in a closure", "by a bound method"])
def test_models_and_tensors_are_freed(held):
    capture = Capture()
    survivor = tracer.trace(lambda net, x: net(x), backend=capture)

    def use():
        net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(2, 4)
        targets = {"as the target": net, "in a closure": lambda x: net(x), "by a bound method": net.forward}
        y = tracer.trace(targets[held], backend=capture)(x) if held in targets else survivor(net, x)
        y.sum().backward()
        return [weakref.ref(each) for each in (net, net[0].weight, net[0].weight.grad, net[1].running_mean, x, y)]

    references = use()
    gc.collect()
    assert capture.runs == 1 and [each() for each in references] == [None] * 6


def test_a_discarded_function_frees_its_globals():
    namespace = {"weight": torch.ones(2), "tracer": tracer}
    exec("def f(x):\n    tracer.graph_break()\n    return x + weight", namespace)
    tracer.trace(namespace["f"], backend="eager")(torch.ones(2))
    weight = weakref.ref(namespace["weight"])
    del namespace
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_functions_that_are_made_and_dropped_leave_no_code_behind(backend, monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_DIR", "off")
    monkeypatch.setattr("tracer.runtime.code_cache._recent", collections.deque(maxlen=0))
    monkeypatch.setattr("tracer.cpython.decode._latest_without_file", collections.deque(maxlen=0))

    def generated_code_after(count):
        for _ in range(count):
            exec("def f(x):\n    return x.sin() * 2", namespace := {})
            tracer.trace(namespace.pop("f"), backend=backend, fullgraph=True)(torch.ones(2))
        gc.collect(), gc.collect()
        functions = (each.__code__ for each in gc.get_objects() if type(each) is types.FunctionType)
        sources = [name for name in linecache.cache if name.startswith("<eval_with_key>")]
        return sum(code.co_name in ("f", "call", "forward") for code in functions), len(sources)

    assert generated_code_after(2) == generated_code_after(3)


def test_reset_frees_the_graphs_of_a_function_that_lives_on():
    graphs = []
    traced = tracer.trace(nn.Tanh(), backend=lambda module, inputs: (graphs.append(weakref.ref(module)), module)[1])
    traced(torch.ones(2))
    tracer.reset()
    gc.collect()
    assert [each() for each in graphs] == [None]


def test_temporaries_and_inputs_are_freed_without_the_collector(no_collector):
    references, alive = [], []
    watch = tracer.disable(lambda tensor: references.append(weakref.ref(tensor)))
    look = tracer.disable(lambda: alive.append(references[-1]() is not None))

    def program(x):
        large = x + 1
        watch(large)
        small = large.sum()
        del large
        look()
        return small

    traced = tracer.trace(program, backend="eager")
    for _ in range(2):  # The first call compiles.
        argument = weakref.ref(x := torch.ones(3))
        traced(x)
        del x
        assert (alive.pop(), argument()) == (False, None)


def test_an_exception_holds_nothing_once_it_is_dropped(no_collector):
    traced = tracer.trace(eventful, backend="eager")
    for index, fails in [(0, True), (9, False)] * 2:
        argument = weakref.ref(x := torch.ones(2))
        with contextlib.suppress(KeyError, IndexError):
            traced(x, {"weight": 1}, None, torch.tensor([index]), fails)
        del x
        assert argument() is None


def test_a_callback_that_is_made_on_each_call_is_compiled_once():
    capture = Capture()
    traced = tracer.trace(lambda callback, x: sys.call_tracing(callback, (x,)), backend=capture)
    assert [traced(eval("lambda y: y * 2"), torch.ones(())).item() for _ in range(5)] == [2] * 5
    assert (capture.compilations, capture.runs) == (1, 5)
