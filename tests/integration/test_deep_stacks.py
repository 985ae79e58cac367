import sys

import pytest
import torch

import tracer
from differential import Capture, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*needs more than:tracer.TracerWarning")
X = torch.zeros(2)


@pytest.fixture(autouse=True)
def limit(monkeypatch):
    monkeypatch.setenv("TRACER_MAX_DEPTH", "20")
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    sys.setrecursionlimit(before)


def descend(x, depth):
    return x if depth == 0 else descend(x, depth - 1) + 1


@tracer.trace(backend="eager")
def decorated(x, depth):
    return x if depth == 0 else decorated(x, depth - 1) + 1


FUNCTIONS = pytest.mark.parametrize("function", [tracer.trace(descend, backend="eager"), decorated])


@FUNCTIONS
def test_as_deep_as_plain_python(function):
    assert_same(function(X, 700), X + 700)


def test_far_deeper_under_a_raised_limit():
    sys.setrecursionlimit(25_000)
    assert_same(tracer.trace(descend, backend="eager")(X, 20_000), X + 20_000)


@FUNCTIONS
@pytest.mark.parametrize("frames", [1000, 100_000])
def test_without_end(function, frames):
    sys.setrecursionlimit(frames)
    with pytest.raises(RecursionError):
        function(X, -1)
    assert sys.getrecursionlimit() == frames
    assert_same(function(X, 2), X + 2)


def test_compiling_close_to_the_limit():
    capture = Capture()
    traced = tracer.trace(torch.nn.Linear(2, 2), backend=capture)

    def at_the_bottom(spare):
        try:
            left = at_the_bottom(spare)
        except RecursionError:
            return spare
        if left == 0:
            traced(X)
        return left - 1

    at_the_bottom(30)
    assert capture.runs == 1


def test_a_backend_leaves_the_recursion_limit_as_it_was():
    def backend(module, inputs):
        sys.setrecursionlimit(2000)
        return module

    tracer.trace(descend, backend=backend)(X, 1)
    assert sys.getrecursionlimit() == 1000
