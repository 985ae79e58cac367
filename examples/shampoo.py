"""Shampoo, with a Python step counter and a branch on it. Its `step` compiles three times, however long it runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

import tracer
from examples.clippy import Clippy


@dataclasses.dataclass
class _Block:
    """Shampoo's state for one block of a parameter: a Kronecker factor and its inverse root per axis."""

    factors: list[Tensor]
    roots: list[Tensor]
    squares: Tensor
    momentum: Tensor

    @classmethod
    def like(cls, block: Tensor) -> _Block:
        factors = [block.new_zeros(size, size) for size in block.shape]
        return cls(
            factors,
            [torch.eye(size, device=block.device) for size in block.shape],
            torch.zeros_like(block),
            torch.zeros_like(block),
        )


class Shampoo(Clippy):
    """Blocked Shampoo with Adam grafting, momentum and Clippy's shrinkage."""

    def __init__(self, params: Iterable[Tensor], lr: float, block: int, frequency: int) -> None:
        super().__init__(params, lr, block=block, frequency=frequency, beta2=0.99, momentum=0.9, eps=1e-2, step=0)

    @staticmethod
    def _blocks(tensor: Tensor, size: int) -> list[Tensor]:
        blocks = [tensor]
        for axis in range(tensor.dim()):
            blocks = [piece for block in blocks for piece in block.split(size, axis)]
        return blocks

    @staticmethod
    def _inverse_root(matrix: Tensor, root: int, eps: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * (values.clamp(min=0) + eps * values.max()).pow(-1 / root) @ vectors.T

    def _direction(self, group: dict[str, Any], grad: Tensor, state: _Block) -> Tensor:
        beta2 = group["beta2"]
        correction = 1 - beta2 ** group["step"]
        for axis, factor in enumerate(state.factors):
            others = [other for other in range(grad.dim()) if other != axis]
            factor.lerp_(torch.tensordot(grad, grad, dims=(others, others)), 1 - beta2)
        if group["step"] % group["frequency"] == 0:
            for factor, root in zip(state.factors, state.roots, strict=True):
                root.copy_(self._inverse_root(factor / correction, 2 * grad.dim(), group["eps"]))
        direction = grad
        for root in state.roots:
            direction = torch.tensordot(direction, root, dims=([0], [0]))
        state.squares.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        adam = grad / ((state.squares / correction).sqrt() + 1e-8)
        direction = direction * (adam.norm() / (direction.norm() + 1e-16))
        return state.momentum.mul_(group["momentum"]).add_(direction).clone()

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            group["step"] += 1
            params, directions = [], []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                grads = self._blocks(parameter.grad, group["block"])
                state = self.state[parameter]
                if not state:
                    state["blocks"] = [_Block.like(grad) for grad in grads]
                params += self._blocks(parameter, group["block"])
                directions += [self._direction(group, *pair) for pair in zip(grads, state["blocks"], strict=True)]
            self._descend(group, directions, params)


def main(steps: int = 60) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 1))
    optimizer = Shampoo(model.parameters(), lr=0.003, block=32, frequency=5)
    step = tracer.trace(optimizer.step)
    inputs = torch.randn(256, 16)
    targets = inputs[:, :1].sin() + inputs[:, 1:2]
    for index in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        step()
        if index % 10 == 0:
            print(f"step {index:3}  loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
