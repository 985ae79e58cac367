"""Which model a callable gets doesn't depend on the order of imports."""

import builtins
import subprocess
import sys

import torch

from differential import compare_with_eager
from tracer.semantics import catalogue
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.registry import REFUSED

PATCHED = """
import builtins, logging, torch, tracer
calls, real_grad = [], torch.autograd.grad


def counting_grad(*args):
    calls.append("grad")
    return real_grad(*args)


torch.autograd.grad = counting_grad
builtins.print = logging.getLogger("quiet").info


def program(x):
    print("nothing")
    return torch.autograd.grad((x * 12).sum(), x)[0]


report = tracer.explain(program, torch.ones(2, requires_grad=True))
assert report.graphs and not report.fallbacks, str(report)
assert tracer.trace(program, backend="eager")(torch.ones(2, requires_grad=True)).tolist() == [12, 12]
assert calls == ["grad"] * 2, calls
"""


def test_no_callable_has_two_models():
    assert catalogue.model_of(len) is not None and REFUSED == []


def test_a_function_that_was_patched_before_the_first_trace_gets_no_model_of_another():
    done = subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", PATCHED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_wrapper_around_print_runs_once(monkeypatch):
    real_print = print
    monkeypatch.setattr(builtins, "print", lambda text: real_print("rank 0:", text))
    assert compare_with_eager(lambda x: (print("step"), x + 1), torch.ones(2)).is_whole


def test_each_trace_has_its_own_state():
    class Space:
        def __init__(self):
            self.model_state = {}

    asked = PerTrace(list)

    @once_per_trace
    def double(space, number):
        asked.of(space).append(number)
        return 2 * number

    first, second = Space(), Space()
    assert [double(first, 1), double(first, 2), double(first, 1), double(second, 1)] == [2, 4, 2, 2]
    assert (asked.of(first), asked.of(second)) == ([1, 2], [1])
