"""The backend interface: a backend is given a `Job` and returns a `CompiledGraph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from tracer.events import GeneratedCode

if TYPE_CHECKING:
    from torch.fx import GraphModule
    from torch.fx.experimental.symbolic_shapes import ShapeEnv


@dataclass(frozen=True)
class Job:
    """A graph to compile, with its example inputs.

    The graph is torch-level, returns a flat tuple of tensors and numbers, and leaves torch's modes as they were.

    `node.meta["value"]` says what a node gives: a TensorMeta, a SymInt, SymFloat or SymBool of `shape_env`, a tuple or
    list of these, or None. For a placeholder it describes the input before the graph changes it. Inputs are tensors,
    one int for each symbol of `shape_env` that has a hint, and Python floats that change between calls.
    `node.meta["stack"]` is a `tracer.events.Stack`. The recording may add what it knows of memory: `is_alias` if the
    result is an operand or a view of one, `only_allocates` if it is new and nothing is written, and in `written` the
    positions among `all_input_nodes` of what is. `scratch` describes large temporaries of eager's kernel.
    """

    module: GraphModule
    inputs: Sequence[Any]
    """The real inputs of this call. They must be neither changed nor kept."""
    shape_env: ShapeEnv | None
    """The symbolic sizes, or None if there are none. Guards that the backend adds are checked on every call."""
    written: frozenset[int]
    """The inputs that the graph changes in place. Guards ensure that they share memory with no other input."""
    static: frozenset[int]
    """The inputs that are likely to keep their address: parameters, buffers and optimizer state."""
    history_escapes: bool = True
    """False for a part whose history is used up by one plain backward pass in a later part."""


class Artifact(Protocol):
    """The stored form of a compiled graph. It holds machine code, so it is trusted like the program."""

    def load(self) -> Callable[..., Sequence[Any]]:
        """Gives the graph's `run`, in a process with the same `environment_key`."""


@dataclass(frozen=True)
class CompiledGraph:
    """A backend's result: the function that runs the graph, and what reports and the disk cache need of it."""

    run: Callable[..., Sequence[Any]]
    """Takes the inputs as positional arguments. It is called under the modes that it was compiled under."""
    generated: Callable[[], Sequence[GeneratedCode]] = tuple
    """The backend's generated code, for reports."""
    save: Callable[[], Artifact] | None = None
    """Gives the stored form, for `disk_cache/graphs.py`. None if there is none."""
    has_eager_draws: bool = True
    """Whether its random numbers are those of eager mode."""
    check: str = ""
    """How its check against eager's kernels has ended, for reports."""
    is_awaited: Callable[[], bool] | None = None
    """For a graph that runs uncompiled while a worker compiles it: whether the worker is still at it."""

    def code(self) -> str:
        return "\n\n".join(each.text for each in self.generated())


CompileJobs = Callable[[Sequence[Job]], list[CompiledGraph]]
"""Compiles the parts of one graph. A backend takes them together, so that it runs the C++ compiler once."""

GraphCache = Callable[[Sequence[Job], CompileJobs], list[CompiledGraph]]
"""Gives each job's compiled graph, and calls the function for those that it doesn't have."""


def no_cache(jobs: Sequence[Job], compile_jobs: CompileJobs) -> list[CompiledGraph]:
    return compile_jobs(jobs)


class Postponed(Exception):
    """Raised by a `GraphCache` that is having the graphs compiled elsewhere."""

    def __init__(self, is_awaited: Callable[[], bool]) -> None:
        self.is_awaited = is_awaited


class TrialRunFailed(Exception):
    """Raised when a trial run on copies shows that the call would fail. The real inputs are untouched."""
