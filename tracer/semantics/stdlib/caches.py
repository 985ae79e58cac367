"""Models of `functools.lru_cache` and `cache`. Guards read the real cache, and the epilogue keeps it up to date.

On a miss the function is traced. The epilogue then calls the real wrapper, and the frame hook answers in the
function's place with the result that is already known.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracer.cpython.lru_caches import cached_result, function_of, parts_of
from tracer.ir.guards.predicates import Equal, Guard, Same
from tracer.ir.guards.sources import MISSING, Computed, Literal, Source
from tracer.recording.guard_log import source_of
from tracer.recording.variable_builder import is_constant
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.descriptors import bound_method
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.keys import current_hash, has_own_equality, is_same_key, key_of
from tracer.semantics.protocol.operators import is_identical, is_true
from tracer.semantics.protocol.scalars import SCALAR_VARIABLES, compute
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.values import outside_value
from tracer.semantics.registry import Constant, Realised, models
from tracer.semantics.space import (
    NotModelled,
    ObjectSpace,
    Outcome,
    Raised,
    ReadSpace,
)
from tracer.support.function_tools import (
    CacheWrapper,
    call_cached,
    count_failure,
    is_absent_or,
    parameters_of,
    read_statistic,
)
from tracer.variables import (
    NONE,
    BoxedVariable,
    ConstantVariable,
    FunctionVariable,
    InputScalar,
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

Keywords = dict[str, VariableTracker]


@dataclass
class _Usage:
    """What this segment has done with one cache."""

    maxsize: int | None
    typed: bool
    calls: list[tuple[list[VariableTracker], VariableTracker]] = field(default_factory=list)
    """The key and the result of each call."""
    hits: int = 0
    misses: int = 0
    stores: int = 0
    undecided: list[Source] = field(default_factory=list)
    """The entries that were absent while tracing, but that the guards allow to be present."""


_USAGES = PerTrace[dict[ObjectVariable, _Usage]](dict)


def _usage_of(space: ReadSpace, wrapper: ObjectVariable) -> _Usage:
    if wrapper not in _USAGES.of(space):
        if wrapper.source is None or "cache_parameters" not in vars(wrapper.value):
            raise NotModelled
        space.guards.require_distinct(wrapper)
        _USAGES.of(space)[wrapper] = _Usage(*space.guards.guarded_call(parameters_of, wrapper))
    return _USAGES.of(space)[wrapper]


@models(CacheWrapper)
def _new(
    space: ObjectSpace, function: VariableTracker, maxsize: Constant, typed: Realised, statistics: VariableTracker
) -> VariableTracker:
    parts = {"function": function, "maxsize": space.literal(maxsize), "typed": typed, "statistics": statistics}
    wrapper = NativeObjectVariable(fixed_class(CacheWrapper), CacheWrapper, **parts)
    _USAGES.of(space)[wrapper] = _Usage(maxsize, is_true(space, typed))
    return wrapper


@models(CacheWrapper.__get__)
def _bind(
    space: ReadSpace, wrapper: VariableTracker, instance: VariableTracker, cls: VariableTracker = NONE
) -> Outcome:
    return wrapper if is_identical(space, instance, NONE) else bound_method(wrapper, instance)


@models(CacheWrapper.__call__)
def _call(space: ObjectSpace, wrapper: ObjectVariable, /, *args: Realised, **kwargs: Realised) -> VariableTracker:
    usage = _usage_of(space, wrapper)
    if usage.maxsize == 0:
        raise NotModelled
    key = _key(space, usage, args, kwargs)
    result = _earlier_result(space, usage, key)
    entry, stored = (None, MISSING) if result else _look_up(space, wrapper, args, kwargs)
    if entry is not None and stored is not MISSING:
        space.guards.presence(entry, stored)
        _require_no_eviction(space, wrapper, usage)
        result = LazyVariable(entry, stored)
    if result is None:
        result = _trace_miss(space, wrapper, entry, args, kwargs)
    else:
        space.undo.assign(usage, "hits", usage.hits + 1)
        _log_call(space, wrapper, result, args, kwargs)
    space.undo.append(usage.calls, (key, result))
    return result


def _key(space: ObjectSpace, usage: _Usage, args: Sequence[VariableTracker], kwargs: Keywords) -> list[VariableTracker]:
    values = [*args, *kwargs.values()]
    for value in values:
        _check_hashable(space, value)
    stands_alone = len(args) == 1 and not kwargs and args[0].cls.value in (int, str)
    shape = ConstantVariable((stands_alone, len(args), *kwargs))
    # An object that has been changed since an earlier call is another key now.
    hashes = [current_hash(space, value) or NONE for value in values if has_own_equality(space, value)]
    return [shape, *values, *(value.cls for value in values if usage.typed), *hashes]


def _check_hashable(space: ReadSpace, value: VariableTracker) -> None:
    """Raises for an unhashable value as `key_of` does, but without specialising changing numbers."""
    if isinstance(value, TupleVariable):
        for item in items_of(space, value):
            _check_hashable(space, space.realise(item))
    elif not isinstance(value, InputScalar):
        key_of(space, value)


def _earlier_result(space: ObjectSpace, usage: _Usage, key: list[VariableTracker]) -> VariableTracker | None:
    for age, (other, result) in enumerate(reversed(usage.calls)):
        if all(is_same_key(space, one, two) for one, two in zip(key, other, strict=False)):
            if usage.maxsize is not None and age >= usage.maxsize:
                raise NotModelled  # The entry may have been evicted since.
            return result
    return None


def _require_no_eviction(space: ObjectSpace, wrapper: ObjectVariable, usage: _Usage) -> None:
    """Raises NotModelled if what this segment has stored may have evicted an entry."""
    if usage.maxsize is not None and usage.stores:
        room = ConstantVariable(usage.maxsize - usage.stores)
        if not is_true(space, compute(space, operator.le, _statistic(space, wrapper, "currsize"), room)):
            raise NotModelled


def _statistic(space: ReadSpace, wrapper: ObjectVariable, name: str) -> VariableTracker:
    """A field of `cache_info()`, as it was before the segment."""
    if wrapper.source is None:
        return ConstantVariable(0)
    return InputScalar(Computed(read_statistic, (wrapper.source, Literal(name))), read_statistic(wrapper.value, name))


def _look_up(
    space: ReadSpace, wrapper: ObjectVariable, args: Sequence[VariableTracker], kwargs: Keywords
) -> tuple[Computed | None, Any]:
    """The source and value of the call's entry in the real cache. The source is None if there can be no such entry."""
    values = [*args, *kwargs.values()]
    new_objects = [value for value in values if value.source is None and _equals_only_itself(space, value)]
    if wrapper.source is None or new_objects:
        return None, MISSING
    known = _usage_of(space, wrapper).typed, MISSING, (*kwargs,)
    operands = [(Computed(parts_of, (wrapper.source,)), parts_of(wrapper.value))]
    operands += [outside_value(space, each) for each in (*map(ConstantVariable, known), *values)]  # type: ignore[misc]
    sources, reals = zip(*operands, strict=True)
    return Computed(cached_result, sources), cached_result(*reals)


