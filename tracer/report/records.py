"""What a report holds. The fields are the keys of its JSON, which docs/report-format.md describes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tracer.events import Change

_SINCE_2 = {"since": 2}
"""The mark of a key that reports of format version 1 lack. They get its default."""


@dataclass(frozen=True)
class Frame:
    """A span of source code. Columns count UTF-8 bytes from 0."""

    file: str
    function: str
    line: int
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None
    library: bool = False


@dataclass(frozen=True)
class Scope:
    """A frame in the tree of inlined calls. `parent` is the index of an earlier scope."""

    parent: int | None
    caller: str
    frame: Frame


@dataclass(frozen=True)
class Node:
    name: str
    kind: str
    target: str
    code: str
    inputs: list[str]
    value: str
    scope: int | None
    module: str = field(default="", metadata=_SINCE_2)
    module_class: str = field(default="", metadata=_SINCE_2)


@dataclass(frozen=True)
class Kernel:
    """A kernel that Inductor has written, or one call of a library's."""

    name: str
    language: str
    """One of "C++", "Triton" and "library"."""
    line: int
    end_line: int
    """Its lines in the listing's `backend_code`."""
    nodes: list[str]
    calls: int
    seconds: float | None
    """The time of these calls, which one run of the graph makes. None if they weren't timed."""


@dataclass(frozen=True)
class Listing:
    nodes: list[Node] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    guards: list[str] = field(default_factory=list)
    prologue: str = ""
    epilogue: str = ""
    backend_code: str = ""
    script: str = ""
    kernels: list[Kernel] = field(default_factory=list, metadata=_SINCE_2)


@dataclass(eq=False)
class Segment:
    """A segment, with its counts and times. `stop` is the id of the break that ends it."""

    id: int
    function: str
    file: str
    line: int
    stop: int | None
    operators: int
    backend: str
    storage: str
    compiled_at: float | None
    """Seconds from the start of the recording to the start of tracing, or None if it was compiled earlier."""
    trace_seconds: float
    compile_seconds: float
    listing: Callable[[], Listing] = field(repr=False)
    runs: int = 0
    guard_seconds: float = 0.0
    run_seconds: float = 0.0
    check: str = field(default="", metadata=_SINCE_2)
    """How the graph's check against eager's kernels has ended."""
    settled_guard_seconds: float | None = field(default=None, metadata=_SINCE_2)
    settled_run_seconds: float | None = field(default=None, metadata=_SINCE_2)
    """The median time of a run, without the first."""


@dataclass(eq=False, kw_only=True)
class Finding:
    """Something to change. `file` and `line` are the user's own, even if the cause lies in a library."""

    file: str
    line: int
    function: str
    hint: str = field(repr=False)
    stack: list[Frame] = field(repr=False)


@dataclass(eq=False, kw_only=True)
class Interruption(Finding):
    """A line at which code ran outside a compiled graph: a fallback, unless it is of the subclass `Break`."""

    reason: str
    what: str
    why: str = field(repr=False)
    count: int = 0
    lost_seconds: float | None = field(default=None, metadata=_SINCE_2)
    """The time that was spent outside graphs because of it."""


@dataclass(eq=False, kw_only=True)
class Break(Interruption):
    """A line at which a graph breaks."""

    id: int
    native_seconds: float = 0.0
    also_inside: list[Frame] = field(default_factory=list, repr=False)
    """The other lines in libraries at which the user's line breaks for this reason."""


@dataclass(eq=False, kw_only=True)
class Recompile(Finding):
    """One recompilation. `segment` is the id of the segment that it made, if it made one."""

    cause: str
    segment: int | None = None
    seconds: float = 0.0
    follows: int | None = None
    """The index of an earlier recompilation in the same call, if this is the same change arriving after a break."""
    changes: list[Change] = field(default_factory=list, metadata=_SINCE_2)
    replaces: int | None = field(default=None, metadata=_SINCE_2)
    """The id of the segment that came nearest to fitting."""


@dataclass(frozen=True)
class SettledCall:
    """The time of a call that compiles nothing."""

    seconds: float
    samples: int
    eager_seconds: float | None
    eager_samples: int
    kinds: int
    """How many kinds of call, by graph and by sizes, the times are a mean of."""
    has_backward: bool
    """Whether the times include a backward pass that the caller runs later."""
    is_clear: bool
    """Whether the difference from eager's time stands out from the spread of the calls."""


@dataclass(eq=False)
class Function:
    """A traced function, with its totals over all calls."""

    name: str
    file: str
    line: int
    calls: int = 0
    graph_runs: int = 0
    break_hits: int = 0
    settled: SettledCall | None = field(default=None, metadata=_SINCE_2)
    wait_seconds: float = field(default=0.0, metadata=_SINCE_2)
    """All time that its calls spent on tracing and compiling. `abandoned_seconds` is the part that made no segment."""
    abandoned_seconds: float = field(default=0.0, metadata=_SINCE_2)
    eager_calls: int = field(default=0, metadata=_SINCE_2)
    """How many of the calls ran as plain Python, to be timed. Together they took `eager_total_seconds`."""
    eager_total_seconds: float = field(default=0.0, metadata=_SINCE_2)

    @property
    def traced_calls(self) -> int:
        return self.calls - self.eager_calls


@dataclass(eq=False)
class Link:
    """How often the segment `target` ran after `source`, or at the start of a call if that is None."""

    source: int | None
    target: int
    count: int = 0


@dataclass
class Run:
    """The circumstances of a recording."""

    command: str = ""
    folder: str = ""
    python: str = ""
    torch: str = ""
    failure: str = ""
    notes: list[str] = field(default_factory=list)
    rank: int | None = field(default=None, metadata=_SINCE_2)


@dataclass(eq=False, repr=False)
class Findings:
    """All the data of a report: the top-level object of its JSON."""

    run: Run = field(default_factory=Run)
    functions: list[Function] = field(default_factory=list)
    breaks: list[Break] = field(default_factory=list)
    """The graph breaks, by the time that they lose."""
    recompiles: list[Recompile] = field(default_factory=list)
    fallbacks: list[Interruption] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    graphs: list[Segment] = field(default_factory=list)
    graphless: list[Segment] = field(default_factory=list)
    """The segments that have no operator."""
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each file. It comes last, because working out a listing adds the files that it mentions."""
