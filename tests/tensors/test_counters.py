"""A branch on state in a one-element CPU tensor is a guard."""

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
