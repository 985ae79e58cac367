"""Turns a compiled segment into bytes and back. Each of its four parts is read only once it is needed, guards first."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from tracer import backends
from tracer.disk_cache import pickling
from tracer.disk_cache.names import NameNotFound, Unstorable, title_of
from tracer.events import Listing, Stack
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import GuardProgram, compared_by_identity, in_order
from tracer.ir.guards.sources import Source
from tracer.ir.segment import CompiledSegment, CompileRequest, new_segment_id
from tracer.ir.trace import RecordedGuards
from tracer.support.checker import load_checker


class _Parts(NamedTuple):
    program: bytes
    body: bytes
    """The rest of the segment, and the value profile of its entry point."""
    graph: bytes
    details: bytes
    """What only reports and explanations need."""


class _Details(NamedTuple):
    sources: list[Source]
    """Each source comes after those that it is made from, so that pickle doesn't recurse along a long prologue."""
    guards: Sequence[Guard]
    origins: list[Stack]
    listing: Listing


def dump_segment(segment: CompiledSegment, request: CompileRequest) -> bytes:
    """Serialises a segment, or raises Unstorable."""
    program = segment.program
    for value in compared_by_identity(program):
        if not pickling.keeps_identity(value):
            raise Unstorable(f"a guard needs {title_of(value)} itself, and another process would have a copy")
    if segment.graph is not None and segment.save_graph is None:
        raise Unstorable("its graph has no stored form")
    info = dataclasses.replace(segment.info, listing=None)  # type: ignore[arg-type]
    body = segment._replace(program=None, graph=None, save_graph=None, recorded_guards=None, info=info)  # type: ignore[arg-type]
    parts = _Parts(
        pickling.dumps(program._replace(constants=pickling.constant(program.constants))),
        pickling.dumps((body, request.profile.known())),
        b"" if segment.save_graph is None else segment.save_graph(),
        zlib.compress(pickling.dumps(_details_of(segment)), level=1),
    )
    return pickle.dumps(parts)


def load_segment(data: bytes, request: CompileRequest) -> CompiledSegment | None:
    """Loads a segment, or gives None if its guards fail for this call. Raises Absent if this process lacks a part."""
    began = time.perf_counter()
    parts: _Parts = pickle.loads(data)
    program = _bound_to(pickling.loads(parts.program), request.values)
    if program is None:
        return None
    live = [each for each in program.constants if type(each) is CodeType]
    live += [position.routine.code for position in request.continuation.positions]
    body, profile = pickling.loads(parts.body, live)
    try:
        graph = backends.load_graph(parts.graph) if parts.graph else None
    except ValueError as error:  # The graph is for other GPUs, whose machine shares the folder.
        raise NameNotFound(str(error)) from error
    request.profile.learn(profile)
    details = functools.cache(functools.partial(_load_details, parts.details))
    info = dataclasses.replace(
        body.info,
        id=new_segment_id(),
        function=request.name,
        trace_seconds=0.0,
        compile_seconds=time.perf_counter() - began,
        listing=lambda: details().listing,
        storage="loaded",
    )
    segment: CompiledSegment = body._replace(program=program, graph=graph, info=info)
    return segment._replace(recorded_guards=lambda: RecordedGuards(details().guards, details().origins.__getitem__))


def _bound_to(program: GuardProgram, values: list[Any]) -> GuardProgram | None:
    """Checks the guards, and gives None if they fail.

    Otherwise it gives the program with this process's own strings and code, which compare quickly, by address.
    """
    constants = [_interned(each) for each in program.constants]
    comparisons = [step for step in program.steps if step[0] == "equal" and type(constants[~step[2]]) is CodeType]
    found = load_checker(GuardProgram(program.steps, tuple(constants), tuple(step[1] for step in comparisons)))(values)
    if found is None:
        return None
    for (_, _, register), code in zip(comparisons, found, strict=True):
        constants[~register] = code
    return program._replace(constants=tuple(constants))


def _interned(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_interned, value))
    return sys.intern(value) if type(value) is str else value


def _details_of(segment: CompiledSegment) -> _Details:
    guards, origin = segment.recorded_guards()
    sources: dict[Source, None] = {}
    for guard in guards:
        for root in _sources_in(guard):
            for source in in_order(root, sources.__contains__):
                sources[source] = None
    return _Details(list(sources), guards, [origin(index) for index in range(len(guards))], segment.info.listing())


def _sources_in(guard: Any) -> Iterator[Source]:
    for name in guard.__match_args__:
        part = getattr(guard, name)
        yield from (each for each in (part if type(part) is tuple else (part,)) if isinstance(each, Source))


def _load_details(data: bytes) -> _Details:
    details: _Details = pickling.loads(zlib.decompress(data))
    return details
