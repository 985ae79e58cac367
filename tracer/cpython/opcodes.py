"""Reads a code object's opcodes and exception table, in the same form on every Python.

`dis.get_instructions` takes the `repr` of each constant, which may run the user's code or raise. The `bytecode` package
needs as much code around it for the real offsets, and is slower. So this reads the words itself.
"""

from __future__ import annotations

import bisect
import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

Position = tuple[int, int | None, int | None, int | None]

_JUMPS = frozenset(dis.opname[number] for number in dis.hasjrel)
_CACHE = dis.opmap["CACHE"]
_WORD = 2


class ExceptionEntry(NamedTuple):
    """An entry of the exception table. `target` is the index of an opcode."""

    target: int
    depth: int
    lasti: bool


@dataclass(slots=True)
class Opcode:
    """One of CPython's own instructions, before it is lowered."""

    name: str
    arg: int
    offset: int
    position: Position
    target: int = -1
    """The index of the opcode that this one jumps to."""
    exception_entry: ExceptionEntry | None = None


def read_opcodes(code: CodeType) -> list[Opcode]:
    """The opcodes without their caches and prefixes. An opcode that has no line takes the previous one's position."""
    data = code.co_code
    opcodes: list[Opcode] = []
    index_at: list[int] = []  # By word. A prefix counts to the opcode after it, and a cache to the one before.
    position: Position = (code.co_firstlineno, None, None, None)
    prefix = 0
    for word, (number, byte, where) in enumerate(zip(data[::_WORD], data[1::_WORD], _positions(code), strict=False)):
        index_at.append(len(opcodes) - (number == _CACHE))
        if number == dis.EXTENDED_ARG:
            prefix = (prefix | byte) << 8
        elif number != _CACHE:
            position = position if where[0] is None else where
            opcodes.append(Opcode(dis.opname[number], prefix | byte, word * _WORD, position))
            prefix = 0
    for index, opcode in enumerate(opcodes):
        if opcode.name in _JUMPS:
            following = bisect.bisect_right(index_at, index)
            opcode.target = index_at[following + (-opcode.arg if "BACKWARD" in opcode.name else opcode.arg)]
    for entry in dis.Bytecode(code).exception_entries if code.co_exceptiontable else ():  # type: ignore[attr-defined]
        exception_entry = ExceptionEntry(index_at[entry.target // _WORD], entry.depth, entry.lasti)
        for covered in opcodes[index_at[entry.start // _WORD] : index_at[entry.end // _WORD - 1] + 1]:
            covered.exception_entry = exception_entry
    return opcodes


def _positions(code: CodeType) -> Iterator[Any]:
    """The position of each word. Generated code may have fewer positions than words, so they are padded."""
    return itertools.chain(code.co_positions(), itertools.repeat((None, None, None, None)))


def slot_names(code: CodeType) -> tuple[str, ...]:
    """The names of a frame's variables, in the order in which opcodes number them."""
    cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


def cell_slots(code: CodeType) -> frozenset[int]:
    names = slot_names(code)
    first_free = len(names) - len(code.co_freevars)
    return frozenset(slot for slot, name in enumerate(names) if slot >= first_free or name in code.co_cellvars)
