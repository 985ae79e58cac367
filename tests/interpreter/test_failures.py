"""Effects ahead of an exception happen, and those after it don't.

PYTEST_DONT_REWRITE, since the traced code has `assert` statements of its own.
"""

import contextlib
import math

import torch
from pieces import outcome, vec

from differential import case, probe


@case(whole=True)
def test_effects_before_a_raise_are_kept(jit):
    @jit
    def f(x, log):
        log.append(probe(x))
        x.add_(1)
        print("about to fail")
        raise ValueError("refused")

    x, log = vec(), []
    return outcome(f, x, log), outcome(f, x, log), x, log


@case(breaks=[], fallbacks=["graph-failed"])
def test_effects_around_an_operator_that_fails_at_run_time(jit):
    @jit
    def f(x, index, state):
        state["started"] = True
        x.add_(1)
        picked = x.index_select(0, index)
        state["finished"] = True
        x.add_(100)
        return picked

    x, good, bad = vec(), {}, {}
    return outcome(f, x, torch.tensor([0]), good), outcome(f, x, torch.tensor([9]), bad), good, bad, x


@case(breaks=[], fallbacks=["graph-failed"])
def test_prints_around_an_operator_that_fails_at_run_time(jit):
    @jit
    def f(matrix):
        print("factoring", matrix.trace())
        factor = torch.linalg.cholesky(matrix)
        print("done")
        return factor

    return outcome(f, torch.eye(2)), outcome(f, -torch.eye(2))


@case(breaks=[], fallbacks=["graph-failed"])
def test_run_time_failure_reaches_its_handler(jit):
    @jit
    def f(a, b):
        try:
            return a // b
        except RuntimeError:
            return torch.zeros_like(a)

    a = torch.tensor([6, 8])
    return outcome(f, a, torch.tensor([2, 4])), outcome(f, a, torch.tensor([2, 0]))


@case(breaks=[], fallbacks=["graph-failed"])
def test_run_time_failure_restores_grad_mode(jit):
    @jit
    def f(x, index):
        with torch.no_grad():
            return x[index]

    return outcome(f, vec(), torch.tensor([1])), outcome(f, vec(), torch.tensor([7])), torch.is_grad_enabled()


@case(breaks=["tensor-branch"])
def test_failed_assert_on_a_tensor(jit):
    @jit
    def f(x):
        assert (x > 0).all(), "must be positive"
        return x.log()

    return outcome(f, vec().abs()), outcome(f, vec())


@case(breaks=["tensor-value"])
def test_arithmetic_on_a_tensors_value_fails_inside_a_block(jit):
    @jit
    def f(x, log):
        with contextlib.suppress(ValueError):
            log.append(math.log(probe(x).sum().item()))
        try:
            log.append(math.acos(probe(x).sum().item() / 4))
        finally:
            log.append("finally")

    log = []
    return [outcome(f, vec() * scale, log) for scale in (1, -1, 9)], log


@case(whole=True)
def test_arithmetic_on_a_tensors_value_fails_under_a_mode(jit):
    @jit
    @torch.no_grad()
    def f(x):
        with torch.autocast("cpu"):
            return math.log(probe(x).sum().item())

    return f(vec()), outcome(f, -vec())


@case(breaks=["may-fail"])
def test_effects_ahead_of_a_failure_that_cannot_be_repeated(jit):
    @jit
    def f(large, index, log):
        log.append("started")
        doubled = large.add_(1)[:4] * 2
        return large[index], doubled, doubled[0]

    log = []
    with contextlib.suppress(IndexError):
        f(torch.zeros(400_000), torch.tensor([400_000]), log)
    return log
