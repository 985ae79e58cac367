"""Pairs each instruction of a routine with its handler once, and picks quicker handlers for the commonest ones."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from tracer.cpython.instructions import Instruction, Op, Routine
from tracer.interpreter.handlers import HANDLERS, Call, Handler
from tracer.recording.variable_builder import constant_variable, is_constant
from tracer.semantics.space import NO_KEYWORDS, ReadSpace
from tracer.variables import FALSE, TRUE, ConstantVariable, Frame, VariableTracker

Step = tuple[Handler, Any]

_plans: weakref.WeakKeyDictionary[Routine, list[Step]] = weakref.WeakKeyDictionary()


def plan_of(routine: Routine) -> list[Step]:
    """One step for each instruction. A step may do the next one's work too, which still has a step of its own."""
    plan = _plans.get(routine)
    if plan is None:
        instructions = routine.instructions
        plan = _plans[routine] = list(map(_step, instructions, [*instructions[1:], instructions[0]]))
    return plan


def _step(instruction: Instruction, following: Instruction) -> Step:
    op, arg = instruction.op, instruction.arg
    if op is Op.CONST and is_constant(arg):
        if _applies_builtin(following) and following.arg[1] == 2:
            return _apply_with_constant, (ConstantVariable(following.arg[0]), constant_variable(arg))
        return _push, constant_variable(arg)
    if _applies_builtin(instruction):
        function, count = arg
        return _test if function is operator.truth else _apply, (ConstantVariable(function), count)
    return HANDLERS[op], arg


def _applies_builtin(instruction: Instruction) -> bool:
    return instruction.op is Op.APPLY and is_constant(instruction.arg[0])


def _push(frame: Frame, space: ReadSpace, constant: VariableTracker) -> None:
    frame.stack.append(constant)


def _apply(frame: Frame, space: ReadSpace, function_and_count: tuple[VariableTracker, int]) -> Call:
    return function_and_count[0], frame.pop(function_and_count[1]), NO_KEYWORDS


def _apply_with_constant(frame: Frame, space: ReadSpace, function_and_operand: tuple[Any, Any]) -> Call:
    """Runs a CONST and the APPLY after it as one step, as in `a.name`, `a[0]` and `a is None`."""
    frame.pc += 1
    return function_and_operand[0], [frame.stack.pop(), function_and_operand[1]], NO_KEYWORDS


def _test(frame: Frame, space: ReadSpace, function_and_count: tuple[VariableTracker, int]) -> Call | None:
    top = frame.stack[-1]
    return None if top is TRUE or top is FALSE else (function_and_count[0], [frame.stack.pop()], NO_KEYWORDS)
