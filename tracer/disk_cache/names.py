"""Names functions, classes and the like so that another process can find them again, or tell that it has others.

That process may have patched anything, as in `torch.sin = torch.cos`. A guard that compared `torch.sin` with whatever
has that name now would always pass. So each name comes with the object's fingerprint, which what is found must match.
"""

from __future__ import annotations

import gc
import hashlib
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tracer.cpython.flags import is_immutable
from tracer.events import SourceSpan, is_own_file
from tracer.libraries import is_modelled_library, is_skipped_file

_DESCRIPTORS = (
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_SAFE_TO_IMPORT = frozenset({"tracer", "torch", *sys.stdlib_module_names})
_CODE_FIELDS = (
    *("co_qualname", "co_flags", "co_code", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_names", "co_varnames", "co_cellvars", "co_freevars", "co_consts"),
)
_LITERALS = (type(None), type(...), bool, float, complex, str, bytes)


class Unstorable(Exception):
    """A segment can't be stored. The message completes "The segment isn't stored, because ..."."""


class NameNotFound(Exception):
    """This process has nothing under a stored name, or has a different object there."""


class Name(NamedTuple):
    """How to find an object in another process: call `find(*arguments)`, and compare the result's fingerprint."""

    find: Callable[..., Any]
    arguments: tuple[Any, ...]
    """The arguments may need names in their turn."""
    fingerprint: str


def name_for(value: Any) -> Name:
    for find, *arguments in _candidate_lookups(value):
        try:
            if find(*arguments) is value:
                return Name(find, tuple(arguments), _fingerprint(value))
        except (AttributeError, LookupError, ImportError):
            continue
    raise Unstorable(f"it refers to {title_of(value)}, which another process couldn't find")


def find_again(find: Callable[..., Any], arguments: tuple[Any, ...], fingerprint: str) -> Any:
    try:
        value = find(*arguments)
        if _fingerprint(value) == fingerprint:
            return value
    except (AttributeError, LookupError, ImportError, Unstorable) as error:
        raise NameNotFound(fingerprint) from error
    raise NameNotFound(fingerprint)


def title_of(value: Any) -> str:
    has_name = isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType))
    return f"`{value.__qualname__}`" if has_name else f"an object of type `{type(value).__qualname__}`"


def code_digest(code: types.CodeType) -> str:
    """A hash of what code does, which is equal in all processes and wherever the code stands.

    Of the file it covers only the kind, since a library's code isn't traced as the user's is.
    """
    file = code.co_filename
    kind = (is_own_file(file), is_modelled_library(file), is_skipped_file(file), SourceSpan(file, "", 0).in_library)
    return hashlib.sha256(_spell((kind, *(getattr(code, name) for name in _CODE_FIELDS))).encode()).hexdigest()


def _spell(value: Any) -> str:
    kind = type(value)
    if kind is tuple:
        return f"({','.join(map(_spell, value))})"
    if kind is frozenset:
        return f"{{{','.join(sorted(map(_spell, value)))}}}"
    if kind is types.CodeType:
        return code_digest(value)
    if kind is int:
        return hex(value)
    if kind is slice:
        return f"slice{_spell((value.start, value.stop, value.step))}"
    if kind not in _LITERALS:
        raise Unstorable(f"its code has {title_of(value)} among its constants")
    return ascii(value)


def _fingerprint(value: Any) -> str:
    kind = type(value)
    parts: list[Any] = [kind.__module__, kind.__qualname__]
    if kind is types.FunctionType:
        parts += [value.__qualname__, code_digest(value.__code__)]
    elif isinstance(value, type):
        parts += [value.__module__, value.__qualname__, is_immutable(value)]
    elif kind is types.BuiltinFunctionType or kind in _DESCRIPTORS:
        parts += [getattr(value, "__module__", None), value.__qualname__]
    elif kind is staticmethod:
        parts += [_fingerprint(value.__func__)]
    elif isinstance(value, _OPERATORS):
        parts += [str(value), str(getattr(value, "_schema", ""))]
    elif isinstance(value, types.ModuleType) or callable(value):
        parts += [getattr(value, "__name__", None)]
    return " ".join(map(str, parts))


def _candidate_lookups(value: Any) -> Iterator[tuple[Any, ...]]:
    """Yields lookups that may find the value, each as a function and its arguments. Any of them may fail."""
    kind = type(value)
    if kind in _DESCRIPTORS:
        yield _in_class, value.__objclass__, value.__name__
    elif kind is staticmethod:  # A static method in C knows its class, but has no attribute for it.
        owners = [each for each in gc.get_referents(value.__func__) if isinstance(each, type)]
        yield from ((_in_class, owner, value.__func__.__name__) for owner in owners)
    elif isinstance(value, _OPERATORS):
        yield _in_module, "torch", f"ops.{value}"
    elif isinstance(value, types.ModuleType):
        yield _in_module, value.__name__, ""
        yield _in_module, *value.__name__.partition(".")[::2]
    elif kind is types.BuiltinFunctionType and isinstance(value.__self__, type):
        yield _in_class, value.__self__, value.__name__
    elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
        names = [name for kind in ("__qualname__", "__name__") if isinstance(name := getattr(value, kind, None), str)]
        if module in sys.modules:
            yield from ((_in_module, module, name) for name in names)
        yield from ((_in_module, "torch._C", f"_VariableFunctions.{name}") for name in names)
    if isinstance(value, type):
        yield _builtin_class, value.__module__, value.__qualname__
    yield from _own_globals_that_are(value)


def _own_globals_that_are(value: Any) -> Iterator[tuple[Any, ...]]:
    """Yields lookups in the tracer's globals: only those are sure to be bound by the same code in each process."""
    for module in sorted(name for name in list(sys.modules) if name.startswith("tracer.")):
        yield from ((_in_module, module, name) for name, each in vars(sys.modules[module]).items() if each is value)


def _in_module(module: str, path: str) -> Any:
    """Looks up a dotted path. A user's module isn't imported: a program that hasn't done so can't be using it."""
    if module not in sys.modules and module.partition(".")[0] in _SAFE_TO_IMPORT:
        importlib.import_module(module)
    found = sys.modules[module]
    for name in path.split(".") if path else ():
        found = getattr(found, name)
    return found


def _in_class(cls: type, name: str) -> Any:
    return vars(cls)[name]


def _builtin_class(module: str, qualname: str) -> type:
    """Finds a C class among the subclasses of `object`. Many, such as `list_iterator`, are in no module."""
    found, pending = set(), [object]
    while pending:
        cls = pending.pop()
        pending += filter(is_immutable, type.__subclasses__(cls))
        if (cls.__qualname__, cls.__module__) == (qualname, module):
            found.add(cls)
    if len(found) != 1:
        raise LookupError(qualname)
    return found.pop()
