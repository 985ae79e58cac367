"""Workarounds for bugs in AOTAutograd and Inductor. `table.py` defines their kinds, and importing fills its table."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import Graph, GraphModule

from tracer.backends.patching import patched
from tracer.backends.workarounds import (  # noqa: F401
    copies,
    cpp,
    effects,
    gradients,
    operators,
    patterns,
    scheduling,
    writes,
)
from tracer.backends.workarounds.table import WORKAROUNDS, Options, Partition, Patch, Stage, Workaround


class Workarounds:
    """The workarounds that one compilation needs on this version of torch."""

    def __init__(self, for_aot_eager: bool = False) -> None:
        needed = (each for each in WORKAROUNDS.values() if each.is_needed and (each.for_aot_eager or not for_aot_eager))
        self.all = sorted(needed, key=lambda each: each.rank)

    def of_kind(self, kind: type) -> list[Workaround]:
        return [each for each in self.all if isinstance(each.kind, kind)]

    def passes(self, stage: Stage) -> list[Callable[[Graph], None]]:
        return [each.fix for each in self.all if each.kind is stage]

    def options(self, module: GraphModule) -> dict[str, Any]:
        return {name: value for each in self.of_kind(Options) for name, value in each.fix(module).items()}

    def partition(self, partition: Callable[[], Any], joint: GraphModule, count: int) -> Any:
        for each in self.of_kind(Partition):
            partition = functools.partial(each.fix, partition, joint, count)
        return partition()

    @contextlib.contextmanager
    def patches(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in self.all:
                if isinstance(each.kind, Patch):
                    for target in each.kind.targets.split():
                        stack.enter_context(patched(target, each.fix))
            yield
