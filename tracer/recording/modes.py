"""Follows the traced code's changes to grad mode, autocast and the like, without making them."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from tracer.ir.guards.predicates import Equal, SameModes
from tracer.ir.guards.sources import Computed, Literal
from tracer.ir.modes import FUNCTION_STATE, GRAD, ModeFlag, ModeValues
from tracer.recording.guard_log import GuardLog
from tracer.recording.undo import UndoLog
from tracer.torch_compat import modes
from tracer.torch_compat.user_kernels import overridden_operators
from tracer.variables import VariableTracker


class ModeTracker:
    """The mode flags and the torch function modes as traced code has set them, with guards on their initial state."""

    def __init__(self, guards: GuardLog, undo: UndoLog) -> None:
        self._guards, self._undo = guards, undo
        self.at_entry = modes.current_modes()
        guards.add(SameModes(self.at_entry))
        self.overridden_operators = (
            guards.guarded_call(overridden_operators) if self.at_entry.has_user_kernels else frozenset()
        )
        self.initial: ModeValues = {GRAD: self.at_entry.grad, FUNCTION_STATE: self.at_entry.function_state}
        """The value that each flag which the code has touched had when the segment began."""
        self.changed: ModeValues = {}
        """The flags whose value differs from the initial one. This dict is replaced, never updated."""
        self.key: Hashable = (self.at_entry, ())
        """All of the modes that shape inference depends on."""
        self.function_modes: tuple[VariableTracker, ...] | None = None
        """The stack of torch function modes, innermost last. None until it is needed."""
        self.initial_function_modes: tuple[VariableTracker, ...] | None = None
        self.clears_autocast_cache = False
        self.transforms: tuple[str, ...] = ()
        """The `torch.func` transforms whose function is being traced, as in `("vmap", "grad")`."""

    def read(self, flag: ModeFlag) -> Any:
        if flag not in self.initial:
            self.initial[flag] = flag.read(*flag.subject)
            self._guards.add(Equal(Computed(flag.read, tuple(map(Literal, flag.subject))), self.initial[flag]))
        return self.changed.get(flag, self.initial[flag])

    def write(self, flag: ModeFlag, value: Any) -> None:
        if self.read(flag) != value:
            changed = {each: now for each, now in {**self.changed, flag: value}.items() if now != self.initial[each]}
            self._undo.assign(self, "changed", changed)
            self._undo.assign(self, "key", (self.at_entry, tuple(_graph_flags(changed).items())))

    @contextlib.contextmanager
    def temporarily(self, values: ModeValues) -> Iterator[None]:
        """Sets flags in the trace for the length of a `with` block."""
        outer = {flag: self.read(flag) for flag in values}
        for flag, value in values.items():
            self.write(flag, value)
        try:
            yield
        finally:
            for flag, value in outer.items():
                self.write(flag, value)

    @property
    def state(self) -> tuple[ModeValues, Any]:
        """All changes so far. The second part is the stack of torch function modes, or None if it is as it was."""
        return self.changed, None if self.function_modes == self.initial_function_modes else self.function_modes

    def pending_calls(self) -> Iterator[tuple[Any, ...]]:
        """The calls that bring the real modes to the traced state. Each is a function, and then its arguments."""
        if self.clears_autocast_cache:
            yield (torch.clear_autocast_cache,)
        is_watched = bool(self.at_entry.function_modes) and GRAD in self.changed
        if is_watched:  # The torch function modes have been told of this change already.
            yield modes.set_function_state, modes.ALL_DISABLED
        for flag, value in self.changed.items():
            if flag is not FUNCTION_STATE:
                yield flag.write, *flag.subject, value
        if is_watched or FUNCTION_STATE in self.changed:
            yield modes.set_function_state, self.read(FUNCTION_STATE)
        if (stack := self.state[1]) is not None:
            yield modes.set_function_modes, *stack

    def steps(self, old: ModeValues, new: ModeValues) -> Iterator[tuple[ModeFlag, Any]]:
        """The writes that lead from one set of changes to another."""
        for flag in _graph_flags(old | new):
            value = new.get(flag, self.initial[flag])
            if value != old.get(flag, self.initial[flag]):
                yield flag, value

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Really makes the changes, for as long as an operator is tried on fake tensors."""
        try:
            apply(self.changed)
            yield
        finally:
            apply({flag: self.initial[flag] for flag in self.changed})


def _graph_flags(values: ModeValues) -> ModeValues:
    return {flag: value for flag, value in values.items() if flag.in_graph}


def apply(values: ModeValues) -> None:
    """Really sets those of the flags that operators depend on."""
    for flag, value in _graph_flags(values).items():
        flag.write(*flag.subject, value)
