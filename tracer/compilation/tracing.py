"""Traces a call: runs the interpreter on it, and gives the `Trace`."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from tracer import reasons
from tracer.compilation.failure import Failure
from tracer.errors import TracerError, TracerWarning
from tracer.interpreter.interpreter import Interpreter
from tracer.interpreter.segments import trace_segment
from tracer.ir.segment import CompileRequest
from tracer.ir.trace import Trace
from tracer.reasons import AbortTrace, GraphBreak, fullgraph_error
from tracer.recording.gradients import NeedsRealBackward
from tracer.semantics.tensors.directives import breaks_are_errors
from tracer.torch_compat import controls


def trace_call(request: CompileRequest) -> tuple[Trace, list[Any]] | Failure:
    """Gives the trace, and the inputs that its graph has on this call. Under `fullgraph=True` a break raises."""
    # The second attempt starts outside any handler, since traced code can see the exception that is handled.
    with contextlib.suppress(NeedsRealBackward):
        return _attempt(request, real_backward=False)
    return _attempt(request, real_backward=True)


def _attempt(request: CompileRequest, real_backward: bool) -> tuple[Trace, list[Any]] | Failure:
    interpreter = Interpreter(request.profile, request.settings.dynamic, request.limits)
    interpreter.is_fullgraph = request.settings.fullgraph
    interpreter.may_break = not (request.settings.fullgraph or controls.breaks_are_errors())
    interpreter.gradients.must_be_real = real_backward
    try:
        with torch._C.DisableTorchFunction():
            return _run(interpreter, request)
    except (TracerError, TracerWarning):
        raise
    except Exception as error:
        if isinstance(error, NeedsRealBackward) and not real_backward:
            raise
        return Failure(error, interpreter.guards.recorded().guards, interpreter.stack())
    finally:
        interpreter.release()  # So that the values of this call die when they would in plain Python.


def _run(interpreter: Interpreter, request: CompileRequest) -> tuple[Trace, list[Any]]:
    fullgraph = request.settings.fullgraph
    try:
        ending, site, result = trace_segment(interpreter, request.continuation, request.values)
    except GraphBreak as cause:
        if fullgraph or breaks_are_errors(interpreter):
            raise fullgraph_error(cause.reason, str(cause), request.start) from None
        raise AbortTrace(cause.reason, str(cause)) from None
    except RecursionError:
        raise AbortTrace(reasons.TRACE_LIMIT, limit="the recursion limit's", things="nested special methods") from None
    if site is not None and (fullgraph or breaks_are_errors(interpreter)):
        raise fullgraph_error(reasons.CATALOGUE[site.reason], site.event.what, site.event.stack or request.start)
    return interpreter.finish(ending, site, result)
