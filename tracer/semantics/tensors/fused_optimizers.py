"""Polyfills for the kernels of `fused=True` optimizers, which spell out their arithmetic in `_foreach` operators.

AOTAutograd can't take the kernels themselves, and they would specialise the learning rate. Inductor fuses the
arithmetic again. Like the kernels, it works in float32 at least, and changes nothing if `found_inf` is set.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tracer.semantics.registry import models_each
from tracer.semantics.space import CallSpace
from tracer.variables import VariableTracker

Tensors = Any


def _wide(tensors: Tensors) -> Tensors:
    return [tensor.float() if tensor.dtype.itemsize < 4 else tensor for tensor in tensors]


def _store(targets: Tensors, values: Tensors, found_inf: Tensor | None) -> None:
    if found_inf is not None:
        skips = found_inf.reshape(()) == 1
        values = [torch.where(skips, target, value) for target, value in zip(targets, values, strict=True)]
    torch._foreach_copy_(targets, values)


def _direction(
    grads: Tensors, weights: Tensors, decay: float, maximize: bool, grad_scale: Tensor | None, found_inf: Tensor | None
) -> Tensors:
    values = _wide(grads)
    if grad_scale is not None:
        values = torch._foreach_div(values, grad_scale.reshape(()))
        _store(grads, values, found_inf)
    values = torch._foreach_neg(values) if maximize else values
    return torch._foreach_add(values, weights, alpha=decay) if decay != 0 else values


def _adam(
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors,
    steps: Tensors,
    *,
    lr: Any,
    beta1: Any,
    beta2: Any,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    decoupled: bool = False,
) -> None:
    weights = _wide(params)
    direction = _direction(grads, weights, 0 if decoupled else weight_decay, maximize, grad_scale, found_inf)
    if weight_decay != 0 and decoupled:
        weights = torch._foreach_mul(weights, 1 - lr * weight_decay)
    mean = torch._foreach_lerp(_wide(means), direction, 1 - beta1)
    square = torch._foreach_addcmul(torch._foreach_mul(_wide(squares), beta2), direction, direction, 1 - beta2)
    _store(means, mean, found_inf)
    _store(squares, square, found_inf)
    if amsgrad:
        square = torch._foreach_maximum(_wide(peaks), square)
        _store(peaks, square, found_inf)
    counts = [step.double() for step in steps]
    spread = torch._foreach_div(torch._foreach_sqrt(square), [(1 - beta2**count).sqrt() for count in counts])
    moves = torch._foreach_mul(mean, [lr / (1 - beta1**count) for count in counts])
    _store(params, torch._foreach_addcdiv(weights, moves, torch._foreach_add(spread, eps), -1), found_inf)


def _adamw(*lists: Tensors, **options: Any) -> None:
    _adam(*lists, **options, decoupled=True)


def _sgd(
    params: Tensors,
    grads: Tensors,
    buffers: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    weights = _wide(params)
    direction = _direction(grads, weights, weight_decay, maximize, grad_scale, found_inf)
    if momentum != 0:
        trend = direction
        if not is_first_step:
            trend = torch._foreach_add(torch._foreach_mul(_wide(buffers), momentum), direction, alpha=1 - dampening)
        _store(buffers, trend, found_inf)
        direction = torch._foreach_add(direction, trend, alpha=momentum) if nesterov else trend
    _store(params, torch._foreach_sub(weights, torch._foreach_mul(direction, lr)), found_inf)


def _adagrad(
    params: Tensors,
    grads: Tensors,
    sums: Tensors,
    steps: Tensors,
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    weights = _wide(params)
    direction = _direction(grads, weights, weight_decay, maximize, grad_scale, found_inf)
    total = torch._foreach_addcmul(_wide(sums), direction, direction)
    _store(sums, total, found_inf)
    moves = torch._foreach_mul(direction, [lr / (1 + (step.double() - 1) * lr_decay) for step in steps])
    spread = torch._foreach_add(torch._foreach_sqrt(total), eps)
    _store(params, torch._foreach_addcdiv(weights, moves, spread, -1), found_inf)


_ARITHMETIC = {
    torch._fused_adam_: _adam,
    torch._fused_adamw_: _adamw,
    torch._fused_sgd_: _sgd,
    torch._fused_adagrad_: _adagrad,
}


@models_each(*_ARITHMETIC)
def _fused(space: CallSpace, kernel: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    return space.apply(_ARITHMETIC[kernel], *args, **kwargs)  # type: ignore[arg-type]
