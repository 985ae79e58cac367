"""Says why a call doesn't fit a segment, as in "`x.shape[0]`: 4 -> 8". It runs none of the user's code."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any

from tracer.ir.guards import predicates
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import inputs_of
from tracer.ir.guards.reference import Evaluation, Unreachable, exactly_equal, true_keys, true_length
from tracer.ir.guards.render import describe, show, spell
from tracer.ir.guards.sources import MISSING, Argument, Computed, Formula, Literal, Source
from tracer.torch_compat.modes import Modes, current_modes, named_settings
from tracer.torch_compat.probes import describe_tensor, is_tensor, memory_range, unusual_keys


def first_failure(guards: Sequence[Guard], values: Sequence[Any]) -> tuple[int, str] | None:
    """The index of the first guard that fails and the cause, or None if all hold."""
    value_of = Evaluation(values)
    for index, guard in enumerate(guards):
        try:
            cause = _cause(guard, value_of)
        except Unreachable as error:
            cause = _why_unreachable(error, value_of)
        except Exception as error:
            cause = f"`{describe(guard)}` can't be checked: it raises {show(type(error))}"
        if cause is not None:
            return index, cause
    return None


def _why_unreachable(error: Unreachable, value_of: Evaluation) -> str:
    source = error.source
    if isinstance(source, Argument):
        return f"`{spell(source)}` is absent"
    parts = inputs_of(source)
    for part in parts:
        if value_of(part) is MISSING:
            return f"`{spell(part)}` is absent"
    if isinstance(source, Computed | Formula):
        return f"`{spell(source)}` raises {show(type(error.__cause__))}"
    return f"`{spell(source)}` doesn't exist: `{spell(parts[0])}` is {show(value_of(parts[0]))}"


def _change(what: str, before: Any, now: Any) -> str:
    old, new = show(before), show(now)
    if old == new and type(before) is not type(now):
        old, new = f"{old} ({show(type(before))})", f"{new} ({show(type(now))})"
    return f"`{what}`: {old} -> {new}" + " (another object)" * (old == new)


def _cause(guard: Guard, value_of: Evaluation) -> str | None:
    match guard:
        case predicates.Same(source, other):
            found, expected = value_of(source), value_of(other)
            if found is expected:
                return None
            if _is_fixed(other, expected):
                return _change(spell(source), expected, found)
            if _is_fixed(source, found):
                return _change(spell(other), found, expected)
            return f"`{spell(source)}`: the same object as `{spell(other)}` -> {show(found)}"
        case predicates.Different(source, other):
            if value_of(source) is not value_of(other):
                return None
            return f"`{spell(source)}` is now " + (
                show(other.value) if isinstance(other, Literal) else f"`{spell(other)}`"
            )
        case predicates.Equal(source, value):
            found = value_of(source)
            return None if exactly_equal(found, value) else _value_cause(source, value, found, value_of)
        case predicates.Length(source, length):
            return _length_cause(source, length, value_of(source))
        case predicates.Keys(source, keys):
            return _keys_cause(spell(source), tuple(keys), value_of(source))
        case predicates.TensorLike(source):
            return _tensor_cause(guard, value_of(source))
        case predicates.Distinct(sources):
            return _identity_cause(sources, value_of)
        case predicates.Unshared():
            return _memory_cause(guard, value_of)
        case predicates.SameModes(modes):
            return _modes_cause(modes, current_modes())
    raise TypeError(f"a {type(guard).__name__} is not a guard that can be explained")


def _is_fixed(source: Source, value: Any) -> bool:
    """Whether this side of a failed identity guard can't have changed: a literal, or a member read from its enum."""
    is_member = issubclass(type(value), enum.Enum) and f"{show(type(value))}." in spell(source)
    return is_member or isinstance(source, Literal)


def _value_cause(source: Source, before: Any, now: Any, value_of: Evaluation) -> str:
    """Describes a changed value. For a condition, it also shows the current values of the operands."""
    cause = _change(spell(source).removesuffix(".__code__"), before, now)
    if type(now) is bool and isinstance(source, Computed | Formula):
        parts = [part for part in source.operands if not isinstance(part, Literal)]
        facts = [f"`{spell(part)}` is {show(value_of(part))}" for part in parts[:3]]
        return f"{cause} ({', '.join(facts)})" if facts else cause
    return cause


