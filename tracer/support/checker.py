"""Turns guards into a checker: one C call that checks a segment's guards and gathers its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tracer import _native
from tracer._native import Checker
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import Expression, GuardProgram, compile_expression, flatten
from tracer.ir.guards.sources import MISSING, Source
from tracer.torch_compat.modes import Modes, current_modes
from tracer.torch_compat.probes import Probes
from tracer.torch_compat.shortcuts import Reader, find_readers, find_shortcuts


def make_checker(guards: Sequence[Guard], gathered: Sequence[Source]) -> Checker:
    """`checker(values)` gives the values of the gathered sources, or None if a guard fails."""
    return load_checker(flatten(guards, gathered))


def load_checker(program: GuardProgram) -> Checker:
    uses_shortcuts()
    return Checker(program.steps, tuple(map(_load_constant, program.constants)), program.gathered, MISSING)


def _load_constant(value: object) -> object:
    if type(value) is Expression:
        return compile_expression(value)
    return _interned(value) if type(value) is Modes else value


@cache
def _interned(modes: Modes) -> Modes:
    """Interns modes, so that the evaluator can compare them by address."""
    return modes


@cache
def uses_shortcuts() -> bool:
    """Whether tensors are checked by the fast route. The first call tests that route, and binds torch."""
    return bind_torch(portable=False)


def bind_torch(*, portable: bool) -> bool:
    """Tells all checkers how to read tensors and modes, and returns whether that is by the fast route."""
    shortcuts = None if portable else find_shortcuts()
    readers = tuple(Reader(reader.read) if portable else reader for reader in find_readers())
    _native.bind_tensors(Probes(), shortcuts)
    _native.bind_modes(lambda: _interned(current_modes()), readers)
    return shortcuts is not None
