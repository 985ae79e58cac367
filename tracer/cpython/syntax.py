"""Builds functions whose frames pass for those of the user's code.

They reach our values through a constant pool: an object among the code's constants, with an attribute for each value.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeGuard, TypeVar

from tracer.cpython.opcodes import Position

Node = TypeVar("Node", bound=ast.AST)

_POOL = "<pool>"


def located(node: Node, position: Position) -> Node:
    """Gives a node a position. Those under it that have none inherit it when the function is compiled."""
    line, last_line, column, end_column = position
    last_line = max(line, last_line or line)
    if column is None or end_column is None or (line == last_line and column > end_column):
        column = end_column = -1
    vars(node).update(lineno=line, end_lineno=last_line, col_offset=column, end_col_offset=end_column)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def pooled(name: str) -> ast.Attribute:
    """An attribute of the constant pool, which reaches a value through neither the user's globals nor the locals."""
    return ast.Attribute(ast.Constant(_POOL), name, ast.Load())


def is_pooled(node: ast.expr) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Constant)


def new_pool(values: Mapping[str, Any]) -> ModuleType:
    """Makes a pool. It is a module, whose attributes CPython reads quickest, and which leaves the code hashable."""
    pool = ModuleType(_POOL)
    vars(pool).update(values)
    return pool


def with_pool(code: CodeType, pool: ModuleType) -> CodeType:
    constants = tuple(pool if type(each) is str and each == _POOL else each for each in code.co_consts)
    return code.replace(co_consts=constants)


def unpacked_call(callee: ast.expr, args: ast.expr, kwargs: ast.expr) -> ast.expr:
    """`callee(*args, **kwargs)`, with `kwargs` evaluated first, and left out if empty: some C functions refuse it."""
    starred: list[ast.expr] = [ast.Starred(args, ast.Load())]
    return ast.IfExp(kwargs, ast.Call(callee, starred, [ast.keyword(None, kwargs)]), ast.Call(callee, starred, []))


def function_definition(parameters: Iterable[str], body: list[ast.stmt]) -> Any:
    definition: Any = ast.parse("def generated(): pass").body[0]
    definition.args.args = [ast.arg(name) for name in parameters]
    definition.body = body
    return definition


def compile_function(definition: ast.stmt, filename: str) -> CodeType:
    module = ast.fix_missing_locations(ast.Module([definition], []))
    return _inner_code(compile(module, filename, "exec", dont_inherit=True))


def compile_like(
    original: CodeType,
    parameters: Iterable[str],
    body: list[ast.stmt],
    free: Sequence[str] = (),
    renamed: Mapping[str, str] | None = None,
) -> CodeType:
    """Compiles a function with the file, the names and the first line of `original`.

    Variables get the names in `renamed` afterwards, so a local may be called the same as a global that is read.
    """
    start: Position = (original.co_firstlineno, None, None, None)
    definition = function_definition(parameters, [ast.Nonlocal(list(free)), *body] if free else body)
    enclosing = function_definition(free, [located(definition, start)])
    code = _inner_code(compile_function(located(enclosing, start), original.co_filename))
    names = renamed or {}
    return code.replace(
        co_name=original.co_name,
        co_qualname=original.co_qualname,
        co_varnames=tuple(names.get(name, name) for name in code.co_varnames),
        co_freevars=tuple(names.get(name, name) for name in code.co_freevars),
    )


def _inner_code(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))
