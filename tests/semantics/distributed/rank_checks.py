"""How a scenario is checked on two ranks, and the models that scenarios share.

Each runs as plain Python on both ranks, traced on both, and then traced on one rank alone, which must keep in step
with the other.
"""

import functools

import torch
import torch.distributed as dist
from torch import nn

import tracer
from differential import assert_same, compare_scenario, probe

SCENARIOS = {}


def as_it_is(check):
    """Registers a check that makes its own comparisons."""
    return SCENARIOS.setdefault(check.__name__, check)


def on_two_ranks(breaks=None, compiles=None, **options):
    """No probe may run outside a graph, and nothing may fall back. A graph must run, unless `breaks` says why not.

    Args:
        breaks: The set of reasons that it breaks for.
        compiles: The most graphs that it may compile.
    """

    def register(scenario):
        def check():
            capture = compare_scenario(scenario, **options)
            assert (capture.runs or breaks) and not capture.fallbacks, capture
            assert "backend" in options or not capture.probes_outside_graphs, capture
            assert breaks is None or set(capture.breaks) == set(breaks), capture
            assert compiles is None or capture.compilations <= compiles, capture
            jit = functools.partial(tracer.trace, **{"backend": "eager", **options}) if dist.get_rank() else untraced
            torch.manual_seed(0)
            assert_same(scenario(jit), capture.result)

        SCENARIOS[scenario.__name__] = check
        return scenario

    return register


def untraced(function):
    return function


def batch(step=0, rows=4):
    """Each rank has its own."""
    return torch.randn(rows, 4, generator=torch.Generator().manual_seed(10 * step + dist.get_rank()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return x + probe(self.linear(x)).tanh()


class Net(nn.Module):
    def __init__(self, norm=False, depth=2):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(depth))
        self.norm = nn.BatchNorm1d(4) if norm else nn.Identity()

    def forward(self, x, depth=None):
        for block in self.blocks[:depth]:
            x = block(x)
        return probe(self.norm(x)) * 2


def train(model, jit=untraced, steps=3, **options):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, **options)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, **options)
        optimizer.step()
        return loss.detach()

    return [step(batch(index)) for index in range(steps)], state_of(model)


def state_of(model):
    def local(tensor):
        return tensor.to_local() if hasattr(tensor, "to_local") else tensor

    with torch.no_grad():
        return [(local(each).detach().clone(), local(each.grad)) for each in (*model.parameters(), *model.buffers())]


@functools.cache
def mesh():
    return dist.init_device_mesh("cpu", (2,))
