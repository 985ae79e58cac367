"""Looks into the real wrappers of `functools.lru_cache` without calling them, by way of what they tell `gc`."""

from __future__ import annotations

import ctypes
import gc
from typing import Any, NamedTuple

_POINTER = ctypes.sizeof(ctypes.c_void_p)


class Parts(NamedTuple):
    """The fields of an `lru_cache` wrapper, which are the last of the objects that `gc` lists for it."""

    table: dict[Any, Any]
    function: Any
    keyword_mark: object
    link_class: type
    statistics_class: type
    namespace: dict[str, Any]


def parts_of(wrapper: Any) -> Parts:
    vars(wrapper)  # The namespace is made on first use.
    return Parts(*gc.get_referents(wrapper)[-len(Parts._fields) :])


def function_of(wrapper: Any) -> Any:
    return parts_of(wrapper).function


def cached_result(parts: Parts, typed: bool, absent: Any, names: tuple[str, ...], *values: Any) -> Any:
    """What a call would find in the cache. The last values are those of the keywords in `names`."""
    positional = len(values) - len(names)
    key: Any = values[:positional]
    if names:
        key += (parts.keyword_mark, *(part for pair in zip(names, values[positional:], strict=True) for part in pair))
    if typed:
        key += tuple(map(type, values))
    elif len(key) == 1 and type(key[0]) in (int, str):
        key = key[0]
    found = parts.table.get(key, absent)
    if type(found) is not parts.link_class:
        return found
    # A bounded cache keeps links of a list, whose last field is the result.
    result = ctypes.py_object.from_address(id(found) + parts.link_class.__basicsize__ - _POINTER).value
    return result if parts.table.get(key) is found else absent  # Another thread may have reused the link.
