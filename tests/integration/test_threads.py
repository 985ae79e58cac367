import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tracer
from differential import Capture, assert_same

X = torch.arange(4.0)


def in_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result(timeout=60)


@pytest.fixture
def restless():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_threads_compile_and_call_at_once(restless):
    def program(net, x, log):
        y = net(x)
        log.append(torch.is_grad_enabled())
        tracer.graph_break()
        return y * 2

    capture, barrier = Capture(), threading.Barrier(6, timeout=120)
    traced = tracer.trace(program, backend=capture)

    def work(number):
        net, grad = torch.nn.Linear(4, 4), number % 2 == 0
        barrier.wait()
        with torch.set_grad_enabled(grad):
            for _ in range(30):
                log = []
                assert_same(traced(net, X, log), net(X) * 2)
                assert log == [grad] and torch.is_grad_enabled() == grad

    with tracer.record() as report, ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert capture.compilations == 4 and not report.fallbacks


def test_another_thread_sees_nothing():
    def look():
        modes = torch.is_grad_enabled(), torch.compiler.is_compiling(), torch._C._len_torch_dispatch_stack()
        return *modes, type(X + 1), random.random(), torch.rand(()).item()

    seen, capture = [], Capture()
    visit = tracer.disable(lambda: seen.append(in_thread(look)))

    def backend(module, inputs):
        visit()
        return capture(module, inputs)

    def program(x):
        with torch.no_grad():
            x = x + 1
            visit()
            return x * 2

    random.seed(0), torch.manual_seed(0)
    assert_same(tracer.trace(program, backend=backend)(X), (X + 1) * 2)
    random.seed(0), torch.manual_seed(0)
    assert seen == [look() for _ in range(3)] and capture.runs == 2


def test_cached_calls_go_on_while_another_thread_compiles():
    cached, seen = tracer.trace(lambda x: x + 1, backend="eager"), []
    cached(X)

    def backend(module, inputs):
        seen.append(in_thread(lambda: cached(X)))
        return module

    tracer.trace(lambda x: x * 2, backend=backend)(X)
    assert_same(seen, [X + 1])


def test_a_value_that_changes_during_the_compilation():
    state, capture = {"ticks": 0}, Capture()

    def backend(module, inputs):
        in_thread(lambda: state.update(ticks=state["ticks"] + 1))
        return capture(module, inputs)

    result = tracer.trace(lambda x: x + state["ticks"], backend=backend)(X)
    assert_same(result, X + state["ticks"])
    assert capture.runs == 1


def test_a_traced_call_on_a_small_stack():
    def descend(x, depth):
        tracer.graph_break()
        return x if depth == 0 else traced(x + 1, depth - 1)

    traced = tracer.trace(descend, backend="eager")
    traced(X, 3)
    size = threading.stack_size(1 << 20)
    try:
        assert_same(in_thread(lambda: traced(X, 3)), X + 3)
    finally:
        threading.stack_size(size)


def test_plain_and_traced_training_go_on_while_aot_autograd_traces(restless):
    """AOTAutograd patches `nn.Module` for all threads, and saves and restores the random state."""

    def new_net():
        return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())

    def train(net):
        noise = torch.rand(4)
        (gradient,) = torch.autograd.grad(net(noise).sum(), net[0].bias)
        return noise, gradient, torch.compiler.is_compiling()

    plain, compiled = new_net(), tracer.trace(new_net(), backend="aot_eager")
    nets = [plain, tracer.trace(plain, backend="eager")]
    nets[1](X)
    torch.manual_seed(0)
    seen = []
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(lambda: [compiled(torch.ones(shape)) for shape in [(4,), (2, 4), (2, 2, 4)]])
        while not compiling.done():
            seen.append(train(nets[len(seen) % 50 == 49]))
            time.sleep(0.001)
        compiling.result()
    torch.manual_seed(0)
    assert_same(seen, [train(plain) for _ in seen])
