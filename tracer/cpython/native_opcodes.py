"""Functions that run one real opcode, for the few whose work can't be written in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from bytecode import CompilerFlags, ConcreteBytecode, ConcreteInstr

ONE_OPCODE = "<type parameters>"
"""The name by which `decode` refuses such a function, instead of lowering it to a call of itself."""


@functools.cache
def as_function(name: str, arg: int, count: int) -> Callable[..., Any]:
    """A function of the opcode's `count` inputs, such as the one that makes a type variable with a lazy bound."""
    loads = [ConcreteInstr("LOAD_FAST", slot) for slot in range(count)]
    body = [ConcreteInstr("RESUME", 0), *loads, ConcreteInstr(name, arg), ConcreteInstr("RETURN_VALUE")]
    assembly = ConcreteBytecode(body, varnames=[f"input{slot}" for slot in range(count)])
    assembly.argcount = count
    assembly.flags = CompilerFlags.NEWLOCALS
    assembly.name = assembly.qualname = ONE_OPCODE
    assembly.filename = __file__
    return FunctionType(assembly.to_code(), globals())
