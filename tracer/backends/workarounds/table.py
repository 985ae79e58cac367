"""The table of workarounds: what is wrong in torch's compilers, in which versions, and how it is avoided.

Each has a program in `tests/backends/workarounds/faulty_programs.py` that goes wrong without it. That test fails
once torch is fixed, which is how we learn to set `before`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tracer.torch_compat.versions import torch_is_in

Args = Sequence[Any]
Keywords = dict[str, Any]
F = TypeVar("F", bound=Callable[..., Any])


class Stage(enum.Enum):
    """The fix is a pass, `fix(graph)`, that runs at this stage. A stage's value is the option of Inductor's for it.

    In all but the first, the graph holds ATen operators, and a new node needs a fake tensor in `meta["val"]`.
    """

    TRACED = ""
    """Before AOTAutograd, on the torch-level calls as the program made them."""
    JOINT = "joint_custom_pre_pass"
    """On forward and backward together, once they are decomposed and before Inductor's patterns rewrite them."""
    BEFORE_PARTITION = "joint_custom_post_pass"
    """On the same graph after the first patterns, just before it is split into forward and backward."""
    BEFORE_LOWERING = "post_grad_custom_post_pass"
    """On each half, after the remaining patterns."""


@dataclass(frozen=True)
class EagerKernel:
    """Operators with these names run on eager's kernel where `fix(op, args, kwargs)` is true. None names all."""

    names: str | None
    only_by_name: bool = False
    """Whether that holds only in a graph that calls the operator itself, rather than others that are made of it."""


@dataclass(frozen=True)
class Replacement:
    """`fix(op, *args, **kwargs)` is traced in the place of these operators, unless it gives NotImplemented."""

    names: str


@dataclass(frozen=True)
class Patch:
    """While we compile, and on our thread alone, calls of each `module:Class.name` go to `fix(original, *args)`."""

    targets: str


@dataclass(frozen=True)
class Options:
    """`fix(module)` gives options of Inductor for a traced graph. The user's own take precedence."""


@dataclass(frozen=True)
class Partition:
    """`fix(partition, joint, count)` splits a joint graph that has `count` results, by way of `partition()`."""


Kind = Stage | EagerKernel | Replacement | Patch | Options | Partition


@dataclass(frozen=True)
class Workaround:
    """One entry of the table: a fix, how it is applied, and the versions of torch that need it."""

    kind: Kind
    fix: Callable[..., Any]
    since: str
    before: str | None
    """The first version of torch that doesn't need it, if there is one."""
    upstream: str | None
    """The URL of the upstream report, or None if we know of none."""
    for_aot_eager: bool
    """Whether the fault is AOTAutograd's, and so shows without Inductor too."""

    @property
    def name(self) -> str:
        return self.fix.__name__

    @property
    def rank(self) -> tuple[str, int]:
        """The sort key. Workarounds of one kind apply in the order of their files' names, then from the top down."""
        return self.fix.__module__, self.fix.__code__.co_firstlineno

    @property
    def is_needed(self) -> bool:
        return torch_is_in(self.since, self.before)


WORKAROUNDS: dict[str, Workaround] = {}
"""All workarounds, by name."""


def workaround(
    kind: Kind, *, since: str = "2", before: str | None = None, issue: int | None = None, for_aot_eager: bool = False
) -> Callable[[F], F]:
    """Registers the decorated fix. `issue` is the number of a report or a pull request on torch's tracker."""

    def enter(fix: F) -> F:
        upstream = f"https://github.com/pytorch/pytorch/issues/{issue}" if issue else None
        WORKAROUNDS[fix.__name__] = Workaround(kind, fix, since, before, upstream, for_aot_eager)
        return fix

    return enter
