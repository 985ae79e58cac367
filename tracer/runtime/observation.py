"""Follows the calls of traced functions while something listens, and times them.

To measure the gain, the program's own calls take turns: some run traced and some as plain Python. Both do the same, so
nothing has to run twice. An eager turn would hide a recompilation. So a call only gets one once its arguments have
passed a segment's guards, and not if their sizes are new to a function that may still compile for that after a break.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import gc
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import torch

from tracer import events
from tracer._native import RUN_UNHOOKED
from tracer.events import Called, FellBack, SegmentInfo
from tracer.runtime import backward_timing
from tracer.runtime.kernel_timing import wait_for_gpu, with_kernels_timed
from tracer.runtime.segment import Segment
from tracer.torch_compat.modes import has_saved_tensor_hooks


class Turn(enum.Enum):
    """How a call is run, and what is measured of it."""

    TRACED = "t"
    EAGER = "e"
    KERNELS = "k"
    UNTIMED = "-"


_TURNS = tuple(map(Turn, "tetek" + "tttteeeek" * 12))
"""The turns of the calls that start with one segment. Short programs need both figures early. Later the turns come in
runs, since the first call after a switch finds the processor's caches cold. After these, all calls are traced."""
_MOST_KERNEL_TIMINGS = 16
_MOST_OBJECTS = 256
_NOT_DATA = (type, ModuleType, FunctionType, torch.nn.Module, torch.optim.Optimizer)


@dataclass
class _Progress:
    """How far the measuring of one segment has come."""

    turns: int = 0
    kernel_timings: int = 0
    is_settled: bool = True
    """Whether the last call that started here compiled nothing."""
    traced_sizes: set[tuple[Any, ...]] = field(default_factory=set)
    takes_new_sizes: bool = False
    """Whether the last traced call with new sizes compiled nothing."""

    def note(self, call: _Call) -> None:
        self.is_settled = not call.has_compiled
        if call.turn not in (Turn.EAGER, Turn.UNTIMED) and call.sizes not in self.traced_sizes:
            self.takes_new_sizes = self.is_settled
            self.traced_sizes.add(call.sizes)

    def expects_no_compilation(self, call: _Call) -> bool:
        return self.is_settled and (self.takes_new_sizes or call.sizes in self.traced_sizes)


@dataclass
class _Call:
    called: Called
    sizes: tuple[Any, ...] = ()
    histories: tuple[Any, ...] = ()
    """The shape of each tensor among the arguments, and the `grad_fn` of those that have one."""
    turn: Turn | None = None
    """None until the first segment is found."""
    start: SegmentInfo | None = None
    seconds: float = 0.0
    has_compiled: bool = False
    fallback: FellBack | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


_thread = _Thread()
_measurements: list[weakref.WeakKeyDictionary[SegmentInfo, _Progress]] = []


@contextlib.contextmanager
def measuring_gain() -> Iterator[None]:
    """Lets calls take turns inside the block."""
    _measurements.append(weakref.WeakKeyDictionary())
    try:
        yield
    finally:
        _measurements.pop()
        backward_timing.abandon()


def is_in_eager_turn() -> bool:
    return bool(_thread.calls) and _thread.calls[-1].turn is Turn.EAGER


def begin_call(called: Called, arguments: Any) -> None:
    events.emit(called)
    call = _Call(called)
    if _measurements:
        backward_timing.abandon()
        with torch._C.DisableTorchFunction():
            tensors = _tensors_in(arguments)
            call.sizes = tuple(tensor.shape for tensor in tensors if not tensor.is_nested)
            call.histories = _histories_of(tensors)
        wait_for_gpu()
    _thread.calls.append(call)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors among the nearest objects that a value refers to. This runs none of the program's code."""
    nearest = [value]
    for each in nearest:
        if len(nearest) < _MOST_OBJECTS and not issubclass(type(each), (torch.Tensor, *_NOT_DATA)):
            nearest += gc.get_referents(each)[:_MOST_OBJECTS]
    return [each for each in nearest if issubclass(type(each), torch.Tensor)]


