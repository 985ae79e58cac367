"""Turns `torch._check`, and a branch whose one side only raises, into run-time checks in the graph.

If such a check fails, the code runs as plain Python and raises its own error.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from tracer import reasons
from tracer.cpython.instructions import Instruction, Op
from tracer.reasons import GraphBreak
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.frames import Keywords, inline_callee
from tracer.semantics.protocol.scalars import negate
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, GraphSpace, Model, Outcome, ReadSpace
from tracer.semantics.tensors.operators import TensorBase
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import NONE, Frame, GraphScalar, TensorVariable, VariableTracker, boolean

BACKWARD_PASSES = PerTrace[list[VariableTracker]](list)
"""The backward functions that are being traced ahead of time, innermost last. Such a pass can't be rerun."""

_ENDS_A_BLOCK = {op for op in Op if op.name.startswith("JUMP")} | {Op.RAISE, Op.RERAISE, Op.RETURN, Op.YIELD}


@models(torch._check_with)
def _check(space: GraphSpace, /, error_type: VariableTracker, cond: Realised, message: VariableTracker) -> Outcome:
    """Models what `torch._check` and its variants call. Shape inference may rely on the condition from here on."""
    if not isinstance(cond, GraphScalar) or cond.kind is not bool:
        return inline_callee(space, (error_type, cond, message))
    _record_check(space, cond)
    return NONE


def _record_check(space: GraphSpace, condition: GraphScalar) -> None:
    space.before_possible_failure("torch._check")
    symbolic_shapes.expect_true(condition.symbol)
    space.graph.operator(torch._check, (condition.node,), {}, None)


def assume_no_error(function: Any, model: Model) -> Model:
    """Wraps the model of `operator.truth`, so that a branch on a tensor needs no break if one side only raises.

    That is so in `assert`, and in the validation of an argument.
    """
    if function is not operator.truth:
        return model

    def deciding(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
        mark = len(space.undo.steps)
        try:
            return model(space, args, kwargs)
        except GraphBreak as stop:
            expected = _truth_without_error(space.frames[-1]) if stop.reason is reasons.TENSOR_BRANCH else None
            if expected is None or not _can_fail_quietly(space):
                raise
            space.undo.undo_to(mark)
            condition = _as_condition(space, space.realise(args[0]), expected)
            if not isinstance(condition, GraphScalar):
                raise
        _record_check(space, condition)
        space.undo.assign(space.rollback, "must_rerun", True)
        return boolean(expected)

    return deciding


def _can_fail_quietly(space: GraphSpace) -> bool:
    """Whether a check in the graph will do. A caught error may be routine, and then a break is cheaper than a rerun."""
    if not space.profile.conditions_hold or space.is_catching() or BACKWARD_PASSES.of(space):
        return False
    return space.rollback.can_save


def _truth_without_error(frame: Frame) -> bool | None:
    """Gives the truth value that avoids raising, if the frame is at a branch of which just one side always raises."""
    instructions = frame.routine.instructions
    test, jump = instructions[frame.pc : frame.pc + 2]
    if test.op is not Op.APPLY or jump.op not in (Op.JUMP_IF_TRUE, Op.JUMP_IF_FALSE):
        return None
    taken, not_taken = (_always_raises(instructions, start) for start in (jump.arg, frame.pc + 2))
    return None if taken == not_taken else (jump.op is Op.JUMP_IF_TRUE) == not_taken


def _always_raises(instructions: Sequence[Instruction], start: int) -> bool:
    for instruction in instructions[start:]:
        if instruction.op in _ENDS_A_BLOCK:
            return instruction.op is Op.RAISE
    return False


def _as_condition(space: CallSpace, value: VariableTracker, expected: bool) -> VariableTracker | None:
    """Gives a boolean in the graph that is true if `value` has the expected truth, or None if there can't be one."""
    if isinstance(value, TensorVariable) and value.cls.value in PLAIN_TENSORS:
        value = space.apply(TensorBase.__bool__, value)
    if not isinstance(value, GraphScalar) or value.kind is not bool:
        return None
    return value if expected else negate(space, value)


@models(symbolic_shapes.expect_true, symbolic_shapes.guard_or_false, symbolic_shapes.guard_or_true)
def _known_condition(space: ReadSpace, condition: bool, /, skip: int = 0) -> VariableTracker:
    return boolean(condition)
