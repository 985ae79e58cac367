"""Collects the instructions that opcodes are lowered to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from tracer.cpython.instructions import Marker, Op
from tracer.cpython.opcodes import Opcode, cell_slots, slot_names

Label = Hashable
"""The index of an opcode, or any other key that a lowering gives to `Emitter.place`."""


class Draft(NamedTuple):
    """An instruction whose jump target is still a label."""

    op: Op
    arg: Any
    origin: Opcode


class Emitter:
    """What a lowering writes to, and what it may know about the code around its opcode."""

    def __init__(self, code: CodeType, opcodes: list[Opcode]) -> None:
        self.code = code
        self.opcodes = opcodes
        self.slot_names = slot_names(code)
        self.cell_slots = cell_slots(code)
        self.jump_targets = {opcode.target for opcode in opcodes}
        self.drafts: list[Draft] = []
        self.labels: dict[Label, int] = {}
        self.index = 0
        """The index of the opcode that is being lowered."""
        self.keywords: tuple[str, ...] = ()
        """The keywords of the call that comes next."""
        self.loop_ends: set[int] = set()
        """The opcodes ahead of which an exhausted iterator has to be dropped."""
        self.delegations: dict[int, Label] = {}
        """Where an exception goes that is thrown in at the YIELD of a `yield from`, by the YIELD's index."""

    @property
    def opcode(self) -> Opcode:
        return self.opcodes[self.index]

    def name(self, index: int) -> str:
        return self.code.co_names[index]

    def skip(self, count: int) -> None:
        """The next `count` opcodes have been lowered along with this one."""
        self.index += count

    def place(self, label: Label) -> None:
        self.labels[label] = len(self.drafts)

    def emit(self, op: Op, arg: Any = None) -> None:
        self.drafts.append(Draft(op, arg, self.opcodes[self.index]))

    def const(self, value: object) -> None:
        self.emit(Op.CONST, value)

    def null(self) -> None:
        self.emit(Op.CONST, Marker.NULL)

    def apply(self, function: Callable[..., Any], count: int) -> None:
        self.emit(Op.APPLY, (function, count))

    def perform(self, function: Callable[..., Any], count: int) -> None:
        """Applies a function for its effect alone."""
        self.apply(function, count)
        self.emit(Op.POP)

    def call(self, count: int, keywords: tuple[str, ...] = ()) -> None:
        self.emit(Op.CALL, (count, keywords))

    def reorder(self, before: Sequence[Hashable], after: Sequence[Hashable]) -> None:
        """Permutes the top of the stack. Both sequences name the same values, the topmost last."""
        for distance in _swaps(tuple(before), tuple(after)):
            self.emit(Op.SWAP, distance)

    def just_pushed(self) -> Draft | None:
        """The instruction that made the top of the stack, if no other way leads here."""
        return None if self.index in self.jump_targets or not self.drafts else self.drafts[-1]

    def take_constant(self) -> Any:
        """Takes back the constant that the previous opcode pushed, for an operand that is always one."""
        draft = self.drafts.pop()
        assert draft.op is Op.CONST, f"{self.opcode.name} follows {draft.origin.name}"
        return draft.arg


@functools.lru_cache(maxsize=256)
def _swaps(before: tuple[Hashable, ...], after: tuple[Hashable, ...]) -> tuple[int, ...]:
    stack, wanted = list(before), list(after)
    swaps = []
    while stack != wanted:
        place = wanted.index(stack[-1])
        if place == len(stack) - 1:
            place = next(index for index, name in enumerate(stack) if name != wanted[index])
        stack[place], stack[-1] = stack[-1], stack[place]
        swaps.append(len(stack) - place)
    return tuple(swaps)
