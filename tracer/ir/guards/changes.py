"""Says how a call fails one guard, as in "`x.shape[0]`: 4 -> 8". It runs none of the user's code."""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.events import Change, ChangeKind
from tracer.ir.guards import predicates
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import inputs_of
from tracer.ir.guards.reference import Evaluation, Unreachable, exactly_equal, true_keys, true_length
from tracer.ir.guards.render import describe, show, spell
from tracer.ir.guards.sources import MISSING, Argument, Computed, Formula, Literal, Source
from tracer.torch_compat.modes import Modes, current_modes, named_settings
from tracer.torch_compat.probes import describe_tensor, is_tensor, memory_range, unusual_keys


def changes_for(guard: Guard, value_of: Evaluation) -> list[Change]:
    try:
        return list(_causes(guard, value_of))
    except Unreachable as error:
        return [_why_unreachable(error, value_of)]
    except Exception as error:
        return [Change(f"`{describe(guard)}`", remark=f"can't be checked: it raises {show(type(error))}")]


def _statement(source: Source, remark: str) -> Change:
    return Change(f"`{spell(source)}`", remark=remark)


def _became(source: Source, before: str, now: Any) -> Change:
    return Change(f"`{spell(source)}`", before, show(now))


def _why_unreachable(error: Unreachable, value_of: Evaluation) -> Change:
    source = error.source
    if isinstance(source, Argument):
        return _statement(source, "is absent")
    parts = inputs_of(source)
    for part in parts:
        if value_of(part) is MISSING:
            return _statement(part, "is absent")
    if isinstance(source, Computed | Formula):
        return _statement(source, f"raises {show(type(error.__cause__))}")
    return _statement(source, f"doesn't exist: `{spell(parts[0])}` is {show(value_of(parts[0]))}")


def _change(what: str, before: Any, now: Any, kind: ChangeKind | None = None) -> Change:
    old, new = show(before), show(now)
    if old == new and type(before) is not type(now):
        old, new = f"{old} ({show(type(before))})", f"{new} ({show(type(now))})"
    return Change(f"`{what}`", old, new, "(another object)" * (old == new), (kind or _kind_of(what, before, now)).value)


def _kind_of(what: str, before: Any, now: Any) -> ChangeKind:
    if what.endswith((".training", ".requires_grad")):
        return ChangeKind.MODE
    if before is None or before is MISSING:
        return ChangeKind.ARGUMENTS if what.isidentifier() and before is None else ChangeKind.CREATED
    is_number = all(type(value) is int or type(value) is float for value in (before, now))
    return ChangeKind.NUMBER if is_number else ChangeKind.OTHER


def _causes(guard: Guard, value_of: Evaluation) -> Iterator[Change]:
    match guard:
        case predicates.Same(source, other):
            found, expected = value_of(source), value_of(other)
            if found is expected:
                return
            if _is_fixed(other, expected):
                yield _change(spell(source), expected, found)
            elif _is_fixed(source, found):
                yield _change(spell(other), found, expected)
            else:
                yield _became(source, f"the same object as `{spell(other)}`", found)
        case predicates.Different(source, other):
            if value_of(source) is value_of(other):
                now = show(other.value) if isinstance(other, Literal) else f"`{spell(other)}`"
                yield _statement(source, f"is now {now}")
        case predicates.Equal(source, value):
            if not exactly_equal(found := value_of(source), value):
                yield _value_change(source, value, found, value_of)
        case predicates.Length(source, length):
            if true_length(container := value_of(source)) != length:
                yield _length_change(source, length, container)
        case predicates.Keys(source, keys):
            if not exactly_equal(true_keys(mapping := value_of(source)), tuple(keys)):
                yield _keys_change(source, tuple(keys), mapping)
        case predicates.TensorLike(source):
            yield from _tensor_changes(guard, value_of(source))
        case predicates.Distinct(sources):
            yield from filter(None, [_identity_change(sources, value_of)])
        case predicates.Unshared():
            yield from filter(None, [_memory_change(guard, value_of)])
        case predicates.SameModes(modes):
            yield from _mode_changes(modes, current_modes())
        case _:
            raise TypeError(f"a {type(guard).__name__} is not a guard that can be explained")


def _is_fixed(source: Source, value: Any) -> bool:
    """Whether this side of a failed identity guard can't have changed: a literal, or a member read from its enum."""
    is_member = issubclass(type(value), enum.Enum) and f"{show(type(value))}." in spell(source)
    return is_member or isinstance(source, Literal)


def _value_change(source: Source, before: Any, now: Any, value_of: Evaluation) -> Change:
    """Describes a changed value. For a condition, it also shows the current values of the operands."""
    change = _change(spell(source).removesuffix(".__code__"), before, now)
    if type(now) is not bool or not isinstance(source, Computed | Formula):
        return change
    parts = [part for part in source.operands if not isinstance(part, Literal)]
    facts = ", ".join(f"`{spell(part)}` is {show(value_of(part))}" for part in parts[:3])
    kind = ChangeKind.SIZE_CONDITION.value if any(".shape[" in spell(part) for part in parts) else change.kind
    return dataclasses.replace(change, remark=facts and f"({facts})", kind=kind)


