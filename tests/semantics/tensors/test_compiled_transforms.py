"""Subgraphs, checkpoints, subclasses and modes, through Inductor."""

import pytest
import torch
from every_backend import outcome
from test_custom_functions import Exp, Reverse
from test_torch_function import Image
from torch import func, nn
from torch._functorch._aot_autograd import autograd_cache
from torch.utils.checkpoint import checkpoint

import tracer
from differential import compare_scenario


def compare(scenario):
    capture = compare_scenario(scenario, tolerance=1e-4, backend="inductor", fullgraph=True, dynamic=True)
    assert not capture.fallbacks and not capture.recompiles, capture


def test_a_forward_pass_with_custom_backward_passes():
    def scenario(jit):
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))

        @jit
        def f(x, strength):
            with torch.inference_mode():
                scale = x.abs().max().item()
            y = checkpoint(lambda x: Exp.apply(model(x)), x.as_subclass(torch.Tensor), use_reentrant=False)
            return Reverse.apply(y, strength).as_subclass(Image).sin(), scale

        results = [f(torch.randn(rows, 4).as_subclass(Image), 1 / rows) for rows in (3, 5)]
        sum(result.sum() for result, _ in results).backward()
        return results, model

    compare(scenario)


def test_a_whole_step_with_transforms_and_control_flow():
    def scenario(jit):
        layer = nn.Linear(4, 4)

        @jit
        def step(x, rate):
            x = torch.vmap(func.grad(lambda row: (row * rate).sin().sum()))(x)
            x = torch.cond(x.sum() > 0, lambda x: x.cos() * rate, lambda x: x * 2, (x,))
            Exp.apply(checkpoint(lambda x: layer(x).tanh(), x, use_reentrant=False)).sum().backward()

        step(torch.full((3, 4), 0.1), 0.5)
        first = layer.weight.grad
        layer.zero_grad()
        step(torch.full((5, 4), 4.0), 0.7)
        return first, layer

    compare(scenario)


def test_a_write_after_a_failed_check_does_not_happen():
    def scenario(jit):
        @jit
        def f(x, total):
            if x < 0:
                raise ValueError("negative")
            total.add_(x)

        total = torch.zeros(())
        return [outcome(f, torch.tensor(value), total) for value in (1.0, -3.0, 2.0)], total

    assert compare_scenario(scenario, backend="inductor", fullgraph=True).fallbacks == ["graph-failed"]


class Keyed(BaseException):
    pass


def test_torchs_cache_tells_apart_what_only_subgraphs_and_tags_do(monkeypatch):
    class Other(Exp):
        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] * 4

    def stop_at_key(*args, key_of=autograd_cache.autograd_cache_key, **kwargs):
        raise Keyed(key_of(*args, **kwargs)[0])

    def key(program):
        with pytest.raises(Keyed) as stopped:
            tracer.trace(program, fullgraph=True)(torch.ones(2, 2, requires_grad=True))
        return stopped.value.args[0]

    monkeypatch.setattr(autograd_cache, "autograd_cache_key", stop_at_key)
    programs = [
        lambda x: Exp.apply(x),
        lambda x: Other.apply(x),
        lambda x: torch.vmap(torch.sum, 0)(x),
        lambda x: torch.vmap(torch.sum, 1)(x),
        lambda x: torch.sin(x),
        lambda x: checkpoint(torch.sin, x, use_reentrant=False),
    ]
    assert len(set(map(key, programs))) == len(programs)
    assert key(lambda x: Exp.apply(x)) == key(programs[0])
