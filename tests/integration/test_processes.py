import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tracer
from differential import Capture, assert_same
from tracer.compilation import exclusion

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
X = torch.arange(4.0)


def compile_and_check(module=None):
    capture = Capture()
    assert_same(tracer.trace(lambda x: x - 1, backend=capture)(X), X - 1)
    assert capture.runs == 1
    if module is not None:
        assert len(tracer.explain(module, X).graphs) == 1


def run_child(method, *args):
    child = multiprocessing.get_context(method).Process(target=compile_and_check, args=args)
    child.start()
    child.join(timeout=300)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_gets_a_traced_module(method):
    module = tracer.trace(torch.nn.Tanh(), backend="eager")
    module(X)
    run_child(method, module)
    compile_and_check()


@pytest.mark.parametrize("compilation_ends", [True, False], ids=["the fork waits", "the fork gives up waiting"])
def test_fork_while_another_thread_compiles(monkeypatch, compilation_ends):
    compiling, forked = threading.Event(), threading.Event()
    if not compilation_ends:
        monkeypatch.setattr(exclusion, "_SECONDS_TO_DELAY_A_FORK", 0.01)

    def backend(module, inputs):
        compiling.set()
        forked.wait(0.2 if compilation_ends else None)
        return module

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(tracer.trace(lambda x: x + 1, backend=backend), X)
        try:
            assert compiling.wait(120)
            run_child("fork")
        finally:
            forked.set()
        assert_same(pending.result(), X + 1)
    compile_and_check()


def test_fork_from_inside_a_traced_call():
    def program(x):
        x = x + 1
        tracer.disable(run_child)("fork")
        return x * 2

    assert_same(tracer.trace(program, backend="eager")(X), (X + 1) * 2)