def _container_kind(source: Source) -> ChangeKind:
    if isinstance(source, Argument) and source.name in ("args", "kwargs"):
        return ChangeKind.ARGUMENTS
    return ChangeKind.HOOKS if spell(source).endswith("_hooks") else ChangeKind.LENGTH


def _length_change(source: Source, length: int, container: Any) -> Change:
    size, kind = true_length(container), _container_kind(source)
    match source:
        case _ if size is None:
            return _became(source, "a container", container)
        case Argument(_, "args"):
            return Change("positional arguments", str(length), str(size), kind=kind.value)
        case Argument(_, "kwargs") if keys := true_keys(container):
            return Change("keyword arguments", str(length), str(size), f"({', '.join(map(show, keys))})", kind.value)
    return _change(f"len({spell(source)})", length, size, kind)


def _keys_change(source: Source, keys: tuple[Any, ...], mapping: Any) -> Change:
    found, kind = true_keys(mapping), _container_kind(source)
    if found is None:
        return _became(source, "a dict", mapping)
    before, now = dict.fromkeys(map(show, keys)), dict.fromkeys(map(show, found))
    changes = [f"gained the key {key}" for key in now if key not in before][:1]
    changes += [f"lost the key {key}" for key in before if key not in now][:1]
    if changes:
        return Change(f"`{spell(source)}`", remark=" and ".join(changes), kind=kind.value)
    return _change(f"list({spell(source)})", list(keys), list(found))


def _tensor_changes(guard: predicates.TensorLike, tensor: Any) -> list[Change]:
    name = spell(guard.source)
    if not is_tensor(tensor):
        return [_became(guard.source, "a tensor", tensor)]
    if (keys := unusual_keys(tensor)) is not None:
        return [Change(f"`{name}`", "a plain tensor", f"one with the dispatch keys {keys}")]
    found = describe_tensor(tensor)

    def changed(kind: ChangeKind, facts: dict[str, tuple[Any, Any]]) -> list[Change]:
        differing = {field: pair for field, pair in facts.items() if pair[0] is not None and pair[0] != pair[1]}
        return [_change(f"{name}.{field}", old, new, kind) for field, (old, new) in differing.items()]

    sizes, strides = (
        list(zip(*pair, strict=False)) for pair in ((guard.shape, found.shape), (guard.stride, found.stride))
    )
    # No symbol stands for 0 or 1, so marking such a size would save nothing.
    is_small = any(old is not None and old != new and (old < 2 or new in (0, 1)) for old, new in sizes)
    size_kind = ChangeKind.SIZE_CONDITION if is_small else ChangeKind.SIZE
    before = tuple(now if size is None else size for size, now in sizes)
    several_differ = sum(map(operator.ne, before, found.shape)) > 1
    # Each of these follows from a change in the one before.
    extent = (
        changed(ChangeKind.DIMENSIONS, {"ndim": (len(guard.shape), len(found.shape))})
        or changed(size_kind, {"shape": (before if several_differ else None, found.shape)})
        or changed(size_kind, {f"shape[{dim}]": pair for dim, pair in enumerate(sizes)})
        or changed(ChangeKind.LAYOUT, {f"stride({dim})": pair for dim, pair in enumerate(strides)})[:1]
    )
    return [
        *changed(ChangeKind.LAYOUT, {"dtype": (guard.dtype, found.dtype), "device": (guard.device, found.device)}),
        *extent,
        *changed(ChangeKind.MODE, {"requires_grad": (guard.requires_grad, found.requires_grad)}),
        *changed(ChangeKind.MODE, {"is_inference()": (guard.is_inference, found.is_inference)}),
    ]


def _identity_change(sources: Sequence[Source], value_of: Evaluation) -> Change | None:
    seen: dict[int, Source] = {}
    for source, value in [(source, value_of(source)) for source in sources]:
        if id(value) in seen:
            return _statement(source, f"is now the same object as `{spell(seen[id(value)])}`")
        seen[id(value)] = source
    return None


def _memory_change(guard: predicates.Unshared, value_of: Evaluation) -> Change | None:
    sources = (*guard.written, *guard.read)
    for source in sources:
        if not is_tensor(value_of(source)):
            return _became(source, "a tensor", value_of(source))
    ranges = sorted((*memory_range(value_of(source)), index) for index, source in enumerate(sources))
    unfinished: list[tuple[int, int]] = []
    for start, stop, index in ranges:
        if start == stop:
            continue
        unfinished = [(end, other) for end, other in unfinished if end > start]
        for _, other in unfinished:
            first, second = sorted((index, other))
            if first < len(guard.written):
                subject = f"`{spell(sources[first])}`, which is written,"
                return Change(subject, remark=f"now shares memory with `{spell(sources[second])}`")
        unfinished.append((stop, index))
    return None


def _mode_changes(before: Modes, now: Modes) -> list[Change]:
    if before == now:
        return []
    old, new = named_settings(before), named_settings(now)

    def change(name: str) -> Change:
        is_usual = name.endswith(("grad mode", "inference mode", "autocast"))
        kind = ChangeKind.MODE if is_usual else ChangeKind.OTHER
        return Change(name, show(old.get(name)), show(new[name]), kind=kind.value)

    return [change(name) for name in new if old.get(name) != new[name]] or [Change("torch's modes have changed")]
