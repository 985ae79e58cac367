"""Keeps NumPy's warnings of an overflow, a division by zero or an invalid operand, which torch doesn't give.

The graph checks for results that aren't finite and divisors that are zero. If it finds one, the call runs as plain
Python, which warns.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tracer.semantics.numpy.equivalents import FUNCTIONS, Equivalent
from tracer.semantics.numpy.memory import NotEquivalent
from tracer.semantics.space import GraphSpace
from tracer.support.arrays import errors_are_ignored
from tracer.variables import TensorVariable, VariableTracker

_DIVISIONS = "floor_divide remainder fmod"
_ELEMENTWISE = f"""
    add subtract multiply divide reciprocal power square sqrt exp exp2 expm1 log log2 log10 log1p hypot sin cos tan sinh
    cosh arcsin arccos arccosh arctanh {_DIVISIONS}
"""
_OTHERS = "sum nansum prod mean nanmean std var cumsum cumprod diff linalg.norm matmul dot outer tensordot"


def _is_among(equivalent: Equivalent, names: str) -> bool:
    return any(FUNCTIONS[name] is equivalent for name in names.split())


def check_for_warnings(
    space: GraphSpace, equivalent: Equivalent, result: TensorVariable, operands: Sequence[VariableTracker]
) -> None:
    if result.meta.dtype.is_floating_point and _is_among(equivalent, f"{_ELEMENTWISE} {_OTHERS}"):
        check, checked = _assert_finite, [result, *(operands if _is_among(equivalent, _ELEMENTWISE) else ())]
    elif _is_among(equivalent, _DIVISIONS):
        check, checked = _assert_nonzero, [operands[1]]  # type: ignore[assignment]
    else:
        return
    if space.guards.guarded_call_once(errors_are_ignored):
        return
    if space.may_break and not space.profile.conditions_hold:
        raise NotEquivalent("it may have to warn, as it has before")
    space.apply(check, *checked)
    space.undo.assign(space.rollback, "must_rerun", True)


def _assert_finite(result: Tensor, *operands: Any) -> None:
    """Fails if an element of the result isn't finite, unless an operand was NaN there, of which NumPy doesn't warn."""
    is_quiet = result.isfinite()
    for operand in operands:
        if isinstance(operand, Tensor) and operand.is_floating_point():
            is_quiet = is_quiet | operand.isnan()
    torch._assert_async(is_quiet.all())


def _assert_nonzero(divisor: Any) -> None:
    if isinstance(divisor, Tensor):
        torch._assert_async(divisor.ne(0).all())
    elif not isinstance(divisor, int) or divisor == 0:
        raise NotImplementedError("it may warn of a division by zero")
