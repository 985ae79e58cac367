"""TorchScript functions and modules that traced code calls."""

import io
from typing import List, Optional, Tuple

import pytest
import torch
from every_backend import outcome, whole
from torch import nn

from differential import case, probe

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Dropout(), nn.LayerNorm(3)])
        self.factor, self.order = 2, [0, 2, 1]

    def forward(self, x, mask: Optional[torch.Tensor] = None, shift: float = 2.0):
        for layer in self.layers:
            x = layer(x)
        rows = [x[i] * self.factor for i in range(1, x.size(0))]
        if mask is not None:
            x = x.masked_fill(mask, float("-inf"))
        left, right = x.permute(self.order).chunk(2, 2)
        with torch.no_grad():
            blank = torch.ones(x.shape, dtype=x.dtype, device=x.device) * x
        return torch.stack(rows), left.to(torch.float64) + len(rows) / shift, {"blank": blank}


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@whole
def test_a_loaded_module_follows_its_attributes(jit):
    module, x = reloaded(torch.jit.script(Mixed())), torch.randn(3, 2, 3)
    f = jit(lambda x: module(x + 1, x > 0, shift=4))
    first = f(x)
    first[0].square().sum().backward()
    module.eval().factor = 3
    return first, f(x), module


class Flat(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1) * torch.tensor(2.0) / x.size(1)


@whole
def test_a_traced_module(jit):
    module = torch.jit.trace(nn.Sequential(nn.Linear(2, 2), nn.GELU(), Flat()), torch.ones(2, 3, 2))
    return jit(module)(torch.randn(4, 2, 2)), jit(lambda x: module(x) + 1)(torch.randn(2, 3, 2))


def scaled(x, sizes: List[int], pair: Tuple[int, float] = (1, 2)):
    sizes.append(pair[0])
    steps = 0
    while steps < 3:
        x, steps = x * pair[1], steps + 1
    return x.view(sizes) * (2 if torch.jit.is_scripting() else 100), sizes, x.size()


@whole
def test_a_function_has_torchscripts_meaning(jit):
    function = torch.jit.script(scaled)

    @jit
    def f(x):
        sizes = [2]
        return function(x, sizes), function(x, sizes, (1, 3)), sizes

    return f(torch.ones(2))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        if x.dim() > 1:
            raise ValueError("a vector is needed")
        return x * self.calls


@case(breaks=["native-call"])
def test_what_has_no_translation_runs_in_torchscript(jit):
    module = torch.jit.script(Counter())
    f = jit(lambda x: probe(module(probe(x))) + module.calls)
    return f(torch.ones(2)), f(torch.ones(2)), type(outcome(f, torch.ones(2, 2))), module.calls
