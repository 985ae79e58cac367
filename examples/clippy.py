"""A hand-written optimizer, and the 79 parameters of a production recommender for it to work on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_SHAPES = """
50 23 38 5 100 50 77 100 100 96 78 100 100 97 819x732 204 64 204 64x204 204 204x160 204 64 204 64x204 204 204 64 204
64x204 204 204x72 204 64 64x204 768x2675 768x2048 768 4096 4096x256 64 2675 1536x4096 4096 1840 2048x2675 2048 2048
768 256 768x2048 4096 104 768 1024 2048 768x2675 2675 256 768 256x768 64 1536 2048 3360 768 768x2048 256 104x256
2675 768 2048 1024 64x612 128 308x256 1 512 512
"""
_STRIDES = {42: (22320, 1)}
"""One block is a slice of a wider matrix."""


def recommender_parameters(device: str = "cpu") -> list[nn.Parameter]:
    parameters = []
    for index, text in enumerate(_SHAPES.split()):
        shape = [int(size) for size in text.split("x")]
        values = (torch.randn(shape) * 0.05).to(device)
        if index in _STRIDES:
            values = torch.empty_strided(shape, _STRIDES[index], device=device).copy_(values)
        parameters.append(nn.Parameter(values))
    return parameters


class Clippy(torch.optim.Optimizer):
    """Gradient descent that shrinks each tensor's rate, so that no weight moves far for its size."""

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 1e-5, **defaults: Any) -> None:
        params = list(params)
        super().__init__(
            params, {"lr": torch.tensor(lr, device=params[0].device), "weight_decay": weight_decay, **defaults}
        )
        self._gamma1, self._gamma2 = 0.5, 0.01

    def _shrunk_rates(self, directions: list[Tensor], params: list[Tensor], alpha: Tensor) -> Sequence[Tensor]:
        moves = torch._foreach_mul(directions, alpha)
        limits = torch._foreach_abs(params)
        torch._foreach_mul_(limits, self._gamma1)
        torch._foreach_add_(limits, self._gamma2)
        torch._foreach_div_(moves, limits)
        shrinkage = torch._foreach_norm(moves, float("inf"))
        torch._foreach_maximum_(shrinkage, 1.0)
        rates = torch.split(alpha.repeat(len(params)), 1)
        torch._foreach_div_(rates, shrinkage)  # Writes through views of one tensor.
        return rates

    def _descend(self, group: dict[str, Any], directions: list[Tensor], params: list[Tensor]) -> None:
        rates = self._shrunk_rates(directions, params, -group["lr"])
        if group["weight_decay"] != 0.0:
            torch._foreach_add_(directions, params, alpha=group["weight_decay"])
        torch._foreach_mul_(directions, rates)
        torch._foreach_add_(params, directions)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None]
            self._descend(group, [p.grad for p in params], params)
