"""Capture goes on around a break at any depth, and in the middle of an expression."""

import os

from pieces import fold, vec
from torch import nn

from differential import case, probe


@case(compiles=3)
def test_five_calls_deep_costs_one_break(jit):
    def wrap(inner, k):
        return lambda x: probe(inner(probe(x) + k)) * k

    f = jit(wrap(wrap(wrap(wrap(fold, 2), 3), 4), 5))
    return f(vec()), f(vec() - 50)


@case(breaks=["tensor-branch"])
def test_same_helper_from_several_callers(jit):
    def left(x):
        return probe(fold(x)) + 10

    def right(x):
        return probe(fold(x)) * 3

    return jit(lambda x: left(x) - right(left(x)) + fold(x))(vec())


@case(breaks=["tensor-branch"])
def test_recursion_of_data_dependent_depth(jit):
    def halve(x):
        if x.abs().max() < 1:
            return probe(x), 0
        y, depth = halve(probe(x) / 2)
        return probe(y) + x, depth + 1

    f = jit(halve)
    return f(vec()), f(vec() * 8)


@case(breaks=["tensor-branch"])
def test_in_the_middle_of_an_expression(jit):
    def combine(a, b, *rest, scale, **named):
        return probe(a) + b * scale, rest, named

    f = jit(
        lambda x: [x + 1, combine(x.sin(), fold(x), *[x, fold(-x)], scale=fold(x).add(fold(x)), tag={"k": fold(x)})]
    )
    return f(vec())


@case(breaks=["tensor-branch"])
def test_in_boolean_operators(jit):
    f = jit(lambda x: (probe(x).sum() > 0 and probe(x).max(), x.min() > 0 or probe(x), not x.any(), 0 < x[0] < x[2]))
    return f(vec()), f(-vec())


@case(breaks=["tensor-branch"])
def test_under_super_init_and_property(jit):
    class Base:
        def __init__(self, x):
            self.x = fold(x)

        @property
        def value(self):
            return fold(self.x)

    class Child(Base):
        def __init__(self, x):
            super().__init__(probe(x) * 2)
            self.y = probe(super().value)

    return jit(lambda x: probe(Child(x).y))(vec())


@case(breaks=["tensor-branch"])
def test_cells_and_aliases_survive_a_break(jit):
    @jit
    def f(x):
        items = []
        alias, total = {"items": items}, x

        def add(y):
            nonlocal total
            total = fold(total) + y
            items.append(total)

        add(1)
        total = probe(total) * 2
        add(2)
        return total, alias["items"], alias["items"] is items

    return f(vec())


@case(breaks=["tensor-branch"])
def test_local_unbound_on_one_side_of_a_break(jit):
    @jit
    def f(x):
        if probe(x).sum() > 0:
            y = probe(x) * 2
        os.getpid()
        try:
            return y
        except UnboundLocalError:
            return probe(x) - 1

    return f(vec()), f(-vec())


@case(breaks=["native-call"])
def test_opaque_call_mutates_what_was_already_read(jit):
    @jit
    def f(x, buffer):
        before = probe(x) * buffer[0]
        read_end, write_end = os.pipe()
        os.write(write_end, b"\x07")
        os.readv(read_end, [buffer])
        os.close(read_end)
        os.close(write_end)
        return before, probe(x) * buffer[0]

    return f(vec(), bytearray([2]))


@case(breaks=["tensor-branch"])
def test_gradients_flow_across_breaks(jit):
    model = nn.Linear(3, 3)
    x = vec().requires_grad_()
    jit(lambda x: fold(model(fold(x))).sum())(x).backward()
    return x.grad, model.weight.grad
