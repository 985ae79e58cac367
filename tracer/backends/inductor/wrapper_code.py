"""Edits the Python module that Inductor generates around its kernels, whose `call(args)` runs the graph."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import torch

from tracer.backends.inductor.stored_code import OWN_KERNELS, Library, StandaloneCode

Checked = Collection[int] | None
"""The positions of the inputs whose sizes and strides a call must check. None stands for all."""

_LIGHT_MODULES = ("torch", "math", "cmath", "ctypes")
_NEEDS_COMPILER = re.compile(
    r"torch\._(inductor|dynamo|higher_order_ops)\b|\.higher_order\.|prims\.inductor_|\bsympy\b"
)

_STAND_INS = """
def assert_tensor_metadata(tensor, size, stride, dtype, name=None):
    assert_size_stride(tensor, size, stride, name)
    if tensor.dtype != dtype:
        raise AssertionError(f"{name} gave {tensor.dtype} where its fake kernel gave {dtype}")
"""
"""Replacements for helpers that the generated module imports from Inductor in newer versions of torch."""


def with_fewer_checks(call: Callable[..., Any], source: str, checked: Checked) -> Callable[..., Any]:
    """`call`, less its checks of those inputs' sizes and strides that are known already.

    The checks on what other operators return stay: they catch a fake kernel that disagrees with the real one.
    """
    function = _find_call(call, ast.parse(source), checked)
    if function is None:
        return call
    defined: dict[str, Any] = {}
    exec(compile(ast.Module([function], []), call.__code__.co_filename, "exec"), call.__globals__, defined)
    return defined["call"]


def standalone(
    call: Callable[..., Any], source: str, constants: dict[str, Any], checked: Checked
) -> StandaloneCode | None:
    """Packages `call` with its built C++ kernels. Returns None if it needs more than `import torch` provides."""
    module = ast.parse(source)
    function = _find_call(call, module, checked)
    if function is None or any(constant.device.type != "cpu" or constant.is_mkldnn for constant in constants.values()):
        return None
    stand_ins = [helper for helper in ast.parse(_STAND_INS).body if _names_in(function).issuperset(_defined_by(helper))]
    definitions = {name: statement for statement in module.body for name in _defined_by(statement)}
    provided = {"torch", "extern_kernels", *constants, *(name for helper in stand_ins for name in _defined_by(helper))}
    needed = list(stand_ins)
    kernels, pointers = {}, {}
    for name in sorted(_names_in(ast.Module([function, *stand_ins], [])) & definitions.keys() - provided):
        statement = definitions[name]
        if (types := _argument_types(statement)) is not None:
            kernel = call.__globals__[name]
            if not (path := Path(kernel.__self__.__file__)).exists():
                return None  # Inductor's cache has been cleared since the kernel was loaded.
            kernels[name] = Library(path), kernel.__name__
            pointers[name] = [kind.endswith("*") for kind in types]
        elif _is_light(statement):
            needed.append(statement)
        else:
            return None
    editor = _Editor(pointers, call.__globals__.get("extern_kernels"))
    text = "import torch\n" + ast.unparse(ast.Module([*needed, editor.visit(function)], []))
    if editor.failed or _NEEDS_COMPILER.search(text):
        return None
    return StandaloneCode(text, kernels, constants)


def _find_call(call: Callable[..., Any], module: ast.Module, checked: Checked) -> ast.FunctionDef | None:
    """The definition of `call` as a free function. None if something is wrapped around it."""
    if getattr(call, "__qualname__", None) not in ("call", "Runner.call"):
        return None
    for outer in module.body:
        for function in outer.body if isinstance(outer, ast.ClassDef) else [outer]:
            if isinstance(function, ast.FunctionDef) and function.name == "call":
                if "self" in _names_in(function):
                    return None
                function.args.args = function.args.args[-1:]
                return function if checked is None else _InputCheckRemover(function, checked).visit(function)
    return None


class _InputCheckRemover(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef, checked: Collection[int]) -> None:
        self.known: set[str] = set()
        for statement in function.body:
            match statement:
                case ast.Assign([ast.Tuple(inputs)], ast.Name("args")):
                    self.known = {ast.unparse(each) for at, each in enumerate(inputs) if at not in checked}

    def visit_Expr(self, statement: ast.Expr) -> ast.stmt:
        match statement.value:
            case ast.Call(ast.Name("assert_size_stride" | "assert_size_stride_grouped"), [checked, *_]):
                if self.known.issuperset(_names_in(checked)):
                    return ast.copy_location(ast.Pass(), statement)
        return statement


class _Editor(ast.NodeTransformer):
    """Rewrites `call` to pass addresses to the kernels, and to call torch's functions by their own names."""

    def __init__(self, pointers: dict[str, list[bool]], extern_kernels: Any) -> None:
        self.pointers = pointers
        self.extern_kernels = extern_kernels
        self.failed = False

    def visit_Call(self, call: ast.Call) -> ast.AST:
        self.generic_visit(call)
        if isinstance(call.func, ast.Name) and call.func.id in self.pointers:
            call.args = [
                ast.Call(ast.Attribute(argument, "data_ptr", ast.Load()), [], []) if is_pointer else argument
                for argument, is_pointer in zip(call.args, self.pointers[call.func.id], strict=True)
            ]
        return call

    def visit_Attribute(self, attribute: ast.Attribute) -> ast.AST:
        if not (isinstance(attribute.value, ast.Name) and attribute.value.id == "extern_kernels"):
            return self.generic_visit(attribute)
        function = getattr(self.extern_kernels, attribute.attr)
        if attribute.attr in OWN_KERNELS:
            return ast.Name(attribute.attr, ast.Load())
        if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
            return ast.parse(f"torch.ops.{function}", mode="eval").body
        self.failed |= getattr(torch, function.__name__, None) is not function
        return ast.parse(f"torch.{function.__name__}", mode="eval").body


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in statement.names)
    elif isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        yield statement.name
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _names_in(target)


def _argument_types(statement: ast.stmt) -> list[str] | None:
    """The argument types of the C++ kernel that `statement` builds, or None if it builds none."""
    match statement:
        case ast.Assign(value=ast.Call(ast.Attribute(attr="cpp_pybinding"), [types, *_])):
            return list(ast.literal_eval(types))
    return None


def _is_light(statement: ast.stmt) -> bool:
    """Whether `statement` only imports from `_LIGHT_MODULES`, or gives a short name to something in torch."""
    match statement:
        case ast.Import(names):
            return all(alias.name in _LIGHT_MODULES for alias in names)
        case ast.ImportFrom(module):
            return module in _LIGHT_MODULES
        case ast.Assign(value=ast.Attribute() as value):
            return _names_in(value) == {"torch"}
    return False
