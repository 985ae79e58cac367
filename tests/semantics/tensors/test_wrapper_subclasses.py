"""Wrapper subclasses and jagged tensors."""

import pytest
import torch
import torch.nn.functional as F
from every_backend import whole
from torch import nn
from torch.utils._python_dispatch import return_and_correct_aliasing

from differential import case, compare_scenario, probe

aten = torch.ops.aten


class Rounded(torch.Tensor):
    """Bytes and a scale. It rounds the other operands too, so its gradient isn't that of its own arithmetic."""

    seen = []
    steps = 8

    @staticmethod
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, strides=codes.stride(), dtype=scale.dtype)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(inner, context, size, stride):
        return Rounded(inner["codes"], inner["scale"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        cls.seen.append(op)
        if op in (aten.t.default, aten.detach.default):
            return return_and_correct_aliasing(op, args, kwargs, Rounded(op(args[0].codes), args[0].scale))
        return op(*(x.codes * x.scale if isinstance(x, Rounded) else (x * cls.steps).round() for x in args))


def weight():
    return Rounded(torch.randint(-9, 9, (5, 4), dtype=torch.int8), torch.rand(()))


@pytest.fixture(autouse=True)
def fresh_class(monkeypatch):
    monkeypatch.setattr(Rounded, "seen", [])
    monkeypatch.setattr(Rounded, "steps", 8)


@whole
def test_the_handler_is_traced_with_its_effects_and_guards(jit):
    layer = nn.Linear(4, 5).requires_grad_(False)
    layer.weight = nn.Parameter(weight(), requires_grad=False)
    traced, results, Rounded.seen = jit(layer), [], []
    for Rounded.steps, rows in ((8, 3), (2, 6), (2, 7)):
        results.append(traced(torch.randn(2, rows, 4)))
    return results, [op for op in Rounded.seen if op is not aten.detach.default]


@case(whole=True)
def test_metadata_and_a_new_wrapper_that_escapes(jit):
    @jit
    def turn(x, w):
        return probe(x) * w.shape[0] * w.size(1) * w.dim(), w.dtype, w.t()

    result, dtype, turned = turn(torch.ones(2), weight())
    return result, dtype, type(turned), turned.shape, turned.stride(), turned.codes.clone()


@case(breaks=["unsupported-tensor"])
def test_autograd_stays_above_the_handler(jit):
    x = torch.randn(3, 4, requires_grad=True)
    jit(lambda x, w: probe(F.linear(probe(x), w)))(x, weight()).sum().backward()
    return x.grad


def batch(*lengths, **options):
    return torch.nested.nested_tensor([torch.randn(n, 4) for n in lengths], layout=torch.jagged, **options)


@pytest.mark.parametrize("needs_grad", [False, True])
def test_a_jagged_batch_through_a_block(needs_grad):
    def scenario(jit):
        block, results = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.GELU()), []
        run = jit(lambda x: 2 * block(x) + x * x.size(-1))
        for lengths in ((2, 5), (3, 1, 4), (6, 3)):
            given = batch(*lengths, requires_grad=needs_grad)
            result = run(given)
            assert result.shape[1] == given.shape[1]
            result.values().square().sum().backward()
            results.append((result.values().detach(), result.offsets(), needs_grad and given.grad.values()))
        return results, block

    capture = compare_scenario(scenario, 1e-4)
    assert capture.is_whole and capture.compilations <= 2, capture


def test_work_along_the_sequences_is_a_break():
    def program(x, other):
        y = x.sin()
        try:
            y + other
        except RuntimeError:
            return y.sum(1), (y * torch.ones(2, 1, 1)).values(), y.dim()

    capture = compare_scenario(lambda jit: jit(program)(batch(2, 5), batch(5, 2)))
    assert capture.result and capture.runs and set(capture.breaks) == {"unsupported-tensor"} and not capture.fallbacks


@case(compiles=3)
def test_gradients_go_through_a_jagged_tensor_that_is_used_and_returned(jit):
    def program(x):
        doubled = x * 2
        return doubled, (doubled * doubled).values().sum()

    doubled, loss = jit(program)(batch(2, 3, requires_grad=True))
    return torch.autograd.grad(loss, doubled)[0].values()


@case(compiles=1)
def test_the_values_of_a_jagged_tensor_are_a_view(jit):
    given = batch(2, 3)
    jit(lambda x: x.values().unsqueeze_(0) * 2)(given)
    return given.values()
