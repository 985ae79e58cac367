"""The event stream: what the tracer did, as plain records, for reports and logs to listen to."""

from __future__ import annotations

import contextlib
import inspect
import os
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")},
    _OWN_FOLDER,
    "<frozen ",
)
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def is_own_file(file: str) -> bool:
    """Whether this is one of the tracer's files, whose frames users never see."""
    return file.startswith(_OWN_FOLDER)


class SourceSpan(NamedTuple):
    """A span of source code. Columns count UTF-8 bytes from 0, as in `code.co_positions()`."""

    file: str
    function: str
    line: int
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None

    @classmethod
    def of(cls, code: CodeType, position: tuple[int, int | None, int | None, int | None]) -> SourceSpan:
        return cls(code.co_filename, code.co_qualname, *position)

    @property
    def in_library(self) -> bool:
        is_installed = self.file.startswith(_LIBRARY_FOLDERS) or any(name in self.file for name in _PACKAGE_FOLDERS)
        return is_installed or self.function.startswith("__create_fn__.")  # A method that `dataclasses` wrote.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Stack = tuple[SourceSpan, ...]
"""A call stack, outermost frame first."""


def innermost_user_span(stack: Stack) -> SourceSpan:
    """The innermost span in the user's own code, or else the innermost of all."""
    return next((span for span in reversed(stack) if not span.in_library), stack[-1])


def with_user_callers(stack: Stack) -> Stack:
    """Extends a stack that lies wholly in libraries with the running frames that lead there from the user's code."""
    if not all(each.in_library for each in stack):
        return stack
    callers: list[SourceSpan] = []
    frame = inspect.currentframe()
    while (frame := frame and frame.f_back) is not None:
        if not is_own_file(frame.f_code.co_filename):
            span = inspect.getframeinfo(frame, context=0).positions
            assert span is not None
            callers.append(
                SourceSpan.of(frame.f_code, (frame.f_lineno, span.end_lineno, span.col_offset, span.end_col_offset))
            )
            if not callers[-1].in_library:
                return (*reversed(callers), *stack)
    return stack


@dataclass(frozen=True)
class Break:
    """Why a segment ends early. `reason` is a slug of `tracer.reasons`, and `what` is its message, filled in."""

    reason: str
    what: str
    stack: Stack


@dataclass(frozen=True)
class Node:
    """One node of a graph. `code` is the line of Python that it stands for."""

    name: str
    kind: str
    """"input", "operator" or "output"."""
    target: str
    code: str
    inputs: tuple[str, ...]
    value: str
    """The node's result, such as `f32[2, 3][3, 1]cpu`."""
    stack: Stack
    callers: tuple[str, ...]
    """For each frame of `stack`, what was running there: `Linear.forward` for a method, by the class of `self`."""


@dataclass(frozen=True)
class Listing:
    """A segment's content, as text."""

    nodes: tuple[Node, ...]
    guards: tuple[str, ...]
    prologue: str
    epilogue: str
    backend_code: str
    script: str
    """The graph as a standalone script, or "" if there is no graph."""


@dataclass(frozen=True, eq=False)
class SegmentInfo:
    """What reports know of a segment. A segment with no operators has no graph."""

    id: int
    function: str
    start: Stack
    stop: Break | None
    operators: int
    backend: str
    trace_seconds: float
    compile_seconds: float
    listing: Callable[[], Listing]
    """Works the listing out on demand, since that takes time."""
    storage: str = ""
    """What the disk cache did: "loaded", "stored", why it could not store the segment, or "" if it is off."""
    check: str = ""
    """How the graph's check against eager's kernels has ended: "passed", why it was skipped, or what was wrong."""


@dataclass(frozen=True)
class Called:
    """A traced function was called from outside the tracer."""

    function: str
    place: SourceSpan


@dataclass(frozen=True)
class Compiled:
    """A segment was compiled, or loaded from the disk cache."""

    segment: SegmentInfo


@dataclass(frozen=True)
class Recompiled:
    """No cached segment fitted. `cause` reads "`x.shape[0]`: 4 -> 8"; `stack` is where that came to matter."""

    function: str
    cause: str
    stack: Stack


@dataclass(frozen=True)
class Ran:
    """A segment ran, and so did the one native call at its break. Callbacks of that call have been reported before."""

    segment: SegmentInfo
    guard_seconds: float
    run_seconds: float
    native_seconds: float
    function: str
    """The traced function that was called. Several may share a segment."""
    previous: SegmentInfo | None
    """The segment whose break led here, or None at the start of a call or a callback."""


@dataclass(frozen=True)
class FellBack:
    """Code ran natively or uncompiled, for a reason that isn't a graph break: a limit, a failure, a debugger."""

    function: str
    reason: str
    what: str
    stack: Stack


@dataclass(frozen=True)
class Refused:
    """Under `fullgraph=True`, a break or a fallback is about to be raised as an error."""

    stop: Break


Event = Called | Compiled | Recompiled | Ran | FellBack | Refused
Listener = Callable[[Event], None]

listeners: list[Listener] = []
"""While this is empty, calls neither take times nor make events. Listeners are called on the thread that traces."""


def emit(event: Event) -> None:
    for listener in tuple(listeners):
        listener(event)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)
