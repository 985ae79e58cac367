"""Finds out what keeps an object alive, through the objects that traced code made and through real ones."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable
from types import GeneratorType, ModuleType
from typing import Any

from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.support.generators import state_of
from tracer.variables import DictVariable, GeneratorVariable, VariableTracker

_MOST_REAL_OBJECTS = 300
"""How many objects from outside one search visits. Missing a holder among them costs only a graph break."""


def _is_variable(node: object) -> bool:
    return issubclass(type(node), VariableTracker)


def _is_made_here(node: Any) -> bool:
    return _is_variable(node) and node.source is None


def identity(node: Any) -> int:
    """An id that is the same for a real object and for all of its variables."""
    return id(node.value if _is_variable(node) and node.source is not None else node)


def find_path(space: WriteSpace, start: VariableTracker, wanted: VariableTracker) -> set[int] | None:
    """The identities of a chain of objects by which `start` holds `wanted`, without that of `wanted`."""
    goal, allowance = identity(wanted), _MOST_REAL_OBJECTS if space.side_effects.is_materialised(wanted) else 0
    holder_of: dict[int, Any] = {identity(start): None}
    pending = deque([start])
    while pending and goal not in holder_of:
        node = pending.popleft()
        allowance -= not _is_made_here(node)
        if allowance >= 0 or _is_made_here(node) or type(node) is GeneratorVariable:
            for part in _held_by(space, node):
                if identity(part) not in holder_of:
                    holder_of[identity(part)] = node
                    pending.append(part)
    if goal not in holder_of:
        return None
    path, holder = set(), holder_of[goal]
    while holder is not None:
        path.add(identity(holder))
        holder = holder_of[identity(holder)]
    return path


def _held_by(space: ReadSpace, node: Any) -> Iterable[Any]:
    if _is_made_here(node):
        return node.children()
    real = node.value if _is_variable(node) else node
    known: Any = space.variable_builder.seen.get(id(real))
    if isinstance(known, GeneratorVariable):
        return known.children()
    if not is_changed(known):
        return _referents(real)
    if getattr(known, "loaded", True):
        return known.children()
    if isinstance(known, DictVariable):
        untouched = (value for key, value in dict.items(real) if type(key) is not str or key not in known.entries)
        return [*known.children(), *untouched]
    return [*known.children(), *_referents(real)]


def is_changed(variable: Any) -> bool:
    return any(getattr(each, "changed", False) for each in (variable, getattr(variable, "namespace", None)))


def _referents(real: Any) -> Iterable[Any]:
    """The objects that a real object refers to. Classes, modules and globals lead everywhere, and are left out."""
    kind = type(real)
    if issubclass(kind, (type, ModuleType)) or (kind is dict and "__builtins__" in real):
        return ()
    if kind is GeneratorType and (state := state_of(real)) is not None:
        return state.frame or ()
    return filter(gc.is_tracked, gc.get_referents(real))
