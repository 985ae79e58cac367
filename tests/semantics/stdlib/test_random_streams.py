"""Random streams stay those of plain Python."""

import random

import numpy as np
import torch
from pieces import vec

from differential import case, probe


@case(whole=True)
def test_shuffle_differs_between_calls(jit):
    @jit
    def f(x):
        order = [0, 1, 2]
        random.shuffle(order)
        return probe(x)[order]

    return [f(vec()) for _ in range(5)], random.random()


@case(whole=True)
def test_numpy_random_stream(jit):
    f = jit(lambda x: probe(x) + torch.from_numpy(np.random.rand(3)).float())
    return f(vec()), f(vec()), np.random.rand(), torch.rand(1)


@case(whole=True, compiles=1)
def test_torch_random_stream(jit):
    @jit
    def f(x):
        torch.rand(5)  # Unused, but it advances the stream.
        return probe(x) + torch.randn(3), torch.randperm(4), torch.dropout(x, 0.5, True)

    return f(vec()), f(vec()), torch.rand(2)


@case(breaks=["mode-change"])
def test_torch_seed_and_explicit_generator(jit):
    @jit
    def f(x, generator):
        first = probe(x) + torch.rand(3)
        torch.manual_seed(5)
        return first, probe(x) + torch.rand(3), torch.rand(3, generator=generator)

    generator = torch.Generator().manual_seed(1)
    return f(vec(), generator), f(vec(), generator), torch.rand(1, generator=generator)