def _length_cause(source: Source, length: int, container: Any) -> str | None:
    size = true_length(container)
    if size == length:
        return None
    match source:
        case _ if size is None:
            return f"`{spell(source)}`: a container -> {show(container)}"
        case Argument(_, "args"):
            return f"positional arguments: {length} -> {size}"
        case Argument(_, "kwargs") if keys := true_keys(container):
            return f"keyword arguments: {length} -> {size} ({', '.join(map(show, keys))})"
    return _change(f"len({spell(source)})", length, size)


def _keys_cause(name: str, keys: tuple[Any, ...], mapping: Any) -> str | None:
    found = true_keys(mapping)
    if found is None:
        return f"`{name}`: a dict -> {show(mapping)}"
    if exactly_equal(found, keys):
        return None
    before, now = dict.fromkeys(map(show, keys)), dict.fromkeys(map(show, found))
    changes = [f"gained the key {key}" for key in now if key not in before][:1]
    changes += [f"lost the key {key}" for key in before if key not in now][:1]
    return f"`{name}` {' and '.join(changes)}" if changes else _change(f"list({name})", list(keys), list(found))


def _tensor_cause(guard: predicates.TensorLike, tensor: Any) -> str | None:
    name = spell(guard.source)
    if not is_tensor(tensor):
        return f"`{name}`: a tensor -> {show(tensor)}"
    if (keys := unusual_keys(tensor)) is not None:
        return f"`{name}`: a plain tensor -> one with the dispatch keys {keys}"
    found = describe_tensor(tensor)
    sizes = zip(guard.shape, found.shape, strict=False)
    before = tuple(now if size is None else size for size, now in sizes)
    several_differ = sum(map(operator.ne, before, found.shape)) > 1
    facts: list[tuple[str, Any, Any]] = [
        ("dtype", guard.dtype, found.dtype),
        ("device", guard.device, found.device),
        ("ndim", len(guard.shape), len(found.shape)),
        ("shape", before if several_differ else None, found.shape),
        *((f"shape[{dim}]", *sizes) for dim, sizes in enumerate(zip(guard.shape, found.shape, strict=False))),
        *((f"stride({dim})", *steps) for dim, steps in enumerate(zip(guard.stride, found.stride, strict=False))),
        ("requires_grad", guard.requires_grad, found.requires_grad),
        ("is_inference()", guard.is_inference, found.is_inference),
    ]
    for field, old, new in facts:
        if old is not None and old != new:
            return _change(f"{name}.{field}", old, new)
    return None


def _identity_cause(sources: Sequence[Source], value_of: Evaluation) -> str | None:
    seen: dict[int, Source] = {}
    for source, value in [(source, value_of(source)) for source in sources]:
        if id(value) in seen:
            return f"`{spell(source)}` is now the same object as `{spell(seen[id(value)])}`"
        seen[id(value)] = source
    return None


def _memory_cause(guard: predicates.Unshared, value_of: Evaluation) -> str | None:
    sources = (*guard.written, *guard.read)
    for source in sources:
        if not is_tensor(value_of(source)):
            return f"`{spell(source)}`: a tensor -> {show(value_of(source))}"
    ranges = sorted((*memory_range(value_of(source)), index) for index, source in enumerate(sources))
    unfinished: list[tuple[int, int]] = []
    for start, stop, index in ranges:
        if start == stop:
            continue
        unfinished = [(end, other) for end, other in unfinished if end > start]
        for _, other in unfinished:
            first, second = sorted((index, other))
            if first < len(guard.written):
                return f"`{spell(sources[first])}`, which is written, now shares memory with `{spell(sources[second])}`"
        unfinished.append((stop, index))
    return None


def _modes_cause(before: Modes, now: Modes) -> str | None:
    if before == now:
        return None
    old, new = named_settings(before), named_settings(now)
    changes = (f"{name}: {show(old.get(name))} -> {show(new[name])}" for name in new if old.get(name) != new[name])
    return next(changes, "torch's modes have changed")
