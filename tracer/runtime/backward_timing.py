"""Times the part of a later backward pass that belongs to one call.

That part lasts from when autograd reaches one of the call's results until it reaches another watched call's, or ends.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tracer.runtime.kernel_timing import kernels_timed, wait_for_gpu

_running = contextlib.ExitStack()
"""Ends the part that is being timed, when it is closed."""


def watch(result: Any, report: Callable[[float], None] | None = None, times_kernels: bool = False) -> None:
    """Has the first backward pass through `result` report its time, or those of its kernels."""
    is_pending = True

    def begin(gradients: Any) -> None:
        nonlocal is_pending
        if not is_pending:
            return
        is_pending = False
        _end()
        if times_kernels:
            _running.enter_context(kernels_timed())
        if report is not None:
            began = time.perf_counter()
            _running.push(lambda error, *_: None if error else report(time.perf_counter() - began))
        torch.autograd.Variable._execution_engine.queue_callback(_end)

    with torch._C.DisableTorchFunction():
        for tensor in tree_leaves(result):
            if issubclass(type(tensor), torch.Tensor) and tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(begin)


def _end() -> None:
    wait_for_gpu()
    _running.close()


def abandon() -> None:
    """Drops the timing of a backward pass that has raised, and so never ended."""
    _running.__exit__(RuntimeError, RuntimeError("the backward pass never ended"), None)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
