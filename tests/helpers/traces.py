"""Traces a call without running it, for tests that look at the `Trace` itself."""

from tracer.compilation.tracing import trace_call
from tracer.ir.continuation import Continuation
from tracer.ir.segment import CompileRequest
from tracer.ir.value_profile import ValueProfile
from tracer.limits import current_limits
from tracer.settings import Settings


def trace_of(function, *args, dynamic=None):
    """The trace of the call's first segment, and the inputs of its graph."""
    request = CompileRequest(
        name=function.__name__,
        settings=Settings(dynamic=dynamic),
        limits=current_limits(),
        main_code=function.__code__,
        code=function.__code__,
        continuation=Continuation(),
        values=[*args, function],
        start=(),
        profile=ValueProfile(),
        rank=0,
        known_entries=set(),
        warn=None,
    )
    trace, inputs = trace_call(request)
    return trace, inputs
