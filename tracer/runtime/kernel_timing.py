"""Times the kernels in Inductor's generated modules with Python's profile hook, so that the code needn't be changed."""

from __future__ import annotations

import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from tracer import events


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()


def with_kernels_timed(graph: Callable[..., Any], *inputs: Any) -> Any:
    with kernels_timed():
        return graph(*inputs)


@contextlib.contextmanager
def kernels_timed() -> Iterator[None]:
    """Emits `KernelsRan` for the generated code that this thread runs. It does nothing under another profiler."""
    if sys.getprofile() is not None:
        yield
        return
    sys.setprofile(profile := _Profile())
    try:
        yield
    finally:
        profile.is_over = True  # A backward pass on a GPU may end on another thread than it began on.
        if sys.getprofile() is profile:
            sys.setprofile(None)


class _Profile:
    """Adds up the time of the calls that each line of a generated `call` makes."""

    def __init__(self) -> None:
        self.is_over = False
        self._frame: FrameType | None = None
        self._seconds = collections.defaultdict[int, float](float)
        self._began, self._uses_gpu = 0.0, torch.cuda.is_initialized()

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.is_over:
            sys.setprofile(None)
        elif self._frame is None:
            if event == "call" and frame.f_code.co_name == "call" and "extern_kernels" in frame.f_globals:
                self._frame = frame
        elif event == "return" and frame is self._frame:
            events.emit(events.KernelsRan(frame.f_code.co_filename, dict(self._seconds)))
            self._frame = None
            self._seconds.clear()
        elif (frame if event.startswith("c_") else frame.f_back) is self._frame:
            if self._uses_gpu:
                wait_for_gpu()
            if event.endswith("call"):
                self._began = time.perf_counter()
            else:
                self._seconds[self._frame.f_lineno] += time.perf_counter() - self._began
