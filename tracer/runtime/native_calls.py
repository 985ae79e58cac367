"""Runs code natively: the one call at a graph break, or all that is left of a continuation's frames."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tracer import _native, reasons
from tracer.cpython.frames import call_with_locals, stand_in
from tracer.cpython.reentry import reraise
from tracer.events import is_own_file
from tracer.ir.continuation import BreakSite, Continuation, split
from tracer.support.suspended_frames import drop_own_frames, finish_call, finish_frame

NativeCall = Callable[[Any, list[Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""Makes the call at a break, given the hook's callback, the frames' values, and the callee with its arguments."""

_STAND_INS = 4
"""How many of the user's frames a native call can see above it, for `stacklevel` and the like."""


def native_call_for(stop: BreakSite) -> NativeCall | None:
    """Builds the function that makes a break's call from stand-ins for the user's frames.

    Gives None if the callee can simply be called: a tensor's truth test looks at no frame and calls nothing back.
    """
    if stop.reason == reasons.TENSOR_BRANCH.slug and not stop.traces_callbacks:
        return None
    indexes = split(stop.positions, range(sum(len(position.names) for position in stop.positions)))
    frames = list(zip(stop.positions, indexes, strict=True))[::-1]
    visible = [frame for frame in frames if not is_own_file(frame[0].routine.code.co_filename)]
    shows_locals = stop.reason == reasons.FRAME_ACCESS.slug or frames[0][0].routine.reads_own_frame
    visible = visible if shows_locals else visible[:_STAND_INS]

    def call(callback: Any, values: list[Any], callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if stop.traces_callbacks:
            callee, args, kwargs = _native.call_hooked, (callback, callee, args, kwargs), {}
        if shows_locals:
            shown = [
                (routine, pc, values[at.globals], [values[i] for i in at.slots]) for (routine, pc, _), at in visible
            ]
            callee, args, kwargs = call_with_locals, (shown, callee, args, kwargs), {}
        else:
            for (routine, pc, _), at in visible:
                callee, args, kwargs = stand_in(routine, pc, values[at.globals]), (callee, args, kwargs), {}
        handled = _innermost_handled([values[at.handled] for _, at in frames]) if stop.is_handling else None
        try:
            return callee(*args, **kwargs) if handled is None else _handling(handled, callee, args, kwargs)
        except BaseException as error:
            _drop_stand_ins(error, len(visible))
            raise

    return call


def _innermost_handled(candidates: list[Any]) -> Any:
    return next((exception for exception in candidates if exception is not None), None)


def _handling(exception: BaseException | None, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a call during which `exception` is the one being handled, as inside an `except` block."""
    if exception is None:
        return callee(*args, **kwargs)
    previous = _native.swap_handled(exception)
    try:
        result, throws = callee(*args, **kwargs), False
    except BaseException as error:
        result, throws = error, True
    # Not in a `finally`, whose end would put back the exception that was being handled at its start.
    _native.swap_handled(previous)
    try:
        return reraise(result) if throws else result
    finally:
        del result  # The traceback holds this frame.


def _drop_stand_ins(error: BaseException, count: int) -> None:
    """Takes the stand-ins out of a traceback. The user's frames are added as the exception really leaves each."""
    for _ in range(count):
        drop_own_frames(error)
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
    drop_own_frames(error)


def start(values: list[Any]) -> Any:
    """Calls a function natively from its start. `values` holds its parameters, and then the function."""
    *parameters, function = values
    code = function.__code__
    count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    args, rest = parameters[:count], parameters[named:]
    kwargs = dict(zip(code.co_varnames[count:named], parameters[count:named], strict=True))
    args += rest.pop(0) if code.co_flags & inspect.CO_VARARGS else ()
    kwargs |= rest.pop(0) if code.co_flags & inspect.CO_VARKEYWORDS else {}
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        drop_own_frames(error)
        raise


def finish(continuation: Continuation, values: list[Any]) -> Any:
    """Runs the frames to their end, innermost first, each from its own copy of re-entry code."""
    frames = list(zip(continuation.positions, split(continuation.positions, values), strict=True))
    outcome, throws = values[-1], continuation.throws
    is_ahead = values[-2] is not None and values[-2][0] and not throws
    values.clear()
    while frames:
        (routine, pc, _), saved = frames.pop()
        run, args = (finish_frame, (None,)) if is_ahead else (finish_call, (outcome, throws))
        is_ahead = False
        outer = _innermost_handled([each.handled for _, each in reversed(frames)])
        try:
            outcome, throws = _handling(outer, run, (routine, pc, saved, *args), {}), False
        except BaseException as error:
            drop_own_frames(error)
            outcome, throws = error, True
    try:
        return reraise(outcome) if throws else outcome
    finally:
        del outcome, args  # The traceback holds this frame.
