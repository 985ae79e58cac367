"""Times the part of a later backward pass that belongs to one call.

That part begins when autograd reaches one of the call's results. It lasts until autograd reaches one of the call's
arguments or another watched call's result, or ends.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.runtime.kernel_timing import kernels_timed, wait_for_gpu

_thread = threading.local()
"""Its `part` is the one that began last on this thread."""


class _Part:
    def __init__(self, report: Callable[[float], None] | None) -> None:
        self._report = report
        self._profile = contextlib.ExitStack()
        self._began = 0.0
        self.task: int | None = None
        """The backward pass that it is a part of, once it has begun."""
        self._is_over = False

    def begin(self, gradients: Any) -> None:
        if self.task is not None:
            return
        self.task = torch._C._current_graph_task_id()
        if (earlier := getattr(_thread, "part", None)) is not None:
            earlier.end(is_whole=earlier.task == self.task)
        _thread.part = self
        torch.autograd.Variable._execution_engine.queue_callback(self.end)
        if self._report is None:
            self._profile.enter_context(kernels_timed())
        wait_for_gpu()
        self._began = time.perf_counter()

    def end(self, gradients: Any = None, is_whole: bool = True) -> None:
        if self.task is None or self._is_over:
            return
        self._is_over = True
        self._profile.close()
        if is_whole and self._report is not None:
            wait_for_gpu()
            self._report(time.perf_counter() - self._began)


def watch(results: Sequence[Any], arguments: Sequence[Any], report: Callable[[float], None] | None) -> None:
    """Has the first backward pass between these autograd nodes report its time, or else those of its kernels."""
    part, own = _Part(report), [node for node in results if node not in arguments]
    for node in own:
        node.register_prehook(part.begin)
    for node in arguments if own else ():
        node.register_prehook(part.end)


def abandon() -> None:
    """Drops the timing of a backward pass that has raised, and so never ended."""
    if (part := getattr(_thread, "part", None)) is not None and torch._C._current_graph_task_id() == -1:
        part.end(is_whole=False)
