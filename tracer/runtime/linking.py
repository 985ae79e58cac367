"""Makes segments that are ready to run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tracer.events import FellBack
from tracer.ir.continuation import Ending, Entry
from tracer.ir.guards.predicates import Guard
from tracer.runtime.code_cache import Cache
from tracer.runtime.native_calls import native_call_for
from tracer.runtime.recovery import back_up
from tracer.runtime.segment import Blueprint, Grounds, Segment
from tracer.support.checker import load_checker, make_checker
from tracer.support.torch_function import run_plainly
from tracer.torch_compat.probes import call_plainly


def assemble(blueprint: Blueprint, cache: Cache) -> Segment:
    recovery, stop = blueprint.recovery, blueprint.stop
    segment = Segment(
        checker=load_checker(blueprint.program),
        graph=blueprint.graph,
        first_input=blueprint.first_input,
        epilogue=blueprint.epilogue,
        raises=blueprint.ending is Ending.RAISE,
        recovery=recovery,
        info=blueprint.info,
        grounds=blueprint.grounds,
    )
    if blueprint.graph is not None and blueprint.runs_plainly:
        segment = segment._replace(graph=partial(run_plainly, blueprint.graph))
    if recovery is not None and (recovery.saved or recovery.random_devices):
        segment = segment._replace(back_up=lambda *inputs: call_plainly(back_up, recovery, inputs))
    if stop is not None:
        segment = segment._replace(
            native_call=native_call_for(stop),
            after_return=cache.continuation(Entry(stop.positions)),
            after_throw=cache.continuation(Entry(stop.positions, throws=True)),
        )
    return segment


def native_segment(guards: Sequence[Guard], fallback: FellBack) -> Segment:
    """Says that the calls which pass these guards run natively."""
    grounds = Grounds(guards, lambda index: fallback.stack)
    return Segment(make_checker(guards, ()), fallback=fallback, grounds=lambda: grounds)
