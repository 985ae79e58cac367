"""What doesn't matter doesn't recompile."""

import dataclasses

from pieces import vec
from torch import nn

from differential import case, probe


@case(whole=True, compiles=1)
def test_new_instances_of_a_module_class(jit):
    class Block(nn.Module):
        def __init__(self, index):
            super().__init__()
            self.index, self.linear = index, nn.Linear(3, 3)

        def forward(self, x):
            return self.linear(probe(x)).relu()

    return [jit(Block(index))(vec()) for index in range(12)]


@case(whole=True, compiles=1)
def test_fresh_but_equal_arguments(jit):
    @dataclasses.dataclass
    class Options:
        dims: list
        mode: str

    f = jit(lambda x, options, post: post(getattr(probe(x), options.mode)(options.dims)))
    return [f(vec() * k, Options([0], "".join(["s", "um"])), lambda y: y + 1) for k in range(12)]


@case(whole=True, compiles=1)
def test_unread_values_change(jit):
    f = jit(lambda batch, unused: probe(batch["x"]) * 2)
    return [f({"x": vec(), "path": f"{k}.png", f"extra{k}": k}, [None] * k) for k in range(12)]


@case(whole=True, compiles=2)
def test_values_only_passed_through(jit):
    f = jit(lambda x, request: (probe(x) * 2, request))
    return [f(vec(), f"request-{k}") for k in range(12)]


@case(whole=True, compiles=2)
def test_earlier_graphs_are_reused(jit):
    f = jit(lambda x, negate: -probe(x) if negate else probe(x) + 1)
    return [f(vec(), k % 2 == 0) for k in range(12)]
