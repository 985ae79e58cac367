"""Translates a straight run of instructions into Python statements.

Each stack entry is a variable. Values that were pushed last are held back as expressions, so that
`LOAD a, LOAD b, APPLY add, STORE c` becomes `c = a + b`. Before any statement they are stored, from the bottom up,
which keeps the order of evaluation.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from types import CellType
from typing import Any

from tracer.cpython import expressions, intrinsics
from tracer.cpython.flow import ENDS_FLOW, Content, Shape, class_slot
from tracer.cpython.frames import cell_content, unbound_local_message
from tracer.cpython.instructions import Instruction, Marker, Op
from tracer.cpython.scope import ExceptionState, Scope, assign, assign_all, delete, update
from tracer.cpython.syntax import is_pooled, load, located, unpacked_call

_MOST_INSTRUCTIONS_HELD_BACK = 48
"""Bounds the depth of an expression, which the compiler walks by recursion."""


def _read_cell(cell: CellType, name: str) -> Any:
    content = cell_content(cell)
    if content is Marker.UNBOUND:
        raise UnboundLocalError(unbound_local_message(name))
    return content


def _new_cell(content: object) -> CellType:
    return CellType() if content is Marker.UNBOUND else CellType(content)


def _bind_super(callee: Any, class_cell: CellType, first: Any) -> Any:
    """Gives `super` its arguments. Under another name it would seek them in a frame that is laid out differently."""
    if callee is not super:
        return callee
    return functools.partial(super, class_cell.cell_contents, cell_content(first) if type(first) is CellType else first)


class Block:
    """Translates the basic block from `start` up to `end`, which is entered only at its start and has one handler."""

    def __init__(self, scope: Scope, shapes: dict[int, Shape], start: int, end: int) -> None:
        self.scope = scope
        self.shapes = shapes
        self.pc = start
        self.end = end
        self.statements: list[ast.stmt] = []
        self.held_back: list[ast.expr] = []
        self.stored = len(shapes[start])
        """How many stack entries, from the bottom, are in their variables."""
        self.occupied = self.stored
        """How many of the variables hold something. Those above the stack are cleared, so that objects can die."""
        self.last_stored_at = start

    def translate(self) -> list[ast.stmt]:
        while True:
            instruction = self.instruction
            _TRANSLATIONS[instruction.op](self, instruction.arg)
            if instruction.op in ENDS_FLOW:
                return self.statements
            if self.pc + 1 == self.end:
                self.store_held_back()
                self.write(assign(self.scope.register("pc"), ast.Constant(self.end)))
                return self.statements
            if self.pc - self.last_stored_at > _MOST_INSTRUCTIONS_HELD_BACK:
                self.store_held_back()
            self.pc += 1

    @property
    def instruction(self) -> Instruction:
        return self.scope.routine.instructions[self.pc]

    def followed_by(self, op: Op) -> Instruction | None:
        following = self.scope.routine.instructions[self.pc + 1]
        return following if self.pc + 1 < self.end and following.op is op else None

    # The stack

    def push(self, value: ast.expr) -> None:
        position = self.instruction.position
        if isinstance(value, ast.Call) and is_pooled(value.func):
            # The compiler moves the call of an attribute to that attribute's last line.
            located(value.func, (position[0], None, None, None))
        self.held_back.append(value if hasattr(value, "lineno") else located(value, position))

    def pop(self) -> ast.expr:
        if self.held_back:
            return self.held_back.pop()
        self.stored -= 1
        return self.scope.stack_entry(self.stored)

    def pop_many(self, count: int) -> list[ast.expr]:
        return [self.pop() for _ in range(count)][::-1]

    def pop_stored(self, count: int) -> list[ast.expr]:
        """Pops operands as variables, which may be evaluated in any order and more than once."""
        self.store_held_back()
        return self.pop_many(count)

    def claim(self, count: int) -> list[ast.expr]:
        """Pushes stack entries that the caller is about to fill. Nothing may be held back."""
        self.stored += count
        self.occupied = max(self.occupied, self.stored)
        return [self.scope.stack_entry(index) for index in range(self.stored - count, self.stored)]

    def store_held_back(self) -> None:
        self.last_stored_at = self.pc
        held_back, self.held_back = self.held_back, []
        for value in held_back:
            self.write(assign(self.claim(1)[0], value))

    def leftovers(self) -> list[ast.stmt]:
        indexes = range(self.stored, self.occupied)
        return [assign(self.scope.stack_entry(index), ast.Constant(None)) for index in indexes]

    def write(self, *statements: ast.stmt) -> None:
        self.statements += [located(statement, self.instruction.position) for statement in statements]

    def run(self, *statements: ast.stmt) -> None:
        """Writes statements whose operands have been popped."""
        self.store_held_back()
        self.write(*statements, *self.leftovers())
        self.occupied = self.stored

    def go_to(self, target: int) -> list[ast.stmt]:
        return [*self.leftovers(), *self.scope.go_to(target)]

    # Variables

    def const(self, value: object) -> None:
        self.push(self.scope.constant(value))

    def load(self, slot: int) -> None:
        self.push(self.scope.slot(slot))

    def load_raw(self, slot: int) -> None:
        self.store_held_back()
        self.write(self.scope.copy_slot(slot, self.claim(1)[0]))

    def store(self, slot: int) -> None:
        variable, value = self.scope.slot(slot), self.pop()
        if self.shapes[self.pc][-1] is Content.MAYBE_UNBOUND:
            self.run(assign(variable, value), *self.scope.unbind_if_marked(slot))
        else:
            self.run(assign(variable, value))

    def make_cell(self, slot: int) -> None:
        self.run(assign(self.scope.slot(slot), self.scope.call(_new_cell, self.scope.slot(slot))))

    def load_cell(self, slot: int) -> None:
        scope = self.scope
        if slot >= scope.first_free_slot:
            self.push(load(scope.cell_name(slot)))
        else:
            self.push(scope.call(_read_cell, scope.slot(slot), scope.constant(scope.routine.slot_names[slot])))

    def store_cell(self, slot: int) -> None:
        content, value = ast.Attribute(self.scope.slot(slot), "cell_contents", ast.Load()), self.pop()
        self.run(delete(content) if self.shapes[self.pc][-1] is Content.MAYBE_UNBOUND else assign(content, value))

    def load_global(self, name: str) -> None:
        self.push(load(name))

    def globals(self, _: None) -> None:
        self.push(self.scope.call(globals))

    # Moving values

    def discard(self, _: None) -> None:
        self.run(ast.Expr(self.pop()))

    def copy(self, distance: int) -> None:
        self.store_held_back()
        self.push(self.scope.stack_entry(self.stored - distance))

    def swap(self, distance: int) -> None:
        self.store_held_back()
        top, other = self.scope.stack_entry(self.stored - 1), self.scope.stack_entry(self.stored - distance)
        self.write(assign_all([top, other], ast.Tuple([other, top], ast.Load())))

    def build_tuple(self, count: int) -> None:
        self.push(ast.Tuple(self.pop_many(count), ast.Load()))

    def build_list(self, count: int) -> None:
        self.push(ast.List(self.pop_many(count), ast.Load()))

    def spread(self, count: int) -> None:
        items = self.pop()
        self.store_held_back()
        self.run(assign_all(self.claim(count)[::-1], items))

    # Calls

    def apply(self, arg: tuple[Callable[..., Any], int]) -> None:
        function, count = arg
        if function in expressions.IN_PLACE:
            self.apply_in_place(expressions.IN_PLACE[function]())
        elif function is operator.setitem and self.followed_by(Op.POP):
            container, key, value = self.pop_stored(3)
            self.pc += 1
            self.run(assign(ast.Subscript(container, key, ast.Load()), value))
        else:
            self.push(self.application(function, self.pop_many(count)))

    def application(self, function: Callable[..., Any], operands: list[ast.expr]) -> ast.expr:
        if function is getattr and isinstance(name := self.scope.value_of(operands[1]), str):
            return ast.Attribute(operands[0], name, ast.Load())
        if function is intrinsics.advance:
            return self.scope.call(next, operands[0], self.scope.constant(Marker.EXHAUSTED))
        if function is intrinsics.unpack and self.followed_by(Op.SPREAD):
            return operands[0]  # The assignment that SPREAD becomes does the unpacking.
        return expressions.as_syntax(function, operands) or self.scope.call(function, *operands)

    def apply_in_place(self, operation: ast.operator) -> None:
        left, right = self.pop_many(2)
        store = self.followed_by(Op.STORE)
        if store is not None and isinstance(left, ast.Name) and left.id == self.scope.local_name(store.arg):
            self.run(update(left, operation, right))
            self.pc += 1
            return
        self.held_back += [left, right]
        target, operand = self.pop_stored(2)
        self.claim(1)
        self.run(update(target, operation, operand))

    def pop_call(self, count: int) -> list[ast.expr]:
        """The callee and its arguments, without NULL."""
        contents = self.shapes[self.pc][-count - 2 :]
        operands = zip(self.pop_many(count + 2), contents, strict=True)
        return [operand for operand, content in operands if content is not Content.NULL]

    def call(self, arg: tuple[int, tuple[str, ...]]) -> None:
        count, names = arg
        if count == 0 and (slot := class_slot(self.scope.routine)) is not None:
            self.store_held_back()
            first = self.scope.register("first")
            self.write(self.scope.copy_slot(0, first))
            callee, *arguments = self.pop_call(count)
            self.push(ast.Call(self.scope.call(_bind_super, callee, self.scope.slot(slot), first), arguments, []))
            return
        callee, *arguments = self.pop_call(count)
        positional = len(arguments) - len(names)
        keywords = [ast.keyword(name, value) for name, value in zip(names, arguments[positional:], strict=True)]
        self.push(ast.Call(callee, arguments[:positional], keywords))

    def call_unpacked(self, _: None) -> None:
        self.store_held_back()
        self.push(unpacked_call(*self.pop_call(2)))

    # Control

    def jump(self, target: int) -> None:
        self.store_held_back()
        self.write(*self.go_to(target))

    def branch(self, condition: ast.expr, target: int) -> None:
        self.store_held_back()
        self.run(ast.If(condition, self.go_to(target), []))

    def jump_if_true(self, target: int) -> None:
        self.branch(self.pop(), target)

    def jump_if_false(self, target: int) -> None:
        self.branch(expressions.negation(self.pop()), target)

    def jump_if_exhausted(self, target: int) -> None:
        self.store_held_back()
        self.branch(self.scope.is_marker(self.scope.stack_entry(self.stored - 1), Marker.EXHAUSTED), target)

    def return_value(self, _: None) -> None:
        value = self.pop()
        self.store_held_back()
        self.write(self.scope.leave(Op.RETURN, value))

    def yield_value(self, _: None) -> None:
        self.store_held_back()
        stack = ast.List([self.scope.stack_entry(index) for index in range(self.stored)], ast.Load())
        outcome = ast.Tuple([ast.Constant(self.pc), stack], ast.Load())
        self.write(assign(self.scope.register("outcome"), outcome), *self.scope.go_to(self.scope.suspension))

    def raise_exception(self, _: None) -> None:
        self.run(ast.Raise(self.pop(), None))

    def reraise(self, _: None) -> None:
        self.run(assign(self.scope.register("outcome"), self.pop()))
        self.write(*self.scope.go_to(self.scope.landing_pad(self.instruction.handler)))

    def enter_handler(self, _: None) -> None:
        (exception,) = self.pop_stored(1)
        previous = self.scope.call(ExceptionState.switch_to, self.scope.register("handling"), exception)
        self.run(assign_all(self.claim(2), ast.Tuple([previous, exception], ast.Load())))

    def leave_handler(self, _: None) -> None:
        previous = self.pop()
        self.run(ast.Expr(self.scope.call(ExceptionState.switch_to, self.scope.register("handling"), previous)))


_TRANSLATIONS: dict[Op, Callable[[Block, Any], None]] = {
    Op.CONST: Block.const,
    Op.LOAD: Block.load,
    Op.LOAD_RAW: Block.load_raw,
    Op.STORE: Block.store,
    Op.MAKE_CELL: Block.make_cell,
    Op.LOAD_CELL: Block.load_cell,
    Op.STORE_CELL: Block.store_cell,
    Op.LOAD_GLOBAL: Block.load_global,
    Op.GLOBALS: Block.globals,
    Op.POP: Block.discard,
    Op.COPY: Block.copy,
    Op.SWAP: Block.swap,
    Op.TUPLE: Block.build_tuple,
    Op.LIST: Block.build_list,
    Op.SPREAD: Block.spread,
    Op.JUMP: Block.jump,
    Op.JUMP_IF_TRUE: Block.jump_if_true,
    Op.JUMP_IF_FALSE: Block.jump_if_false,
    Op.JUMP_IF_EXHAUSTED: Block.jump_if_exhausted,
    Op.APPLY: Block.apply,
    Op.CALL: Block.call,
    Op.CALL_UNPACKED: Block.call_unpacked,
    Op.RETURN: Block.return_value,
    Op.YIELD: Block.yield_value,
    Op.RAISE: Block.raise_exception,
    Op.RERAISE: Block.reraise,
    Op.ENTER_HANDLER: Block.enter_handler,
    Op.LEAVE_HANDLER: Block.leave_handler,
}
