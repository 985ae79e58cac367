"""A trace: all that tracing one segment has found out. It refers to no tracker, and to no value of the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tracer.events import Stack
from tracer.ir.aliasing import Aliasing
from tracer.ir.continuation import BreakSite, Ending
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.sources import Source
from tracer.ir.modes import ModeValues
from tracer.ir.side_effects import Epilogue

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from tracer.ir.symbols import Symbols


class RecordedGuards(NamedTuple):
    """A segment's guards in the form that explains a recompilation."""

    guards: Sequence[Guard]
    origin: Callable[[int], Stack]
    """Gives the user's stack at which the guard with this index was added."""


@dataclass(frozen=True)
class RollbackPlan:
    """What to do when a graph raises. `recording/rollback.py` explains the choices."""

    modes: ModeValues
    """The mode flags that the graph changes, with the values that they had before it."""
    saved: tuple[int, ...]
    """The inputs to copy before each run."""
    random_devices: tuple[Any, ...]
    """The devices whose random state is saved before each run."""
    can_rerun: bool
    """Whether plain Python can take over from the start, once those are put back."""
    writes: bool
    early_statements: int
    """If the graph can't be rerun, how many statements of the epilogue come before any operator that may fail."""
    checks_conditions: bool
    """Whether the graph checks a condition of the program's, in place of a graph break."""


@dataclass(frozen=True)
class TracedGraph:
    """The tensor operators of a segment, with what a compiler and the runtime must know of them."""

    module: GraphModule
    """The FX graph. `backends/job.py` says what its nodes carry. Their operator facts are in `meta["facts"]`."""
    operators: int
    inputs: tuple[Source, ...]
    static: frozenset[int]
    """The inputs that are likely to keep their address: parameters, buffers and optimizer state."""
    aliasing: Aliasing
    spent: tuple[int, ...]
    """The results whose autograd history a backward pass in the graph has used up."""
    rollback: RollbackPlan
    disables_torch_function: bool
    """Whether it runs with `__torch_function__` off, since the handlers that it would trigger have been traced."""
    starts_in_inference_mode: bool
    has_grad_mode: bool
    """Whether grad mode is on at the segment's start or at its end."""


@dataclass(frozen=True)
class Trace:
    """One traced segment. `compilation/tracing.py` makes it, and `compilation/compiler.py` compiles it."""

    guards: RecordedGuards
    symbols: Symbols | None
    """The symbolic sizes, if there are any. Their guards are read off after the backend has added its own."""
    graph: TracedGraph | None
    epilogue: Epilogue
    ending: Ending
    break_site: BreakSite | None
    """Where the frames wait, if the segment ends in a graph break."""
    end: Stack
    """The user's frames at that break. It is empty otherwise."""
