"""Reads a code object's opcodes and exception table, in the same form on every Python."""

from __future__ import annotations

import opcode as cpython_opcodes
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from bytecode import ConcreteBytecode

Position = tuple[int, int | None, int | None, int | None]

_JUMPS = frozenset(cpython_opcodes.hasjrel)
_WORD = 2


class Protection(NamedTuple):
    """An entry of the exception table. `target` is the index of an opcode."""

    target: int
    depth: int
    lasti: bool


@dataclass(slots=True)
class Opcode:
    name: str
    arg: int
    offset: int
    position: Position
    target: int = -1
    """The index of the opcode that this one jumps to."""
    protection: Protection | None = None


def read_opcodes(code: CodeType) -> list[Opcode]:
    """The opcodes without their caches and prefixes. One that has no line takes that of the one before it."""
    concrete: Any = ConcreteBytecode.from_code(code)
    opcodes: list[Opcode] = []
    index_at: list[int] = []
    jumps = []
    position: Position = (code.co_firstlineno, None, None, None)
    for item in concrete:
        if item.name == "CACHE":
            index_at.append(len(opcodes) - 1)
            continue
        start = len(index_at)
        index_at += [len(opcodes)] * (item.size // _WORD)
        where = item.location
        if where is not None and where.lineno is not None:
            position = (where.lineno, where.end_lineno, where.col_offset, where.end_col_offset)
        arg = item.arg if isinstance(item.arg, int) else 0
        opcodes.append(Opcode(item.name, arg, (len(index_at) - 1) * _WORD, position))
        if item.opcode in _JUMPS:
            jumps.append((opcodes[-1], item.get_jump_target(start)))
    for jump, word in jumps:
        jump.target = index_at[word]
    for entry in concrete.exception_table:
        protection = Protection(index_at[entry.target], entry.stack_depth, entry.push_lasti)
        for covered in opcodes[index_at[entry.start_offset] : index_at[entry.stop_offset] + 1]:
            covered.protection = protection
    return opcodes


def slot_names(code: CodeType) -> tuple[str, ...]:
    """The names of a frame's variables, in the order in which opcodes number them."""
    cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


def cell_slots(code: CodeType) -> frozenset[int]:
    names = slot_names(code)
    first_free = len(names) - len(code.co_freevars)
    return frozenset(slot for slot, name in enumerate(names) if slot >= first_free or name in code.co_cellvars)
