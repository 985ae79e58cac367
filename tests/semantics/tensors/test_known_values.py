"""Python can look into a small CPU tensor that doesn't depend on data, with no graph break."""

import math

import pytest
import torch
from torch import nn

from differential import compare_scenario, compare_with_eager


class Periodic(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("ready", torch.tensor([False]))

    def forward(self, x):
        if not self.ready:
            self.ready.fill_(True)
            x = x + 100
        self.steps += 1
        return x * 2 if int(self.steps) % 3 == 0 else x + self.steps


def test_a_counter_costs_a_segment_for_each_side():
    capture = compare_with_eager(Periodic(), torch.ones(3), calls=10)
    assert capture.is_whole and capture.compilations == 3, capture


def test_a_counter_that_is_changed_through_another_tensor():
    def scenario(jit):
        module, both = Periodic(), torch.tensor([0, 0])

        @jit
        def f(x, other):
            other.add_(1)
            return module(x)

        results = [f(torch.ones(3), both) for _ in range(4)]
        module.steps = both[0]
        return results, [f(torch.ones(3), both) for _ in range(4)]

    assert set(compare_scenario(scenario).breaks) == {"tensor-branch"}


def test_a_counter_that_takes_in_data_is_not_known_ahead():
    def f(module, x):
        module.steps.view(1).add_(x.long().sum())
        return module(x)

    assert set(compare_with_eager(f, Periodic(), torch.ones(4), calls=4).breaks) == {"tensor-branch"}


def test_an_argument_is_no_counter():
    def halve(x):
        while x > 1:
            x = x / 2
        return x

    capture = compare_scenario(lambda jit: [jit(halve)(torch.tensor(2.0**n)) for n in range(1, 9)])
    assert capture.compilations <= 3


def through_a_view(x):
    sizes = torch.tensor([1, 2, 3])
    sizes[1:].mul_(2)
    return x * 2 if sizes.sum() > 10 else x


def in_place(x):
    sizes = torch.tensor([[1, 2], [3, 4]])
    sizes += 1
    return x * sizes[0, 1].item(), sizes.t().tolist()


def under_autocast(x):
    weights = torch.tensor([[1.001, 1.001]])
    with torch.autocast("cpu"):
        product = weights @ weights.T
    return x * product.item()


def transposed_in_place(x):
    sizes = torch.tensor([[1, 2], [3, 4]])
    sizes.t_()
    return x * sizes[0, 1].item()


def written_with_data(x):
    total = torch.zeros(2)
    first = total[0]
    total += x.sum()
    return x * first.item()


def past_its_view(x):
    return x * torch.arange(4)[2:].as_strided((1,), (1,), 1).item()


@pytest.mark.parametrize(
    "program",
    [
        lambda x: sum(x * i for i in range(int(torch.tensor([1, 2]).sum()))),
        lambda x: x.sum(dim=torch.arange(x.dim()).tolist()),
        lambda x: x * 2 if torch.tensor(x.shape).prod() > 3 else x,
        lambda x: [x * math.exp(rate.item()) for rate in torch.linspace(0, 1, 3) if rate > 0],
        lambda x: x * [5, 6, 7][torch.tensor([3, 9, 1]).argmax()],
        lambda x: x + 1 if torch.is_nonzero(torch.ones(1)) else x,
        lambda x: x * torch.arange(6).view(2, 3)[:, 1:].max(1).values[0].item(),
        in_place,
    ],
)
def test_constants_are_read_while_tracing(program):
    capture = compare_with_eager(program, torch.rand(2, 3), calls=2)
    assert capture.is_whole and capture.compilations == 1, capture
    assert not capture.graphs[0].graph.find_nodes(op="call_method", target="item")


@pytest.mark.parametrize(
    "program", [through_a_view, under_autocast, transposed_in_place, written_with_data, past_its_view]
)
def test_values_that_are_no_longer_known(program):
    assert compare_with_eager(program, torch.rand(2, 3), calls=2).runs


def test_a_random_tensor_is_no_constant():
    capture = compare_with_eager(lambda x: x * torch.rand(2).sum().item(), torch.ones(3), calls=3)
    assert capture.is_whole and capture.compilations == 1, capture


def test_a_tensor_of_changing_sizes_is_worked_out_in_the_prologue():
    def f(x):
        return x * 2 if torch.tensor(x.shape).prod() > 12 else x + 1

    capture = compare_scenario(lambda jit: [jit(f)(torch.ones(n, 3)) for n in range(2, 12)])
    assert capture.is_whole and capture.compilations == 3, capture