def _histories_of(tensors: list[torch.Tensor]) -> tuple[Any, ...]:
    with torch._C.DisableTorchFunction():
        return tuple(tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None)


def graph_to_run(segment: Segment) -> Any:
    """Gives the segment's graph, or one that times its kernels, or RUN_UNHOOKED for an eager turn."""
    if not _thread.calls or segment.info is None:
        return segment.graph
    call = _thread.calls[-1]
    if call.turn is None:
        call.start, call.turn = segment.info, _next_turn(call, segment.info)
    if call.turn is Turn.EAGER:
        return RUN_UNHOOKED
    if _measurements and segment.graph is not None and (call.has_compiled or call.turn is Turn.KERNELS):
        progress = _progress_of(segment.info)
        progress.kernel_timings += 1
        if progress.kernel_timings <= _MOST_KERNEL_TIMINGS:
            return functools.partial(with_kernels_timed, segment.graph)
    return segment.graph


def _progress_of(segment: SegmentInfo) -> _Progress:
    return _measurements[-1].setdefault(segment, _Progress())


def _next_turn(call: _Call, start: SegmentInfo) -> Turn:
    if not _measurements:
        return Turn.TRACED
    progress = _progress_of(start)
    if progress.turns >= len(_TURNS):
        return Turn.UNTIMED
    # A checkpoint must run the same graphs both times, and an outer call that is being timed must be traced throughout.
    is_bound = has_saved_tensor_hooks() or any(not outer.has_compiled for outer in _thread.calls[:-1])
    if is_bound or call.has_compiled:
        return Turn.TRACED
    if _TURNS[progress.turns] is Turn.EAGER and not progress.expects_no_compilation(call):
        return Turn.TRACED
    progress.turns += 1
    return _TURNS[progress.turns - 1]


def note_compilation() -> None:
    for call in _thread.calls:
        call.has_compiled = True


def note_run(ran: events.Ran) -> None:
    if _thread.calls:
        call = _thread.calls[-1]
        call.seconds += ran.guard_seconds + ran.run_seconds + ran.native_seconds
        call.fallback = None  # It was a callback's, and its time is part of the native call's.
    events.emit(ran)


def note_fallback(fallback: FellBack) -> None:
    if _thread.calls:
        call = _thread.calls[-1]
        call.fallback, call.turn = fallback, call.turn or Turn.TRACED
    events.emit(fallback)


def end_call(result: Any, own_seconds: float) -> None:
    """`result` is the exception, if the call has raised one."""
    call = _thread.calls.pop()
    call.seconds += own_seconds
    if _measurements:
        began = time.perf_counter()
        wait_for_gpu()
        call.seconds += time.perf_counter() - began
        if call.start is not None:
            _progress_of(call.start).note(call)
    if _thread.calls:
        _thread.calls[-1].seconds += call.seconds
    is_eager = call.turn is Turn.EAGER
    events.emit(events.Returned(call.called, call.start, own_seconds, is_eager, call.fallback))
    # An error cuts a call short, and a generator's work is still to come.
    if not issubclass(type(result), (BaseException, GeneratorType)) and call.turn is not Turn.UNTIMED:
        _report_time(call, result)


def _report_time(call: _Call, result: Any) -> None:
    is_sample = call.turn in (Turn.TRACED, Turn.EAGER) and not call.has_compiled
    timed = functools.partial(events.Timed, call.called, call.start, call.sizes, is_eager=call.turn is Turn.EAGER)

    def report_backward(seconds: float) -> None:
        events.emit(timed(seconds, is_backward=True))

    if is_sample:
        events.emit(timed(call.seconds))
    if _measurements and call.start is not None:
        backward_timing.watch(
            _histories_of(_tensors_in(result)), call.histories, report_backward if is_sample else None
        )
    elif _measurements and is_sample:  # It fell back at once, so its time is eager's too.
        events.emit(timed(call.seconds, is_eager=True))
