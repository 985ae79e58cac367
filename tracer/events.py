"""The event stream: what the tracer did, as plain records, for reports and logs to listen to."""

from __future__ import annotations

import contextlib
import enum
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
    """One of "input", "operator", "output" and "helper", which unpacks a result, sets a mode or works out a size."""
    target: str
    code: str
    inputs: tuple[str, ...]
    value: str
    """The node's result, such as `f32[2, 3][3, 1]cpu`."""
    stack: Stack
    callers: tuple[str, ...]
    """For each frame of `stack`, what was running there: `Linear.forward` for a method, by the class of `self`."""
    module: str = ""
    """The innermost `nn.Module` that was running, as the code reaches it: `model.layers[0]`."""
    module_class: str = ""


KERNEL_COMMENT = "# Kernel {name} computes the nodes {numbers}"


class GeneratedCode(NamedTuple):
    """A module that a backend has written. A `KERNEL_COMMENT` stands ahead of each call of a kernel in it."""

    text: str
    calls: tuple[tuple[str, ...], ...] = ()
    """For each time that one run of the graph calls this code, the names of the nodes that its comments number."""


@dataclass(frozen=True)
class Listing:
    """A segment's content, as text."""

    nodes: tuple[Node, ...]
    guards: tuple[str, ...]
    prologue: str
    epilogue: str
    generated: tuple[GeneratedCode, ...]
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
class Abandoned:
    """Tracing or compiling took this long, and made no segment."""

    function: str
    seconds: float


class ChangeKind(enum.StrEnum):
    """What sort of thing has changed, which decides the advice."""

    SIZE = "size"
    SIZE_CONDITION = "size-condition"
    DIMENSIONS = "dimensions"
    LAYOUT = "layout"
    MODE = "mode"
    ARGUMENTS = "arguments"
    HOOKS = "hooks"
    LENGTH = "length"
    CREATED = "created"
    NUMBER = "number"
    OTHER = "other"


@dataclass(frozen=True)
class Change:
    """One way in which a call differs from what a segment was compiled for. Some have only a subject and a remark."""

    subject: str
    before: str = ""
    after: str = ""
    remark: str = ""
    kind: str = ChangeKind.OTHER.value

    def __str__(self) -> str:
        text = f"{self.subject}: {self.before} -> {self.after}" if self.before else self.subject
        return f"{text} {self.remark}" if self.remark else text


@dataclass(frozen=True)
class Recompiled:
    """No cached segment fitted. `replaces` came nearest, and `stack` is where the first change came to matter."""

    function: str
    changes: tuple[Change, ...]
    stack: Stack
    replaces: SegmentInfo | None = None

    @property
    def cause(self) -> str:
        return "; ".join(map(str, self.changes))


@dataclass(frozen=True)
class Ran:
    """A segment ran, and so did the one native call at its break.

    The traced callbacks of that call have been reported before, and `native_seconds` leaves them out.
    """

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


@dataclass(frozen=True)
class Returned:
    """A call has ended, with a result or an error."""

    call: Called
    start: SegmentInfo | None
    """The segment whose guards its arguments passed. Calls with the same one do comparable work."""
    own_seconds: float
    """The part of its time that no other event has reported."""
    is_eager: bool = False
    """Whether it ran as plain Python, to be timed."""
    fallback: FellBack | None = None
    """The fallback in which it spent `own_seconds`."""


@dataclass(frozen=True)
class Timed:
    """The whole time of a settled call, which compiled nothing, or of a later backward pass through that call."""

    call: Called
    start: SegmentInfo | None
    sizes: tuple[tuple[int, ...], ...]
    """The shapes of its arguments, if the gain is being measured."""
    seconds: float
    is_eager: bool = False
    is_backward: bool = False


@dataclass(frozen=True)
class KernelsRan:
    """The generated module in `file` ran once, and spent this long in the calls on each line."""

    file: str
    seconds: dict[int, float]


Event = Called | Compiled | Abandoned | Recompiled | Ran | FellBack | Refused | Returned | Timed | KernelsRan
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
