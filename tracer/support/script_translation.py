"""Translates a TorchScript function or method back into Python, so that it can be traced as any other.

The translation is of the compiled graph rather than of the source, which a loaded or traced module doesn't have.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tracer.support import script_runtime

_C: Any = torch._C
_TRANSLATIONS: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()

_BINARY = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "remainder": "%"}
_BINARY |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "__and__": "&", "__or__": "|"}

# Each key is the kind of a node and the number of its inputs.
_WITHOUT_TENSORS = {
    **{(f"aten::{name}", 2): f"{{0}} {sign} {{1}}" for name, sign in _BINARY.items()},
    **{(f"aten::{name}", 1): f"math.{name}({{0}})" for name in ("sqrt", "log", "exp", "floor", "ceil")},
    ("aten::pow", 2): "math.pow({0}, {1})",
    ("aten::neg", 1): "-{0}",
    ("aten::__not__", 1): "not {0}",
    ("aten::__contains__", 2): "{1} in {0}",
    ("aten::__range_length", 3): "len(range({0}, {1}, {2}))",
    ("aten::__derive_index", 3): "{1} + {0} * {2}",
    ("prim::min", 2): "min({0}, {1})",
    ("prim::max", 2): "max({0}, {1})",
}
_EXPRESSIONS = {
    **{(f"aten::{name}", 1): f"{{0}}.{name}()" for name in ("dim", "numel", "item", "is_floating_point")},
    **{(f"prim::{name}", 1): f"{{0}}.{name}" for name in ("device", "requires_grad", "is_cuda", "is_nested", "data")},
    **{(f"aten::{name}", 1): f"{name.lower()}({{0}})" for name in ("Int", "Float", "Bool", "len")},
    **{(f"prim::{name}", 1): "{0}" for name in ("unchecked_cast", "TupleUnpack", "ListUnpack")},
    ("aten::IntImplicit", 1): "int({0})",
    ("aten::FloatImplicit", 1): "float({0})",
    ("aten::ScalarImplicit", 1): "{0}.item()",
    ("aten::size", 1): "list({0}.size())",
    ("aten::size", 2): "{0}.size({1})",
    ("aten::is_grad_enabled", 0): "torch.is_grad_enabled()",
    ("aten::__is__", 2): "{0} is {1}",
    ("aten::__isnot__", 2): "{0} is not {1}",
    ("aten::__getitem__", 2): "{0}[{1}]",
    ("prim::TupleIndex", 2): "{0}[{1}]",
    ("prim::dtype", 1): "runtime.DTYPE_CODES[{0}.dtype]",
    ("prim::NumToTensor", 1): "torch.tensor({0}, dtype=torch.float64 if type({0}) is float else None, device='cpu')",
    ("prim::Uninitialized", 0): "None",
    ("prim::Enter", 1): "{0}.__enter__()",
    ("prim::Exit", 1): "{0}.__exit__(None, None, None)",
}
_ON_LISTS = {
    ("aten::append", 2): "{0}.append({1}) or {0}",
    ("aten::_set_item", 3): "{0}.__setitem__({1}, {2}) or {0}",
    ("aten::slice", 4): "{0}[{1}:{2}:{3}]",
    ("aten::add", 2): "{0} + {1}",
    ("aten::add_", 2): "{0}.extend({1}) or {0}",
    ("aten::list", 1): "list({0})",
}
_ARGUMENTS = {
    "TensorType": "runtime.checked({0}, torch.Tensor, torch.nn.Parameter)",
    "FloatType": "float(runtime.checked({0}, float, int))",
    "IntType": "runtime.checked({0}, int)",
    "BoolType": "runtime.checked({0}, bool)",
    "StringType": "runtime.checked({0}, str)",
}
_PLAIN_ATTRIBUTES = (*_ARGUMENTS, "NoneType")


def translation_of(script: Any) -> Callable[..., Any]:
    """Gives a Python function that does what `script` does. It takes `script` and then the arguments."""
    if script not in _TRANSLATIONS:
        _TRANSLATIONS[script] = _Translator(script).function()
    return _TRANSLATIONS[script]


class _Translator:
    """Prints the inlined graph of one TorchScript function or method as Python source, and compiles that."""

    def __init__(self, script: Any) -> None:
        self._name, self._schema, self._graph = script.name, script.schema, script.inlined_graph
        self._is_method = isinstance(script, _C.ScriptMethod)
        self._lines: list[str] = []
        self._depth = 1
        self._globals: dict[str, Any] = {"torch": torch, "math": math, "runtime": script_runtime}
        self._modules: dict[int, tuple[str, ...]] = {}
        """The values that are modules, each with the attributes that lead to it."""

    def function(self) -> Callable[..., Any]:
        pairs = list(zip(self._graph.inputs(), self._schema.arguments, strict=True))
        if self._is_method:
            self._modules[pairs.pop(0)[0].unique()] = ()
        parameters = []
        for value, argument in pairs:
            default = f"={self._global(argument.default_value)}" if argument.has_default_value() else ""
            parameters.append(argument.name + default)
            self._emit(f"{_name(value)} = {_converted(argument.name, argument.type)}")
        self._block(self._graph)
        self._emit(f"return {_names(self._graph.outputs())}")
        source = "\n".join([f"def translated(_script, /, {', '.join(parameters)}):", *self._lines])
        exec(compile(source, f"<TorchScript {self._name}>", "exec"), self._globals)
        return self._globals.pop("translated")

    def _emit(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def _under(self, header: str) -> Iterator[None]:
        self._emit(header)
        self._depth += 1
        self._emit("pass")
        yield
        self._depth -= 1

    def _global(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return repr(value)
        name = f"_constant{len(self._globals)}"
        self._globals[name] = value
        return f"list({name})" if type(value) is list else name

    def _assign(self, targets: Any, values: Any) -> None:
        if names := _names(targets):
            self._emit(f"{names} = {_names(values)}")

    def _block(self, block: Any) -> None:
        for node in block.nodes():
            kind, outputs = node.kind(), list(node.outputs())
            if kind == "prim::If":
                self._branch(node)
            elif kind == "prim::Loop":
                self._loop(node)
            elif not outputs:
                self._emit(self._expression(node))
            else:
                unpacks = len(outputs) > 1 or kind.endswith("Unpack")
                self._emit(f"{_names(outputs)}{',' * unpacks} = {self._expression(node)}")

    def _branch(self, node: Any) -> None:
        for header, block in zip((f"if {_name(node.input())}:", "else:"), node.blocks(), strict=True):
            with self._under(header):
                self._block(block)
                self._assign(node.outputs(), block.outputs())

    def _loop(self, node: Any) -> None:
        (block,), (limit, goes_on, *initial) = node.blocks(), node.inputs()
        (counter, *carried), (goes_on_next, *updated) = block.inputs(), block.outputs()
        index, condition = _name(counter), f"{_name(counter)}_goes_on"
        self._assign(carried, initial)
        self._emit(f"{index}, {condition} = 0, {_name(goes_on)}")
        with self._under(f"while {condition} and {index} < {_name(limit)}:"):
            self._block(block)
            self._emit(f"{condition} = {_name(goes_on_next)}")
            self._assign(carried, updated)
            self._emit(f"{index} += 1")
        self._assign(node.outputs(), carried)

    def _expression(self, node: Any) -> str:
        kind, inputs = node.kind(), list(node.inputs())
        names, key = [_name(value) for value in inputs], (kind, len(inputs))
        if kind.startswith("prim::") and (expression := self._prim_expression(node, names)) is not None:
            return expression
        if key == ("aten::Int", 1) and inputs[0].node().kind() == "prim::NumToTensor":
            return f"int({_name(inputs[0].node().input())})"  # As `torch.jit.trace` spells a size.
        if key in _EXPRESSIONS:
            return _EXPRESSIONS[key].format(*names)
        if key in _ON_LISTS and inputs[0].type().kind() == "ListType":
            return _ON_LISTS[key].format(*names)
        if key in _WITHOUT_TENSORS and not any("Tensor" in value.type().annotation_str for value in inputs):
            return _WITHOUT_TENSORS[key].format(*names)
        return _operator(node, names) or "runtime.refuse()"

    def _prim_expression(self, node: Any, names: list[str]) -> str | None:
        """Translates a node that makes a constant or a container, or reaches into an object. Gives None for others."""
        kind = node.kind().removeprefix("prim::")
        if kind == "Constant":
            is_code = node.output().type().kind() in ("FunctionType", "ClassType")
            return "None" if is_code else self._global(node.output().toIValue())
        if kind == "GetAttr":
            return self._attribute(node)
        if kind == "ListConstruct":
            return f"[{', '.join(names)}]"
        if kind == "TupleConstruct" and node.output().type().annotation_str.startswith("Tuple["):
            return f"({''.join(f'{name}, ' for name in names)})"
        if kind == "DictConstruct":
            return f"{{{', '.join(map(': '.join, zip(names[::2], names[1::2], strict=True)))}}}"
        if kind == "CreateObject" and _is_no_grad(node.output()):
            return "torch.no_grad()"
        return "None" if kind == "SetAttr" and _is_no_grad(node.inputsAt(0)) else None

    def _attribute(self, node: Any) -> str | None:
        if node.input().unique() not in self._modules:
            return None
        path, kind = (*self._modules[node.input().unique()], node.s("name")), node.output().type()
        if kind.kind() == "ClassType":
            self._modules[node.output().unique()] = path
            return "None"
        kind = kind.getElementType() if kind.kind() == "OptionalType" else kind
        # Python is given a copy of a list, which will do unless the list is changed.
        is_read = kind.kind() == "ListType" and all(_only_reads(use.user) for use in node.output().uses())
        return f"runtime.held_by(_script, *{path!r})" if is_read or kind.kind() in _PLAIN_ATTRIBUTES else None


def _name(value: Any) -> str:
    return f"_{value.unique()}"


def _names(values: Any) -> str:
    return ", ".join(map(_name, values))


def _is_no_grad(value: Any) -> bool:
    name = value.type().annotation_str
    return bool(name.startswith("__torch__.torch.autograd.grad_mode.") and name.endswith(".no_grad"))


def _only_reads(node: Any) -> bool:
    return bool(node.kind().startswith("aten::") and "!" not in node.schema())


def _converted(expression: str, kind: Any) -> str:
    """Gives source that takes an argument as TorchScript does: numbers are converted, and containers are copied."""
    if kind.kind() == "OptionalType":
        return f"(None if {expression} is None else {_converted(expression, kind.getElementType())})"
    if kind.kind() == "ListType":
        items = f"runtime.checked({expression}, list, tuple, torch.Size)"
        return f"[{_converted('_item', kind.getElementType())} for _item in {items}]"
    if kind.kind() == "TupleType" and kind.annotation_str.startswith("Tuple["):
        parts = [_converted(f"{expression}[{index}]", part) for index, part in enumerate(kind.elements())]
        fits = f"len(runtime.checked({expression}, tuple)) == {len(parts)}"
        return f"(({''.join(f'{part}, ' for part in parts)}) if {fits} else runtime.refuse())"
    return _ARGUMENTS.get(kind.kind(), "runtime.refuse()").format(expression)


def _operator(node: Any, names: list[str]) -> str | None:
    """Gives source that calls an operator that the dispatcher knows, or None for a builtin of TorchScript's."""
    if "(" not in node.schema().removeprefix("(no schema)"):
        return None
    schema = _C.parse_schema(node.schema())
    if not _C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".removesuffix(".")):
        return None
    pairs = zip(schema.arguments, names, strict=True)
    arguments = ", ".join(f"{argument.name}={name}" if argument.kwarg_only else name for argument, name in pairs)
    return f"getattr(torch.ops.{schema.name.replace('::', '.')}, {schema.overload_name or 'default'!r})({arguments})"
