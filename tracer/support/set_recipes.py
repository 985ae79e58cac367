"""Rebuilds a set of constants by the operations that made it, since those decide its order of iteration."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Step = tuple[str, Any]
"""An instruction of a stack machine: `NEW`, `PUSH` with a value, or a method of `set` with its number of operands."""
NEW: Step = ("new", None)
PUSH = "push"
SIMPLE = (int, str, bytes, bool)
"""The classes of the constants that a recipe is kept for. Floats are left out, since NaN is found by its identity."""


def recipe_of_copy(keys: Iterable[Any]) -> list[Step]:
    return [NEW, (PUSH, frozenset(keys)), ("update", 1)]


def made_by(recipe: Iterable[Step]) -> set[Any]:
    stack: list[Any] = []
    for name, argument in recipe:
        if name in (NEW[0], PUSH):
            stack.append(argument if name == PUSH else set())
            continue
        operands = [stack.pop() for _ in range(argument)]
        result = getattr(stack[-1], name)(*reversed(operands))
        if type(result) is set:
            stack[-1] = result
    return stack[0]


def is_simple(value: Any) -> bool:
    return all(map(is_simple, value)) if type(value) in (tuple, frozenset) else type(value) in SIMPLE
