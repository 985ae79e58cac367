"""The higher-order operators, which run subgraphs: `torch.func` transforms and control flow.

Each is a module that hands its subgraphs to torch's real construct, so it is right when run uncompiled, and AOTAutograd
traces through it. A subgraph takes its parameters and then the values that it has captured.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.flex_attention import flex_attention
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule

from tracer.ir.graph import HigherOrder

Tensors = Sequence[Tensor]


def accept_fake_mode(kind: type[FakeTensorMode]) -> None:
    """Registers a subclass of FakeTensorMode with higher-order operators, which look modes up by their exact class."""
    for construct in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop, flex_attention):
        rules = construct.python_key_table
        if kind not in rules and FakeTensorMode in rules:
            construct.py_impl(kind)(rules[FakeTensorMode])


class Cond(HigherOrder):
    def forward(self, condition: Tensor, captured: Sequence[Any]) -> Any:
        return torch.ops.higher_order.cond(condition, self.function(0), self.function(1), tuple(captured))


class WhileLoop(HigherOrder):
    def forward(self, carried: Tensors, captured: Sequence[Any]) -> Any:
        test = self.function(0)
        loop = torch.ops.higher_order.while_loop
        return loop(lambda *state: test(*state)[0], self.function(1), tuple(carried), tuple(captured))


class Vmap(HigherOrder):
    def __init__(self, body: GraphModule, in_dims: Sequence[int], out_dims: Sequence[int | None], randomness: str):
        super().__init__(body)
        self.options: Any = tuple(in_dims), tuple(out_dims), randomness

    def forward(self, batches: Tensors, captured: Sequence[Any]) -> Any:
        return torch.vmap(self.function(0, captured), *self.options)(*batches)


class Derivative(HigherOrder):
    """The base of the operators that differentiate a subgraph.

    The subgraph takes the primals and the other arguments. It gives `count` results, and then auxiliary ones.
    """

    def __init__(self, body: GraphModule, count: int) -> None:
        super().__init__(body)
        self.count = count

    def of_primals(self, others: Tensors, captured: Sequence[Any]) -> Callable[..., Any]:
        body = self.function(0, captured)

        def split(*primals: Tensor) -> Any:
            results = body(*primals, *others)
            return results[: self.count], results[self.count :]

        return split


class Grad(Derivative):
    def forward(self, primals: Tensors, others: Tensors, captured: Sequence[Any]) -> Any:
        def scalar(primals: Tensors, others: Tensors) -> Any:
            (value,), auxiliary = self.of_primals(others, captured)(*primals)
            return value, auxiliary

        gradients, (value, auxiliary) = torch.func.grad_and_value(scalar, has_aux=True)(tuple(primals), tuple(others))
        return gradients, (value,), auxiliary


class Jvp(Derivative):
    def forward(self, primals: Tensors, others: Tensors, captured: Sequence[Any], tangents: Tensors) -> Any:
        return torch.func.jvp(self.of_primals(others, captured), tuple(primals), tuple(tangents), has_aux=True)


class Vjp(Derivative):
    """`torch.func.vjp`. A graph can't hold the function that it returns, so each product reruns the forward pass."""

    def forward(self, primals: Tensors, others: Tensors, captured: Sequence[Any], cotangents: Any = None) -> Any:
        results, pull_back, auxiliary = torch.func.vjp(self.of_primals(others, captured), *primals, has_aux=True)  # type: ignore[misc]
        return (results, auxiliary) if cotangents is None else pull_back(tuple(cotangents))


class FlexAttention(HigherOrder):
    """The subgraphs are `score_mod` and `mask_mod`. `blocks` is all of a block mask but the latter."""

    def __init__(self, score: GraphModule, mask: GraphModule, scale: float, options: dict[str, Any]) -> None:
        super().__init__(score, mask)
        self.scale, self.options = scale, tuple(options.items())

    def forward(
        self, operands: Tensors, blocks: Sequence[Any], for_score: Sequence[Any], for_mask: Sequence[Any]
    ) -> Any:
        score, mask = self._only_result(0), self._only_result(1)
        arguments: Any = score, (*blocks, mask), self.scale, dict(self.options), tuple(for_score), tuple(for_mask)
        return flex_attention(operands[0], operands[1], operands[2], *arguments)

    def _only_result(self, index: int) -> Callable[..., Any]:
        function = self.function(index)
        return lambda *args: function(*args)[0]
