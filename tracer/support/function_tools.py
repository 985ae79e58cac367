"""What guards and epilogues call for `functools` and `operator`: caches, partials, keys and accessors."""

from __future__ import annotations

import functools
import gc
import operator
from typing import Any

from tracer import _native
from tracer.cpython.lru_caches import cached_result, function_of
from tracer.ir.guards.sources import MISSING

CacheWrapper: Any = functools._lru_cache_wrapper
KeyWrapper: Any = type(functools.cmp_to_key(operator.sub))


def make_accessor(cls: Any, arguments: tuple[Any, Any]) -> Any:
    return cls(*arguments[0], **arguments[1])


def arguments_of(accessor: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords that an `attrgetter`, `itemgetter` or `methodcaller` was made with."""
    maker, args = accessor.__reduce__()
    return ((*maker.args, *args), maker.keywords) if isinstance(maker, functools.partial) else (args, {})


def parameters_of(wrapper: Any) -> tuple[int | None, bool]:
    parameters = wrapper.cache_parameters()
    return parameters["maxsize"], bool(parameters["typed"])


def read_statistic(wrapper: Any, name: str) -> int:
    return getattr(CacheWrapper.cache_info(wrapper), name)


def is_absent_or(expected: Any, *call: Any) -> bool:
    """Whether an `lru_cache` holds either no result for the call, or the expected one."""
    found = cached_result(*call)
    return found is MISSING or (type(found) is type(expected) and repr(found) == repr(expected))


def call_cached(wrapper: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Counts a call in an `lru_cache` and, if it is a miss, stores `result`. The cached function doesn't run."""
    _call_with_answer(wrapper, lambda: result, args, kwargs)


def count_failure(wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Counts a call that has raised in an `lru_cache`. The cached function doesn't run."""
    try:
        _call_with_answer(wrapper, iter(()).__next__, args, kwargs)
    except StopIteration:
        pass


def _call_with_answer(wrapper: Any, answer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    def on_frame(function: Any, values: list[Any]) -> Any:
        cached = function_of(wrapper)
        return answer() if function is getattr(cached, "__func__", cached) else _native.RUN_UNHOOKED

    _native.call_hooked(on_frame, wrapper, args, kwargs)


def make_partial(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    partial = functools.partial(print)
    partial.__setstate__((function, args, keywords, None))  # type: ignore[attr-defined]
    return partial


def has_dict(partial: Any) -> bool:
    return bool(partial.__reduce__()[2][3])


def comparer_of(key: Any) -> Any:
    return next(part for part in gc.get_referents(key) if part is not KeyWrapper)
