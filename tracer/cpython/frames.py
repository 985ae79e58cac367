"""Stand-ins for the frames that traced code doesn't have, and what CPython does on entering a real one."""

from __future__ import annotations

import ast
import functools
import inspect
import opcode
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import CellType, CodeType, FunctionType, GeneratorType, TracebackType
from typing import Any

from tracer import _native
from tracer.cpython import syntax
from tracer.cpython.instructions import Marker, Routine

Caller = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
VisibleFrame = tuple[Routine, int, dict[str, Any], Sequence[Any]]
"""A frame's routine, program counter, globals and slots."""

BEFORE_START = -1
"""The program counter of a generator that has not run yet."""

_CALL_PARTS = ("callee", "args", "kwargs")
_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_NO_GLOBALS: dict[str, Any] = {}

# The code of each stand-in, by its instruction and, if it shows the user's locals, by their names.
_stand_ins: weakref.WeakKeyDictionary[Routine, dict[tuple[int, tuple[str, ...] | None], CodeType]]
_stand_ins = weakref.WeakKeyDictionary()


def stand_in(routine: Routine, pc: int, globals: dict[str, Any]) -> Caller:
    """A function that calls `callee(*args, **kwargs)` from a frame that looks like the user's at that instruction."""
    return FunctionType(_stand_in_code(routine, pc, None), globals)


def call_with_locals(frames: Iterable[VisibleFrame], callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls like `stand_in`, from frames, innermost first, whose locals are the user's bound variables and no more."""
    pools = []
    for routine, pc, globals, slots in frames:
        variables = _bound_variables(routine, slots)
        pools.append(syntax.new_pool({"callee": callee, "args": args, "kwargs": kwargs}))
        code = syntax.with_pool(_stand_in_code(routine, pc, tuple(variables)), pools[-1])
        callee, args, kwargs = FunctionType(code, globals), tuple(variables.values()), {}
    try:
        return callee(*args, **kwargs)
    finally:
        for pool in pools:
            vars(pool).clear()  # The collector doesn't look into code objects.


def _bound_variables(routine: Routine, slots: Sequence[Any]) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for slot, (name, content) in enumerate(zip(routine.slot_names, slots, strict=True)):
        if slot in routine.cell_slots and type(content) is CellType:
            content = cell_content(content)
        if content is not Marker.UNBOUND:
            variables.setdefault(name, content)
    return variables


def cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Marker.UNBOUND


def _stand_in_code(routine: Routine, pc: int, variables: tuple[str, ...] | None) -> CodeType:
    known = _stand_ins.setdefault(routine, {})
    code = known.get((pc, variables))
    if code is None:
        parts = map(syntax.load if variables is None else syntax.pooled, _CALL_PARTS)
        body = syntax.located(ast.Return(syntax.unpacked_call(*parts)), routine.instructions[pc].position)
        parameters = _CALL_PARTS if variables is None else variables
        code = known[pc, variables] = syntax.compile_like(routine.code, parameters, [body])
    return code


def line_of(routine: Routine, pc: int) -> int:
    return routine.code.co_firstlineno if pc == BEFORE_START else routine.instructions[pc].position[0]


def new_traceback(inner: TracebackType | None, routine: Routine, pc: int, globals: dict[str, Any]) -> TracebackType:
    """A traceback entry for an instruction, ahead of `inner`, with a frame that has never run."""
    offset = 0 if pc == BEFORE_START else routine.instructions[pc].offset
    return TracebackType(inner, _native.new_frame(_without_cells(routine.code), globals), offset, line_of(routine, pc))


def _without_cells(code: CodeType) -> CodeType:
    """The code without free variables. A frame that never ran has no closure, and `f_locals` would crash CPython."""
    if not code.co_freevars:
        return code
    blank = bytes([opcode.opmap["NOP"], 0]) * (len(code.co_code) // 2)
    return code.replace(co_code=blank, co_freevars=(), co_exceptiontable=b"")


def add_traceback(exception: BaseException, routine: Routine, pc: int, globals: dict[str, Any]) -> None:
    """Records that the exception has passed through that instruction, as the outermost entry so far."""
    BaseException.with_traceback(exception, new_traceback(exception.__traceback__, routine, pc, globals))


def parameter_count(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()


def binder(code: CodeType) -> CodeType:
    """The code of a function with the same parameters, which returns them in the order of their slots."""
    names = code.co_varnames[: parameter_count(code)]
    return _binder(names, code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, code.co_flags & _STARS)


@functools.lru_cache(maxsize=2048)
def _binder(names: tuple[str, ...], positional_only: int, positional: int, keyword_only: int, stars: int) -> CodeType:
    body = ast.Return(ast.Tuple([syntax.load(name) for name in names], ast.Load()))
    code = syntax.compile_function(syntax.function_definition(names, [body]), __file__)
    return code.replace(
        co_posonlyargcount=positional_only,
        co_argcount=positional,
        co_kwonlyargcount=keyword_only,
        co_flags=code.co_flags | stars,
    )


def bind_arguments(
    code: CodeType,
    qualname: str,
    defaults: tuple[Any, ...] | None,
    kwdefaults: dict[str, Any] | None,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Any, ...]:
    """The parameter slots of a call, with a tuple for `*args` and a dict for `**kwargs`; or CPython's TypeError."""
    function = FunctionType(binder(code), _NO_GLOBALS, None, defaults)
    function.__qualname__ = qualname
    function.__kwdefaults__ = kwdefaults
    slots: tuple[Any, ...] = function(*args, **kwargs)
    return slots


def unbound_local_message(name: str) -> str:
    return f"cannot access local variable '{name}' where it is not associated with a value"


def unbound_free_message(name: str) -> str:
    return f"cannot access free variable '{name}' where it is not associated with a value in enclosing scope"


def generator_is_started(generator: GeneratorType[Any, Any, Any]) -> bool:
    return inspect.getgeneratorstate(generator) != inspect.GEN_CREATED
