"""Capture goes on around a break in a branch or a loop."""

import os
import zlib

import torch
from pieces import fold, vec
from torch import nn

from differential import case, probe


@case(compiles=3)
def test_branch_on_a_value(jit):
    f = jit(fold)
    return [f(vec() * k) for k in (1, -5, 2, -7)]


@case(compiles=2)
def test_opaque_call_result_feeds_the_next_graph(jit):
    f = jit(lambda x: probe(probe(x) + 1) * (os.getpid() > 0))
    return f(vec()), f(-vec())


@case(compiles=4)
def test_opaque_call_result_changes_every_time(jit):
    @jit
    def f(x):
        x = probe(x) * 2
        digest = zlib.crc32(x.numpy().tobytes())
        return probe(x) + digest % 1000

    return [f(vec() * k) for k in range(12)]


@case(breaks=["tensor-branch"])
def test_in_a_for_loop_with_continue_break_and_else(jit):
    @jit
    def f(x, limit):
        for i in range(5):
            x = probe(x) + i
            if x.sum() < 4:
                continue
            if x.sum() > limit:
                break
            x = probe(x) * 2
        else:
            x = probe(x) - 100
        return probe(x), i

    return f(vec(), 20), f(vec(), 10_000)


@case(compiles=6)
def test_while_until_converged(jit):
    @jit
    def root(a):
        x = probe(a)
        while (x * x - a).abs().max() > 1e-4:
            x = (probe(x) + a / x) / 2
        return probe(x)

    return root(torch.tensor([2.0, 9.0])), root(torch.tensor([100.0, 0.5]))


@case(breaks=["tensor-branch"])
def test_in_nested_loops_over_zip_enumerate_and_items(jit):
    @jit
    def f(x, weights):
        out = {}
        for i, (name, weight) in enumerate(weights.items()):
            for a, b in zip((1, 2), reversed([3, 4])):
                x = fold(x * weight + a) + b
            out[name] = probe(x) + i
        return out

    return f(vec(), {"p": 2.0, "q": -1.0})


@case(compiles=14)
def test_five_thousand_iterations(jit):
    @jit
    def f(x):
        for i in range(5000):
            x = probe(x) + i % 3
            if x.sum() > 50:
                x = probe(x) - 20
        return x

    return f(vec())


@case(compiles=12)
def test_in_a_loop_over_many_layers(jit):
    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(30))

    @jit
    def f(x):
        for layer in layers:
            x = layer(probe(x))
            if x.isnan().any():
                raise FloatingPointError
        return probe(x)

    return f(vec())


@case(compiles=12)
def test_decoding_loop_with_a_growing_list(jit):
    table = torch.eye(40).roll(1, 1)

    @jit
    def decode(token):
        tokens = []
        while token != 30:
            token = probe(table[token]).argmax().item()
            tokens.append(token)
        return tokens

    return decode(2)
