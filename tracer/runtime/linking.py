"""Makes a compiled segment ready to run: loads its guards, and links it to the segments that follow its break."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tracer.events import FellBack
from tracer.ir.continuation import Continuation, Ending
from tracer.ir.guards.predicates import Guard
from tracer.ir.segment import CompiledSegment
from tracer.ir.trace import RecordedGuards
from tracer.runtime.code_cache import CodeCache
from tracer.runtime.native_calls import native_call_for
from tracer.runtime.rollback import back_up
from tracer.runtime.segment import Segment
from tracer.support.checker import load_checker, make_checker
from tracer.support.torch_function import run_without_torch_function
from tracer.torch_compat.probes import call_without_torch_function


def link(compiled: CompiledSegment, cache: CodeCache) -> Segment:
    rollback, stop = compiled.rollback, compiled.break_site
    segment = Segment(
        checker=load_checker(compiled.program),
        graph=compiled.graph,
        first_input=compiled.first_input,
        epilogue=compiled.epilogue,
        raises=compiled.ending is Ending.RAISE,
        rollback=rollback,
        early_epilogue=compiled.early_epilogue,
        info=compiled.info,
        recorded_guards=compiled.recorded_guards,
        is_awaited=compiled.is_awaited,
    )
    if compiled.graph is not None and compiled.disables_torch_function:
        segment = segment._replace(graph=partial(run_without_torch_function, compiled.graph))
    if rollback is not None and (rollback.saved or rollback.random_devices):
        segment = segment._replace(back_up=lambda *inputs: call_without_torch_function(back_up, rollback, inputs))
    if stop is not None:
        segment = segment._replace(
            native_call=native_call_for(stop),
            after_return=cache.continuation(Continuation(stop.positions)),
            after_throw=cache.continuation(Continuation(stop.positions, throws=True)),
        )
    return segment


def native_segment(guards: Sequence[Guard], fallback: FellBack) -> Segment:
    """A segment with guards and no code: the calls that pass the guards run natively."""
    recorded_guards = RecordedGuards(guards, lambda index: fallback.stack)
    return Segment(make_checker(guards, ()), fallback=fallback, recorded_guards=lambda: recorded_guards)
