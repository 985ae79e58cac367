"""The bounds past which code runs natively. Each is read from an environment variable when it is needed."""

from __future__ import annotations

import os
from typing import NamedTuple


class Limit(NamedTuple):
    """One bound: the environment variable that sets it, and its default."""

    variable: str
    default: int

    def read(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"{self.variable} must be a positive whole number, not {text!r}")
        return int(text)


class Limits(NamedTuple):
    instructions: int
    operators: int
    depth: int
    recompiles: int


def current_limits() -> Limits:
    return Limits(
        instructions=Limit("TRACER_MAX_INSTRUCTIONS", 4_000_000).read(),
        operators=Limit("TRACER_MAX_OPERATORS", 50_000).read(),
        depth=Limit("TRACER_MAX_DEPTH", 400).read(),
        recompiles=Limit("TRACER_MAX_RECOMPILES", 32).read(),
    )
