"""Reads and changes the entries of a dict by `Key`. The caller must log each change as a side effect.

A dict from outside is guarded one key at a time, until `entries_of` loads it and so guards all its keys.
"""

from __future__ import annotations

from typing import Any

from tracer.ir.guards.predicates import Keys, Length
from tracer.ir.guards.sources import MISSING, Computed, Element, Entry, Literal, Source, packed
from tracer.recording.variable_builder import VALUES
from tracer.semantics.protocol.changing_keys import equal_key, has_changing_keys
from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.support.objects import keys_of, values_of
from tracer.variables import ConstantVariable, DictVariable, InputScalar, LazyVariable, VariableTracker
from tracer.variables.containers import Key

Pair = tuple[VariableTracker, VariableTracker]


def find(space: ReadSpace, mapping: DictVariable, key: Key) -> VariableTracker | None:
    key = _resolved(space, mapping, key)
    entry = mapping.entries.get(key)
    if entry is None and not mapping.loaded and key not in mapping.entries:
        entry = mapping.entries[key] = _read(space, mapping, key)
    return entry[1] if entry else None


def _resolved(space: ReadSpace, mapping: DictVariable, key: Key) -> Key:
    """Gives the changing string that was stored as a key, if one equals this constant string, and else `key`."""
    if mapping.journal and type(key) is str and has_changing_keys(space, mapping):
        return equal_key(space, mapping, key)
    return key


def _read(space: ReadSpace, mapping: DictVariable, key: Key) -> Pair | None:
    outside = outside_key(key)
    if outside is None:
        return None
    source, value = Entry(mapping.source, outside[0]), dict.get(mapping.value, outside[1], MISSING)  # type: ignore[arg-type]
    if not space.guards.presence(source, value):
        return None
    return ConstantVariable(key), LazyVariable(source, value)


def outside_key(key: Key) -> tuple[Source, Any] | None:
    """The source and real value of a key. Gives None if it holds a new object, as no key from outside can."""
    if isinstance(key, VariableTracker):
        return None if key.source is None else (key.source, key.value)
    if type(key) in (tuple, frozenset) and not is_plain(key):
        parts: Any = [outside_key(part) for part in key]  # type: ignore[attr-defined]
        return None if None in parts else packed(type(key), parts)
    return Literal(key), key


def is_plain(key: Any) -> bool:
    """Whether the key is made of constants alone."""
    return all(map(is_plain, key)) if type(key) in (tuple, frozenset) else not isinstance(key, VariableTracker)


def store(
    space: WriteSpace, mapping: DictVariable, key: Key, key_variable: VariableTracker, value: VariableTracker
) -> None:
    key = _resolved(space, mapping, key)
    old = mapping.entries.get(key)
    space.undo.store(mapping.entries, key, (old[0] if old and mapping.loaded else key_variable, value))
    if not mapping.loaded:
        space.undo.append(mapping.journal, (key, True))


def remove(space: WriteSpace, mapping: DictVariable, key: Key) -> None:
    """Removes a key that the caller knows to be there."""
    key = _resolved(space, mapping, key)
    if mapping.loaded:
        space.undo.snapshot(mapping, "entries")
        del mapping.entries[key]
    else:
        space.undo.store(mapping.entries, key, None)
        space.undo.append(mapping.journal, (key, False))


def growth_of(space: ReadSpace, mapping: DictVariable) -> int:
    """How many more keys a dict that isn't loaded has than it had before the segment."""
    touched = dict.fromkeys(key for key, _ in mapping.journal)
    return sum((mapping.entries[key] is not None) - (_read(space, mapping, key) is not None) for key in touched)


def entries_of(space: ReadSpace, mapping: DictVariable) -> dict[Key, Pair]:
    """The variable's own entries, not a copy. A dict from outside is loaded first, which guards its keys in order."""
    if not mapping.loaded:
        known = {_specialised(space, key): entry for key, entry in mapping.entries.items()}
        entries = dict(_original_entries(space, mapping))
        for loose_key, is_store in mapping.journal:
            key = _specialised(space, loose_key)
            if is_store:
                entries.setdefault(key, known[key])  # type: ignore[arg-type]
            else:
                del entries[key]
        mapping.entries.clear()
        for key, entry in entries.items():
            now = known.get(key) or entry
            mapping.entries[key] = entry[0], now[1]
        mapping.loaded = True
    return mapping.entries  # type: ignore[return-value]


def _specialised(space: ReadSpace, key: Key) -> Key:
    if type(key) is tuple:
        return tuple(_specialised(space, part) for part in key)
    return space.specialise(key) if isinstance(key, InputScalar) else key


def _original_entries(space: ReadSpace, mapping: DictVariable) -> list[tuple[Key, Pair]]:
    source: Any = mapping.source
    keys, values = keys_of(mapping.value), values_of(mapping.value)
    if all(type(key) in VALUES and key == key for key in keys):
        space.guards.add(Keys(source, tuple(keys)) if keys else Length(source, 0))
        return [
            (key, (ConstantVariable(key), LazyVariable(Entry(source, Literal(key)), value)))
            for key, value in zip(keys, values, strict=True)
        ]
    space.guards.add(Length(source, len(keys)))
    all_keys, all_values = Computed(keys_of, (source,)), Computed(values_of, (source,))
    entries: list[tuple[Key, Pair]] = []
    for index, (key, value) in enumerate(zip(keys, values, strict=True)):
        variable = LazyVariable(Element(all_keys, Literal(index)), key)
        entries.append((space.key_of(variable), (variable, LazyVariable(Element(all_values, Literal(index)), value))))
    return entries
