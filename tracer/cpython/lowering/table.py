"""The table of lowerings by opcode name, and the decorator that fills it."""

from __future__ import annotations

from collections.abc import Callable

from tracer.cpython.emitter import Emitter

Lowering = Callable[[Emitter, int], None]
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register
