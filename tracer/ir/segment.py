"""The input and the output of a compilation: the request for a segment, and the compiled segment."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from tracer.events import SegmentInfo, Stack
from tracer.ir.continuation import BreakSite, Continuation, Ending
from tracer.ir.guards.program import GuardProgram
from tracer.ir.trace import RecordedGuards, RollbackPlan
from tracer.ir.value_profile import ValueProfile
from tracer.limits import Limits
from tracer.settings import Settings

new_segment_id = itertools.count(1).__next__


class CompileRequest(NamedTuple):
    """A call that no segment in memory fits."""

    name: str
    settings: Settings
    limits: Limits
    main_code: CodeType
    """The code of the traced function."""
    code: CodeType
    """The code of the outermost frame. It differs from `main_code` in a callback."""
    continuation: Continuation
    values: list[Any]
    start: Stack
    profile: ValueProfile
    rank: int
    """How many segments start at this place already."""
    known_entries: set[str]
    """The disk cache's entries for those segments. The disk cache adds to this set."""
    warn: Callable[..., None]
    """Takes a reason, a message, a stack and perhaps an exception, and warns unless it has done so already."""


class CompiledSegment(NamedTuple):
    """What compiling a trace gives, and what the disk cache loads. `runtime/linking.py` makes it ready to run."""

    program: GuardProgram
    graph: Callable[..., Sequence[Any]] | None
    save_graph: Callable[[], Any] | None
    """Gives the graph's stored form, if it has one."""
    disables_torch_function: bool
    first_input: int
    """The program gathers the epilogue's values, and from this index on the graph's inputs."""
    epilogue: Callable[..., Any]
    early_epilogue: Callable[..., Any] | None
    """The side effects that are due if the graph fails and can't be rolled back."""
    ending: Ending
    break_site: BreakSite | None
    rollback: RollbackPlan | None
    info: SegmentInfo
    recorded_guards: Callable[[], RecordedGuards]
    is_awaited: Callable[[], bool] | None = None
    """Set if the graph runs uncompiled until a worker is done. The guards fail once this gives False."""