def _equals_only_itself(space: ReadSpace, value: VariableTracker) -> bool:
    is_value = isinstance(value, (*SCALAR_VARIABLES, BoxedVariable, TupleVariable, SetVariable))
    return not is_value and not has_own_equality(space, value)


def _trace_miss(
    space: ObjectSpace,
    wrapper: ObjectVariable,
    entry: Computed | None,
    args: Sequence[VariableTracker],
    kwargs: Keywords,
) -> VariableTracker:
    usage, function = _usage_of(space, wrapper), _function_of(space, wrapper)
    work_before = space.work_recorded()
    guard: Guard | None = None if entry is None else Same(entry, Literal(MISSING))
    space.undo.assign(usage, "misses", usage.misses + 1)
    try:
        result = space.call(function, *args, **kwargs)
        if entry and work_before == space.work_recorded() and _is_constant(space, result):
            # Running the function is as good as finding its result, so the next call needs no other segment.
            result = space.realise(result)
            guard = Equal(Computed(is_absent_or, (Literal(result.value), *entry.operands)), True)
            space.undo.append(usage.undecided, entry)
    except Raised:
        space.side_effects.effect(count_failure, wrapper, TupleVariable(args), space.apply(dict, **kwargs))
        raise
    finally:
        if guard is not None:
            space.guards.add(guard)
    space.undo.assign(usage, "stores", usage.stores + 1)
    _log_call(space, wrapper, result, args, kwargs)
    return result


def _function_of(space: ReadSpace, wrapper: ObjectVariable) -> VariableTracker:
    if "function" not in wrapper.fields:
        source = Computed(function_of, (source_of(wrapper),))
        wrapper.fields["function"] = LazyVariable(source, function_of(wrapper.value))
    function = realised_field(space, wrapper, "function")
    plain = realised_field(space, function, "__func__") if function.cls.value is types.MethodType else function
    if type(plain) is not FunctionVariable:
        raise NotModelled  # A native function has no frame for the hook to catch.
    return function


def _is_constant(space: ReadSpace, result: VariableTracker) -> bool:
    return (type(result) is not LazyVariable or is_constant(result.value)) and type(
        space.realise(result)
    ) is ConstantVariable


def _log_call(
    space: ObjectSpace,
    wrapper: ObjectVariable,
    result: VariableTracker,
    args: Sequence[VariableTracker],
    kwargs: Keywords,
) -> None:
    space.side_effects.effect(call_cached, wrapper, result, TupleVariable(args), space.apply(dict, **kwargs))


@models(CacheWrapper.cache_info)
def _statistics(space: ObjectSpace, wrapper: ObjectVariable) -> Outcome:
    usage = _usage_of(space, wrapper)
    _require_no_eviction(space, wrapper, usage)
    for entry in usage.undecided:
        space.guards.presence(entry, MISSING)
    hits, misses, size = (
        compute(space, operator.add, _statistic(space, wrapper, name), ConstantVariable(added))
        for name, added in (("hits", usage.hits), ("misses", usage.misses), ("currsize", usage.stores))
    )
    return space.tail_call(functools._CacheInfo, hits, misses, space.literal(usage.maxsize), size)
