"""Renders sources and guards as Python text, spelt as the user would have written them."""

from __future__ import annotations

import enum
import itertools
import keyword
import operator
import os
import re
import types
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from tracer.cpython.instructions import Marker
from tracer.cpython.iterators import peek
from tracer.events import is_own_file
from tracer.ir.guards import predicates
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import in_order, inputs_of
from tracer.ir.guards.sources import (
    MISSING,
    Argument,
    Attribute,
    Computed,
    Element,
    Entry,
    Formula,
    Inherited,
    Literal,
    Namespace,
    Source,
    TypeOf,
)
from tracer.torch_compat.modes import named_settings
from tracer.torch_compat.probes import TensorBase, describe_tensor, is_tensor, unusual_keys

LONGEST = 200
"""Longer spellings lose their middle. Shared operands could otherwise double the length at each level."""
MOST_ITEMS = 8

_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_ANYTHING, _NOT, _COMPARISON, _OR, _XOR, _AND, _SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(12)
_BINARY = {
    id(getattr(operator, name)): (symbol, binding)
    for binding, symbols in {
        _COMPARISON: {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "is_": "is"},
        _OR: {"or_": "|", "ior": "|"},
        _XOR: {"xor": "^", "ixor": "^"},
        _AND: {"and_": "&", "iand": "&"},
        _SHIFT: {"lshift": "<<", "rshift": ">>", "ilshift": "<<", "irshift": ">>"},
        _SUM: {"add": "+", "sub": "-", "iadd": "+", "isub": "-"},
        _PRODUCT: {"mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "matmul": "@"}
        | {"imul": "*", "itruediv": "/", "ifloordiv": "//", "imod": "%"},
        _POWER: {"pow": "**", "ipow": "**"},
    }.items()
    for name, symbol in symbols.items()
} | {id(operator.is_not): ("is not", _COMPARISON)}
_UNARY = {
    id(operator.neg): ("-", _SIGN),
    id(operator.pos): ("+", _SIGN),
    id(operator.invert): ("~", _SIGN),
    id(operator.not_): ("not ", _NOT),
}
_BUILTIN_OF_METHOD: dict[str, Callable[..., Any]] = {"__len__": len, "__int__": int, "__float__": float, "__str__": str}
_READERS = {
    "mapping_of": "{0}",
    "members_of": "tuple({0})",
    "class_dict": "vars({0})",
    "parts_of": "{0}",
    "state_of": "{0}.gi_frame",
    "cached_result": "{0}(...)",
    "peek": "next({0})",
    "keys_of": "list({0})",
    "values_of": "list({0}.values())",
}
"""Templates that spell the tracer's own guard functions in plain Python, by the name of the function."""
_PLAIN = frozenset(map(id, (bool, float, complex, str, bytes, range, types.NoneType, types.EllipsisType)))
_TORCH_VALUES = frozenset(map(id, (torch.dtype, torch.layout, torch.memory_format)))


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM
    """How tightly its outermost operator binds."""

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _shorten(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2 - 2]}...{text[-(LONGEST // 2 - 1) :]}"


def _class_name(cls: type) -> str:
    return _innermost(vars(type)["__qualname__"].__get__(cls))


def _innermost(qualified_name: str) -> str:
    return qualified_name.rpartition("<locals>.")[2]


def _list(items: list[str]) -> str:
    return ", ".join(items if len(items) <= MOST_ITEMS else [*items[: MOST_ITEMS - 1], f"... {len(items)} in all"])


def show(value: Any, depth: int = 3) -> str:
    """A short text for any value. It runs none of the user's code, such as a `__repr__`."""
    kind = type(value)
    if value is MISSING:
        return "absent"
    if kind is Marker:
        return value.name.lower()
    if kind is types.GetSetDescriptorType:
        return value.__qualname__
    if kind is int:
        return repr(value) if value.bit_length() < 256 else f"an int of {value.bit_length()} bits"
    if id(kind) in _PLAIN or id(kind) in _TORCH_VALUES:
        return _shorten(repr(value))
    if kind is torch.device:
        return str(value)
    if kind is slice:
        return f"slice{show((value.start, value.stop, value.step), depth)}"
    if (kind is tuple or kind is list or kind is torch.Size) and depth > 0:
        items = [show(item, depth - 1) for item in value[:MOST_ITEMS]] + [""] * (len(value) - MOST_ITEMS)
        return f"[{_list(items)}]" if kind is list else f"({_list(items)}{',' * (len(items) == 1)})"
    if issubclass(kind, type):
        return _class_name(value)
    if kind is types.FunctionType or kind is types.MethodDescriptorType or kind is types.WrapperDescriptorType:
        return _innermost(value.__qualname__)
    if kind is types.BuiltinFunctionType:
        return f"math.{value.__name__}" if value.__module__ == "math" else value.__name__
    if kind is types.CodeType:
        return f"{_innermost(value.co_qualname)} of {os.path.basename(value.co_filename)}:{value.co_firstlineno}"
    if issubclass(kind, enum.Enum):
        return f"{_class_name(kind)}.{object.__getattribute__(value, '__dict__').get('_name_')}"
    if kind is types.ModuleType:
        return str(vars(value).get("__name__", "a module"))
    if is_tensor(value) and unusual_keys(value) is None:
        return f"a {_class_name(kind)} of shape {describe_tensor(value).shape}"
    name = _class_name(kind).rpartition(".")[2]
    return f"{'an' if name[:1].lower() in 'aeiou' else 'a'} {name}"


def spell(source: Source) -> str:
    """The source as Python text, such as `self.layers[0].weight`. A `label` in its `__dict__` takes precedence."""
    return _spelling(source).text


def name_after_parameter(source: Source, name: str) -> None:
    """Labels a source that has no name in the user's code, such as `args[0]` or a loop's next item, with `name`."""
    match source:
        case Element(Argument(_, "args")) | Entry(Argument(_, "kwargs")) | Attribute(Argument(), "__self__"):
            is_nameless = True
        case Argument(_, given):
            is_nameless = given.startswith("(")
        case Computed(function):
            is_nameless = function is peek
        case _:
            is_nameless = False
    if is_nameless:
        vars(source).setdefault("label", name)


def _spelling(source: Source) -> _Text:
    for needed in in_order(source, lambda each: "label" in vars(each) or "spelling" in vars(each)):
        text, binding = _compose(needed, _spelling)
        vars(needed)["spelling"] = _Text(_shorten(text), binding)
    return _Text(vars(source)["label"]) if "label" in vars(source) else vars(source)["spelling"]


def _literal(source: Source, kind: type) -> Any:
    return source.value if isinstance(source, Literal) and type(source.value) is kind else None


def _compose(source: Source, text_of: Callable[[Source], _Text]) -> _Text:
    def atom(part: Source) -> str:
        return text_of(part).within(_ATOM)

    match source:
        case Argument(_, name):
            return _Text(name)
        case Literal(value):
            text = show(value)
            return _Text(text, _SIGN if text.startswith("-") else _ATOM)
        case Attribute(base, "cell_contents") if "label" in vars(base):
            return text_of(base)
        case Attribute(Element(Attribute(function, "__closure__"), Literal(int(index))), "cell_contents"):
            known = _literal(function, types.FunctionType)
            names = known.__code__.co_freevars[index:] if known else ()
            return _Text(names[0] if names else f"{atom(function)}.__closure__[{index}].cell_contents")
        case Attribute(base, name) | Inherited(base, name):
            return _Text(f"{atom(base)}.{name}")
        case Namespace(base):
            return _Text(f"{atom(base)}.__dict__")
        case TypeOf(base):
            return _Text(f"type({text_of(base).text})")
        case Entry(base, key) if (word := _literal(key, str)) is not None and (named := _named(base, word, atom)):
            return _Text(named)
        case Entry(base, Literal(bytes(variable))) if atom(base).endswith("environ._data"):
            return _Text(f"os.environ[{os.fsdecode(variable)!r}]")
        case Entry(base, key) | Element(base, key):
            return _Text(f"{atom(base)}[{text_of(key).text}]")
        case Computed(function, operands):
            return _call(function, [text_of(operand) for operand in operands])
    assert isinstance(source, Formula)
    names = {f"s{index}": atom(operand) for index, operand in enumerate(source.operands)}
    return _Text(re.sub(r"\bs\d+\b", lambda found: names.get(found[0], found[0]), source.expression), _ANYTHING)


def _named(table: Source, name: str, atom: Callable[[Source], str]) -> str | None:
    """Spells an entry of a dict of globals or attributes as the user reaches it. None for any other dict."""
    match table:
        case Attribute(_, "__globals__" | "__builtins__") | Argument(_, "globals()"):
            return name
        case Literal(value) if type(value) is dict and "__name__" in value and "__spec__" in value:
            return name
        case Namespace(owner):
            pass
        case Entry(Namespace(owner), key) if _literal(key, str) in _MODULE_TABLES:
            if name.isdecimal():
                return f"{atom(owner)}[{name}]"
        case _:
            return None
    if name.isidentifier() and not keyword.iskeyword(name):
        return f"{atom(owner)}.{name}"
    return f"getattr({atom(owner)}, {name!r})"


def _call(function: Callable[..., Any], operands: list[_Text]) -> _Text:
    if type(function) is types.WrapperDescriptorType:
        name = function.__name__
        function = _BUILTIN_OF_METHOD.get(name) or vars(operator).get(name, function)
    if id(function) in _BINARY and len(operands) == 2:
        symbol, binding = _BINARY[id(function)]
        left = operands[0].within(binding + (binding in (_POWER, _COMPARISON)))
        right = operands[1].within(_SIGN if binding == _POWER else binding + 1)
        return _Text(f"{left} {symbol} {right}", binding)
    if id(function) in _UNARY and len(operands) == 1:
        symbol, binding = _UNARY[id(function)]
        return _Text(symbol + operands[0].within(binding), binding)
    if len(operands) == 2 and (function is operator.getitem or function is TensorBase.size):
        suffix = ".shape" if function is TensorBase.size else ""
        return _Text(f"{operands[0].within(_ATOM)}{suffix}[{operands[1].text}]")
    if len(operands) == 2 and function is operator.contains:
        return _Text(f"{operands[1].within(_OR)} in {operands[0].within(_OR)}", _COMPARISON)
    if type(function) is types.FunctionType and is_own_file(function.__code__.co_filename):
        if function.__name__ == "read_slot":
            return _Text(f"{operands[1].within(_ATOM)}.{operands[0].text.rpartition('.')[2]}")
        if function.__name__ in _READERS:
            return _Text(_READERS[function.__name__].format(operands[0].within(_ATOM)))
    if type(function) is types.MethodDescriptorType and operands:
        owner, *rest = operands
        return _Text(f"{owner.within(_ATOM)}.{function.__name__}({', '.join(each.text for each in rest)})")
    name = "bool" if function is operator.truth else show(function)
    return _Text(f"{name}({', '.join(operand.text for operand in operands)})")


def show_extents(extents: tuple[int | None, ...]) -> str:
    return f"[{', '.join('*' if extent is None else str(extent) for extent in extents)}]"


def _spell_all(sources: Iterable[Source]) -> str:
    return _list([spell(source) for source in sources])


def describe(guard: Guard) -> str:
    """One line that says what the guard requires."""
    match guard:
        case predicates.Same(source, Literal(value)) if value is MISSING:
            return f"{spell(source)} is absent"
        case predicates.Different(source, Literal(value)) if value is MISSING:
            return f"{spell(source)} is present"
        case predicates.Same(source, other) | predicates.Different(source, other):
            verb = "is" if isinstance(guard, predicates.Same) else "is not"
            return f"{_spelling(source).within(_OR)} {verb} {_spelling(other).within(_OR)}"
        case predicates.Equal(source, value):
            return f"{_spelling(source).within(_OR)} == {show(value)}"
        case predicates.Length(source, length):
            return f"len({spell(source)}) == {length}"
        case predicates.Keys(source, keys):
            return f"list({spell(source)}) == {show(list(keys))}"
        case predicates.TensorLike(source, dtype, device, shape, stride, requires_grad, is_inference):
            flags = ", requires grad" * requires_grad + ", made in inference mode" * is_inference
            extents = f"shape {show_extents(shape)}, stride {show_extents(stride)}"
            return f"{spell(source)} is a {dtype} tensor on {device}, {extents}{flags}"
        case predicates.Distinct(sources):
            return f"{_spell_all(sources)} are distinct objects"
        case predicates.Unshared(written, read):
            others = f" or with {_spell_all(read)}" if read else ""
            return f"{_spell_all(written)} share no memory with one another{others}"
        case predicates.SameModes(modes):
            settings = [
                (name, value) for name, value in named_settings(modes).items() if _is_worth_showing(name, value)
            ]
            return f"torch's modes are the same: {', '.join(f'{name} {show(value)}' for name, value in settings)}, ..."
    raise TypeError(f"a {type(guard).__name__} is not a guard that can be described")


def _is_worth_showing(setting: str, value: object) -> bool:
    return setting == "grad mode" or (bool(value) and setting.endswith(("autocast", "inference mode")))


def prologue_text(gathered_names: Mapping[str, Source]) -> str:
    """The prologue as Python text, which computes each source that is arithmetic. Shared parts get a temporary."""

    def is_arithmetic(source: Source) -> bool:
        return isinstance(source, Computed | Formula)

    roots = {name: source for name, source in gathered_names.items() if is_arithmetic(source)}
    uses: Counter[Source] = Counter()
    ordered: dict[Source, None] = {}
    for root in roots.values():
        for source in in_order(root, lambda each: each in ordered or not is_arithmetic(each)):
            ordered[source] = None
            uses.update(inputs_of(source))

    names = {source: name for name, source in reversed(roots.items())}
    fresh_names = (name for name in map("t{}".format, itertools.count()) if name not in gathered_names)
    texts: dict[Source, _Text] = {}
    lines = []
    for source in ordered:
        texts[source] = text = _compose(source, lambda each: texts.get(each) or _spelling(each))
        if source in names or uses[source] > 1 or len(text.text) > LONGEST // 2:
            texts[source] = _Text(names.get(source) or next(fresh_names))
            lines.append(f"{texts[source].text} = {text.text}\n")
    lines += [f"{name} = {names[source]}\n" for name, source in roots.items() if names[source] != name]
    return "".join(lines)
