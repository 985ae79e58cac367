"""Says why a call doesn't fit a segment: finds the guards that fail. It runs none of the user's code."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from tracer.events import Change
from tracer.ir.guards.changes import changes_for
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.program import in_order, inputs_of, sources_in
from tracer.ir.guards.reference import Evaluation, Unreachable
from tracer.ir.guards.sources import Computed, Entry, Formula, Inherited, Literal, Source, TypeOf
from tracer.torch_compat.probes import is_tensor

_MOST_ALIKE = 3
_MOST_CHANGES = 12
_PLAIN = (bool, int, float, str, type(None))


def first_failure(guards: Sequence[Guard], values: Sequence[Any]) -> tuple[int, str] | None:
    """The index of the first guard that fails and the cause, or None if all hold."""
    value_of = Evaluation(values)
    for index, guard in enumerate(guards):
        if changes := changes_for(guard, value_of):
            return index, "; ".join(map(str, changes))
    return None


def all_changes(guards: Sequence[Guard], values: Sequence[Any]) -> tuple[Change, ...]:
    """The changes that fail the first of these guards, and those that fail later ones for reasons of their own.

    A guard relies on the earlier ones. So one that looks into a value that has changed says nothing, and is left out.
    """
    value_of, changes = Evaluation(values), list[Change]()
    doubtful, can_tell = set[Source](), dict[Source, bool]()
    for guard in guards:
        for root in sources_in(guard) if changes else ():
            for source in in_order(root, can_tell.__contains__):
                parts = inputs_of(source)
                is_sound = source not in doubtful and all(can_tell[part] and part not in doubtful for part in parts)
                can_tell[source] = is_sound and _is_safe(source, value_of)
        if not changes or all(can_tell[source] and source not in doubtful for source in sources_in(guard)):
            found = changes_for(guard, value_of)
            changes += found
            doubtful.update(map(_subject, sources_in(guard)) if found else ())
    return _condensed(list(dict.fromkeys(changes)))


def _subject(source: Source) -> Source:
    """The value that a guard on this source is about. One on a class is about the instance."""
    while isinstance(source, TypeOf | Inherited):
        source = source.base
    return source


def _is_safe(source: Source, value_of: Evaluation) -> bool:
    """Whether a source, whose inputs have values, gets one too without a call that could reach the user's code."""
    operands = source.operands if isinstance(source, Computed | Formula) else ()
    for operand in (source.key,) if isinstance(source, Entry) else operands:
        value = value_of(operand)
        if not (isinstance(operand, Literal) or any(type(value) is kind for kind in _PLAIN) or is_tensor(value)):
            return False
    try:
        value_of(source)
    except Unreachable:
        return False
    return True


def _condensed(changes: list[Change]) -> tuple[Change, ...]:
    """Keeps a few of each run of like changes, such as those of `model.eval()`, and counts the others."""
    alike = collections.defaultdict[object, list[Change]](list)
    for change in changes:
        alike[change.subject.rpartition(".")[2], change.before, change.after].append(change)
    kept = [change for group in alike.values() for change in _first_of(group, _MOST_ALIKE, "more like it")]
    return tuple(_first_of(kept, _MOST_CHANGES, "other changes"))


def _first_of(changes: list[Change], count: int, rest: str) -> list[Change]:
    if len(changes) <= count + 1:
        return changes
    last = changes[count - 1]
    remark = f"{last.remark} (and {len(changes) - count:,} {rest})".lstrip()
    return [*changes[: count - 1], dataclasses.replace(last, remark=remark)]
