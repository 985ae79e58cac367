"""Where re-entry code keeps things: the user's variables, the stack, its own registers and its constants."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable
from typing import Any

from tracer import _native
from tracer.cpython.instructions import Handler, Marker, Op, Routine
from tracer.cpython.syntax import is_pooled, load, pooled


class ExceptionState:
    """Keeps the thread's handled exception right for one frame: the frame's own, or else that of its callers."""

    __slots__ = ("callers", "current")

    def __init__(self, current: BaseException | None) -> None:
        self.callers = _native.swap_handled(None)
        self.current: BaseException | None = None
        self.switch_to(current)

    def switch_to(self, exception: BaseException | None) -> BaseException | None:
        """Returns what the frame was handling until now."""
        previous, self.current = self.current, exception
        _native.swap_handled(self.callers if exception is None else exception)
        return previous


def _in_context(node: ast.expr, context: ast.expr_context) -> Any:
    target = copy.copy(node)
    vars(target)["ctx"] = context
    return target


def assign(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([_in_context(target, ast.Store())], value)


def assign_all(targets: list[ast.expr], value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Tuple([_in_context(target, ast.Store()) for target in targets], ast.Store())], value)


def update(target: ast.expr, operation: ast.operator, value: ast.expr) -> ast.stmt:
    return ast.AugAssign(_in_context(target, ast.Store()), operation, value)


def delete(target: ast.expr) -> ast.stmt:
    return ast.Delete([_in_context(target, ast.Del())])


class Scope:
    """Names the variables of one state machine, and builds the syntax that reads and writes them.

    Names start with a dot, so that none is a global of the user's. A variable of the user's is a real local, and really
    unbound when it has no value. A cell is kept in a register, and is also in the function's closure, which makes its
    content one of the frame's locals.
    """

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.first_free_slot = len(routine.slot_names) - len(routine.code.co_freevars)
        self.constants: dict[str, Any] = {}
        self.suspension = len(routine.instructions)
        """The number of the block that gathers the variables at a yield. The landing pads follow it."""
        self.landing_pads: dict[Handler | None, int] = {}
        self._constant_names: dict[int, str] = {}

    def register(self, name: str) -> ast.expr:
        """A variable of the machine's own. Code that reads its frame keeps it in the pool, out of `locals()`."""
        return pooled(name) if self.routine.reads_own_frame else load(f".{name}")

    def stack_entry(self, index: int) -> ast.expr:
        return self.register(f"stack{index}")

    def local_name(self, slot: int) -> str:
        return f".local{slot}"

    def cell_name(self, slot: int) -> str:
        """A cell's name in the closure. It is padded, because a closure is in the alphabetical order of its names."""
        return f".free{slot:06}"

    def slot(self, slot: int) -> ast.expr:
        return self.register(f"cell{slot}") if slot in self.routine.cell_slots else load(self.local_name(slot))

    def constant(self, value: object) -> ast.expr:
        name = self._constant_names.setdefault(id(value), f"constant{len(self.constants)}")
        self.constants[name] = value
        return pooled(name)

    def value_of(self, node: ast.expr) -> object:
        """The value of a node that came from `constant`; otherwise None."""
        return self.constants.get(node.attr) if is_pooled(node) else None

    def call(self, function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
        return ast.Call(self.constant(function), list(arguments), [])

    def is_marker(self, value: ast.expr, marker: Marker) -> ast.expr:
        return ast.Compare(value, [ast.Is()], [self.constant(marker)])

    def copy_slot(self, slot: int, target: ast.expr) -> ast.stmt:
        unbound = assign(target, self.constant(Marker.UNBOUND))
        return ast.Try([assign(target, self.slot(slot))], [ast.ExceptHandler(None, None, [unbound])], [], [])

    def unbind_if_marked(self, slot: int) -> list[ast.stmt]:
        if slot in self.routine.cell_slots:
            return []
        return [ast.If(self.is_marker(self.slot(slot), Marker.UNBOUND), [delete(self.slot(slot))], [])]

    def landing_pad(self, handler: Handler | None) -> int:
        """The block that takes the exception in the `outcome` register to a handler, or out of the frame."""
        return self.landing_pads.setdefault(handler, self.suspension + 1 + len(self.landing_pads))

    def go_to(self, block: int) -> list[ast.stmt]:
        return [assign(self.register("pc"), ast.Constant(block)), ast.Continue()]

    def leave(self, how: Op, value: ast.expr) -> ast.stmt:
        return ast.Return(ast.Tuple([self.constant(how), value], ast.Load()))
