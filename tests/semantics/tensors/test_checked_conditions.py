"""Conditions on a tensor's values that only lead to an error."""

import torch
from every_backend import outcome, whole

from differential import case, compare_scenario, probe


def validated(x, log):
    log.append("start")
    x = probe(x + torch.rand(2) * 0)
    if not torch.isfinite(x).all():
        print("bad input")
        raise FloatingPointError(f"not finite: {x}")
    if (x < 0).any() or x.long().sum().item() == 70:
        raise ValueError("negative, or unlucky")
    torch._check_tensor_all_with(IndexError, x < 100, lambda: "too large")
    return x.sqrt() + torch.rand(2)


@whole(compiles=1)
def test_validation_needs_no_break(jit):
    f, log = jit(validated), []
    return f(torch.ones(2), log), f(torch.zeros(2), log), log


def test_a_condition_that_fails_raises_eagers_error_after_eagers_effects():
    def scenario(jit):
        f, log = jit(validated), []
        inputs = [1.0, 2.0], [1.0, torch.nan], [-1.0, 1.0], [3.0, 5.0]
        return [outcome(f, torch.tensor(values), log) for values in inputs], log

    capture = compare_scenario(scenario)
    assert set(capture.breaks) == {"tensor-branch"} and not capture.probes_outside_graphs
    # The probe is a custom operator, so the failed call ends natively, with its result replayed.
    assert capture.fallbacks == ["graph-failed"]


@case(breaks=[], fallbacks=["graph-failed"], fullgraph=True)
def test_failures_under_fullgraph(jit):
    @jit
    def f(x):
        if x.sum() < 0:
            raise ValueError("negative")
        torch._check_tensor_all_with(IndexError, x < 100, lambda: "too large")
        return x + 1

    return [outcome(f, torch.tensor([value])) for value in (1.0, -1.0, 500.0, 2.0)]


@case(breaks=["tensor-branch"], fallbacks=["graph-failed"])
def test_a_condition_that_fails_after_a_break(jit):
    @jit
    def f(x):
        x = probe(x) if x.sum() > 5 else probe(x) - 1
        if probe(x).sum() < 0:
            raise ValueError("negative")
        return probe(x)

    return [outcome(f, torch.tensor([value])) for value in (2.0, 0.0, 3.0)]


@case(breaks=["tensor-branch"])
def test_a_condition_whose_error_is_caught_is_a_branch(jit):
    @jit
    def f(x):
        try:
            if x.sum() < 0:
                raise ValueError
        except ValueError:
            return probe(-x)
        return probe(x)

    return f(torch.ones(2)), f(-torch.ones(2))


@case(breaks=["tensor-branch"])
def test_the_error_is_the_programs_own_whatever_follows(jit):
    @jit
    def f(x, large, index):
        if x.sum() < 0:
            raise ValueError("negative")
        return large.add_(1)[index]

    large, index = torch.zeros(1 << 17), torch.tensor([0])
    return f(torch.ones(2), large, index), outcome(f, -torch.ones(2), large, index), large
