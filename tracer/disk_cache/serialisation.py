"""Turns a compiled segment into bytes and back. Each of its parts is read only once it is needed, guards first."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import sys
import time
import zlib
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from tracer.backends.artifacts import OtherGpus
from tracer.disk_cache import artifacts, pickling
from tracer.disk_cache.names import NameNotFound, Unstorable, title_of
from tracer.disk_cache.relocation import Relocation, digests_in
from tracer.events import Listing, Stack
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import compared_by_identity, in_order, sources_in
from tracer.ir.guards.sources import Source
from tracer.ir.segment import CompiledSegment, CompileRequest, new_segment_id
from tracer.ir.trace import RecordedGuards
from tracer.support.checker import load_checker


class _Parts(NamedTuple):
    program: bytes
    frames: bytes
    """The code that the key covers, and the digests of the code that the program compares with."""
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
        pickling.dumps((frames_of(request), digests_in(program))),
        pickling.dumps((body, request.profile.known())),
        b"" if segment.save_graph is None else artifacts.dumps(segment.save_graph()),
        zlib.compress(pickling.dumps(_details_of(segment)), level=1),
    )
    return pickle.dumps(parts)


def load_segment(data: bytes, request: CompileRequest) -> CompiledSegment | None:
    """Loads a segment, or gives None if its guards fail. Raises NameNotFound if this process lacks a part."""
    began = time.perf_counter()
    parts: _Parts = pickle.loads(data)
    relocation, (frames, digests) = Relocation(), pickling.loads(parts.frames)
    if not all(map(relocation.pair, frames, frames_of(request))):
        return None
    if not relocation.pair_by_guards(pickling.loads(parts.program), digests, request.values):
        return None
    # With this process's own code and strings, guards compare quickly, by address.
    program = pickling.loads(parts.program, relocation)
    program = program._replace(constants=_interned(program.constants))
    if relocation.has_moved and load_checker(program)(request.values) is None:
        return None
    body, profile = pickling.loads(parts.body, relocation)
    try:
        graph = artifacts.loads(parts.graph).load() if parts.graph else None
    except OtherGpus as error:
        raise NameNotFound(str(error)) from error
    request.profile.learn(profile)
    details = functools.cache(functools.partial(_load_details, parts.details, relocation))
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


def frames_of(request: CompileRequest) -> list[CodeType]:
    """The code that a segment depends on without a guard."""
    return [request.main_code, request.code, *(position.routine.code for position in request.continuation.positions)]


def _interned(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_interned, value))
    return sys.intern(value) if type(value) is str else value


def _details_of(segment: CompiledSegment) -> _Details:
    guards, origin = segment.recorded_guards()
    sources: dict[Source, None] = {}
    for guard in guards:
        for root in sources_in(guard):
            for source in in_order(root, sources.__contains__):
                sources[source] = None
    return _Details(list(sources), guards, [origin(index) for index in range(len(guards))], segment.info.listing())


def _load_details(data: bytes, relocation: Relocation) -> _Details:
    details: _Details = pickling.loads(zlib.decompress(data), relocation)
    return details._replace(listing=relocation.listing(details.listing))
