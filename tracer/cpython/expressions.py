"""The syntax for the functions that APPLY calls. It is quicker than a call, and puts no frame of ours in between."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from tracer.cpython import intrinsics

_ARITHMETIC: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "matmul": ast.MatMult,
    "truediv": ast.Div,
    "floordiv": ast.FloorDiv,
    "mod": ast.Mod,
    "pow": ast.Pow,
    "lshift": ast.LShift,
    "rshift": ast.RShift,
    "and": ast.BitAnd,
    "or": ast.BitOr,
    "xor": ast.BitXor,
}
_BINARY = {getattr(operator, f"__{name}__"): node for name, node in _ARITHMETIC.items()}
IN_PLACE = {getattr(operator, f"__i{name}__"): node for name, node in _ARITHMETIC.items()}
_UNARY: dict[Any, type[ast.unaryop]] = {
    operator.pos: ast.UAdd,
    operator.neg: ast.USub,
    operator.invert: ast.Invert,
    operator.not_: ast.Not,
}
_COMPARISONS: dict[Any, type[ast.cmpop]] = {
    operator.lt: ast.Lt,
    operator.le: ast.LtE,
    operator.eq: ast.Eq,
    operator.ne: ast.NotEq,
    operator.gt: ast.Gt,
    operator.ge: ast.GtE,
    operator.is_: ast.Is,
    operator.is_not: ast.IsNot,
}


def negation(operand: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), operand)


def as_syntax(function: Callable[..., Any], operands: list[ast.expr]) -> ast.expr | None:
    """An expression that evaluates the operands from left to right and does what the function does, if there is one."""
    if function in _BINARY:
        return ast.BinOp(operands[0], _BINARY[function](), operands[1])
    if function in _COMPARISONS:
        return ast.Compare(operands[0], [_COMPARISONS[function]()], [operands[1]])
    if function in _UNARY:
        return ast.UnaryOp(_UNARY[function](), operands[0])
    if function is operator.truth:
        return negation(negation(operands[0]))
    if function is operator.getitem:
        return ast.Subscript(operands[0], operands[1], ast.Load())
    if function is intrinsics.build_dict:
        return ast.Dict(list(operands[::2]), operands[1::2])
    if function is intrinsics.build_set and operands:
        return ast.Set(operands)
    return None
