"""Activation checkpointing."""

import functools
import types
import warnings

import pytest
import torch
from every_backend import whole
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import tracer
from differential import case, compare_scenario, probe


def block():
    return nn.Sequential(nn.Linear(4, 16), nn.GELU(), nn.Dropout(0.5), nn.Linear(16, 4))


def trained(result, *owners):
    result.square().sum().backward()
    return result, owners, torch.rand(1)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_is_the_same_when_computed_again(reentrant, backend):
    def scenario(jit):
        model, x = block(), torch.randn(8, 4, requires_grad=True)
        f = jit(lambda x: checkpoint(model, checkpoint(model, x, use_reentrant=reentrant), use_reentrant=reentrant))
        return trained(f(x), x, model)

    assert not compare_scenario(scenario, backend=backend, fullgraph=True).fallbacks


@whole
def test_checkpoint_sequential(jit):
    model, x = nn.Sequential(*block(), *block()), torch.randn(8, 4)
    return trained(jit(lambda x: checkpoint_sequential(model, 3, x, use_reentrant=False))(x), model)


@whole
def test_keywords_trees_nesting_and_backward_in_the_graph(jit):
    model = block()

    def part(inputs, *, scale):
        return {"y": checkpoint(model, inputs["x"], use_reentrant=False) * scale, "none": None}

    @jit
    def step(x):
        loss = checkpoint(part, {"x": x}, scale=2, use_reentrant=False)["y"].sum()
        loss.backward()
        return loss.detach()

    return step(torch.randn(8, 4)), model


def saved_bytes(function, x):
    saved = {}

    def pack(tensor):
        saved[tensor.data_ptr()] = tensor.nbytes
        return tensor

    function(x)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function(x)
    return sum(saved.values())


def test_activations_are_not_kept():
    model, x = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 4)), torch.randn(512, 4)
    plain = tracer.trace(lambda x: model(x), backend="aot_eager")
    frugal = tracer.trace(lambda x: checkpoint(model, x, use_reentrant=False), backend="aot_eager")
    assert saved_bytes(frugal, x) < 512 * 64 * 4 <= saved_bytes(plain, x)


@case(breaks=["inner-function"])
def test_effects_happen_again_in_the_backward_pass(jit):
    calls, norm = [], nn.BatchNorm1d(4)

    def counted(x):
        calls.append(len(calls))
        return x.sin()

    @jit
    def f(x):
        local = []
        x = checkpoint(counted, probe(x), use_reentrant=False)
        x = checkpoint(lambda x: local.append(1) or x.cos(), x, use_reentrant=False)
        return probe(checkpoint(norm, x, use_reentrant=True)), local

    x = torch.randn(8, 4, requires_grad=True)
    result, local = f(x)
    return trained(result, x, norm), calls, local


@case(breaks=["tensor-branch"], backend="aot_eager")
def test_a_function_with_a_break_is_not_compiled_for_one_pass_only(jit):
    def branching(x):
        y = x.sin().cos().exp()
        return y.tanh() if y.sum() > 0 else y

    x = torch.randn(4, requires_grad=True)
    return trained(jit(lambda x: checkpoint(branching, x * 2, use_reentrant=False))(x), x)


@case(breaks=["unsupported-arguments"])
def test_warnings_are_torchs(jit):
    model = block()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first = jit(lambda x: checkpoint(model, probe(x)))(torch.ones(2, 4, requires_grad=True))
        second = jit(lambda x: checkpoint(model, probe(x), use_reentrant=True))(torch.ones(2, 4))
    return first, second, [str(each.message) for each in caught]


@whole
def test_effects_that_leave_no_trace_are_no_break(jit):
    state = types.SimpleNamespace(scale=None, busy=False)

    @functools.cache
    def power(size):
        return size // 2

    def part(x):
        outer, state.scale, state.busy = state.scale, {"value": 2}, True
        try:
            return x.sin() * state.scale["value"] ** power(len(x))
        finally:
            state.scale, state.busy = outer, False

    x = torch.randn(4, requires_grad=True)
    f = jit(lambda x: checkpoint(part, checkpoint(part, x, use_reentrant=False), use_reentrant=False))
    return trained(f(x), x), state


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_traced_function_inside_a_checkpoint(backend):
    def scenario(jit):
        model, x = block(), torch.randn(8, 4, requires_grad=True)
        layer = jit(lambda x: model(x).tanh() + 1)
        return trained(checkpoint(layer, checkpoint(layer, x, use_reentrant=False), use_reentrant=False), x, model)

    assert not compare_scenario(scenario, backend=backend).fallbacks


@case(breaks=["inner-function"])
def test_the_first_pass_of_a_reentrant_checkpoint_has_grad_off(jit):
    def body(x):
        return x * (2 if torch.is_grad_enabled() else 3)

    return jit(lambda x: checkpoint(body, x, use_reentrant=True))(torch.ones(3, requires_grad=True))
