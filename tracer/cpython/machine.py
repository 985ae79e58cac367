"""Compiles a routine into a Python function that can start in the middle: a loop that picks a block by its number.

def forward(state):
    pc, outcome, handling, x, y, stack0, stack1 = state
    while True:
        try:
            if pc < 7:
                ...  # The block at 0 falls into the next one, or sets `pc` and continues.
            ...
        except BaseException as error:
            outcome = error
            pc = landing_of[pc]
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tracer.cpython import syntax
from tracer.cpython.blocks import Block
from tracer.cpython.flow import ENDS_FLOW, JUMPS, Shape, stack_shapes
from tracer.cpython.instructions import Handler, Op, Routine
from tracer.cpython.scope import Scope, assign, assign_all, delete

_STATE, _ERROR = ".state", ".error"


@dataclass(frozen=True)
class StateMachine:
    """A routine that has been compiled to Python code which can start at any of `entries`.

    The code takes a list, which it empties: the block, an exception, an `ExceptionState`, the slots and the stack. It
    returns RETURN and a value, RERAISE and an exception, or YIELD and `(pc, stack), slots`.
    """

    code: CodeType
    constants: dict[str, Any]
    """What the constant pool has to hold. Unless the routine reads its own frame, the code has its pool already."""
    entries: frozenset[int]
    landing_pads: dict[Handler | None, int]
    stack_size: int


def build_state_machine(routine: Routine, entry: int) -> StateMachine:
    """A machine that can start at `entry`, at any jump target and after any yield."""
    scope = Scope(routine)
    shapes = stack_shapes(routine.instructions)
    stack_size = max(map(len, shapes.values()))
    starts = sorted(_block_starts(routine, shapes) | {entry})
    ends = [*starts[1:], len(routine.instructions)]
    blocks = {start: Block(scope, shapes, start, end).translate() for start, end in zip(starts, ends, strict=True)}
    landing_of = {start: scope.landing_pad(routine.instructions[start].handler) for start in starts}
    way_out = scope.landing_pad(None)
    if routine.is_generator:
        blocks[scope.suspension] = _suspension(scope)
    for handler, number in scope.landing_pads.items():
        blocks[number] = _landing_pad(scope, handler, stack_size)
    landing_of = {number: landing_of.get(number, way_out) for number in blocks}

    body = [*_prologue(scope, stack_size), _loop(scope, blocks, landing_of)]
    cells = {scope.cell_name(slot): routine.slot_names[slot] for slot in sorted(routine.cell_slots)}
    names = {scope.local_name(slot): name for slot, name in enumerate(routine.slot_names)}
    code = syntax.compile_like(routine.code, [_STATE], body, list(cells), names | cells)
    if not routine.reads_own_frame:
        code = syntax.with_pool(code, syntax.new_pool(scope.constants))
    return StateMachine(code, scope.constants, frozenset(starts), scope.landing_pads, stack_size)


def _block_starts(routine: Routine, shapes: dict[int, Shape]) -> set[int]:
    starts = {0}
    for pc in shapes:
        instruction = routine.instructions[pc]
        if instruction.op in JUMPS:
            starts.add(instruction.arg)
        if instruction.handler is not None:
            starts.add(instruction.handler.target)
        before = routine.instructions[pc - 1]
        if before.op in ENDS_FLOW or before.op is Op.YIELD or before.handler != instruction.handler:
            starts.add(pc)
    return starts & shapes.keys()


def _prologue(scope: Scope, stack_size: int) -> list[ast.stmt]:
    slots = range(len(scope.routine.slot_names))
    registers = [scope.register(name) for name in ("pc", "outcome", "handling")]
    state = syntax.load(_STATE)
    return [
        assign_all([*registers, *map(scope.slot, slots), *map(scope.stack_entry, range(stack_size))], state),
        ast.Expr(scope.call(list.clear, state)),
        delete(state),
        *(statement for slot in slots for statement in scope.unbind_if_marked(slot)),
    ]


def _loop(scope: Scope, blocks: dict[int, list[ast.stmt]], landing_of: dict[int, int]) -> ast.stmt:
    pc = scope.register("pc")
    unwind = [
        assign(scope.register("outcome"), syntax.load(_ERROR)),
        assign(pc, ast.Subscript(scope.constant(landing_of), pc, ast.Load())),
    ]
    handler = ast.ExceptHandler(scope.constant(BaseException), _ERROR, unwind)
    return ast.While(ast.Constant(True), [ast.Try(_dispatch(scope, sorted(blocks.items())), [handler], [], [])], [])


def _dispatch(scope: Scope, blocks: list[tuple[int, list[ast.stmt]]]) -> list[ast.stmt]:
    """Picks the block for `pc` by binary search. There is no `else`, so a block without a jump falls into the next."""
    if len(blocks) == 1:
        return blocks[0][1]
    middle = len(blocks) // 2
    is_early = ast.Compare(scope.register("pc"), [ast.Lt()], [ast.Constant(blocks[middle][0])])
    return [ast.If(is_early, _dispatch(scope, blocks[:middle]), []), *_dispatch(scope, blocks[middle:])]


def _suspension(scope: Scope) -> list[ast.stmt]:
    slots = range(len(scope.routine.slot_names))
    copies = [scope.register(f"copy{slot}") for slot in slots]
    outcome = ast.Tuple([scope.register("outcome"), ast.List(copies, ast.Load())], ast.Load())
    return [*map(scope.copy_slot, slots, copies), scope.leave(Op.YIELD, outcome)]


def _landing_pad(scope: Scope, handler: Handler | None, stack_size: int) -> list[ast.stmt]:
    """Cuts the stack and pushes the exception. Tracebacks hold this frame, so it must let go of the exception."""
    outcome, nothing = scope.register("outcome"), ast.Constant(None)
    depth = 0 if handler is None else handler.depth
    cut = [assign(scope.stack_entry(index), nothing) for index in reversed(range(depth, stack_size))]
    if handler is None:
        return [*cut, ast.Try([scope.leave(Op.RERAISE, outcome)], [], [], [assign(outcome, nothing)])]
    pushed = assign(scope.stack_entry(depth + handler.lasti), outcome)
    return [*cut, pushed, assign(outcome, nothing), *scope.go_to(handler.target)]
