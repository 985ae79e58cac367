"""Models of weak references. The weak containers are written in Python on top of these, and so are traced."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from tracer._native import referent_of_proxy
from tracer.ir.guards.sources import Computed
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.operators import COMPARISONS
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, methods_of, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    NONE,
    NOT_IMPLEMENTED,
    ClassVariable,
    LazyVariable,
    NativeObjectVariable,
    ObjectVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

_TESTS = {rule.method: test for test, rule in COMPARISONS.items()}
_REFERENT = "(referent)"
"""A subclass keeps its slots among the same fields, so this is a name that no slot can have."""
_MOST_HOLDERS = 2000
_PROXIES = PerTrace[dict[VariableTracker, VariableTracker]](dict)
_PLAIN_REFERENCES = PerTrace[dict[VariableTracker, VariableTracker]](dict)


@models(weakref.ref.__new__)
def _new(space: WriteSpace, cls: ClassVariable, referent: Realised, callback: Realised = NONE) -> VariableTracker:
    if not referent.cls.value.__weakrefoffset__ or (referent.source is None and callback is not NONE):
        raise NotModelled  # Only a real object dies at the right moment.
    parts = {"(class)": cls, _REFERENT: referent, "(callback)": callback}
    reference: Any = NativeObjectVariable(cls, weakref.ref.__new__, **parts)
    if cls.fixed and callback is NONE:  # An object has only one plain reference.
        if referent.source is not None:
            reference = space.realise(
                LazyVariable(Computed(weakref.ref, (referent.source,)), weakref.ref(referent.value))
            )
            reference.fields[_REFERENT] = referent
        reference = _PLAIN_REFERENCES.of(space).setdefault(referent, reference)
    if reference.source is None:
        space.side_effects.reference(reference)
    return reference


@models(weakref.ref.__init__)
def _init(space: ReadSpace, reference: VariableTracker, *args: VariableTracker) -> VariableTracker:
    return NONE


@models(weakref.ref.__call__)
def _follow(space: CallSpace, reference: ObjectVariable) -> VariableTracker:
    referent = reference.fields.get(_REFERENT)
    if referent is None:
        source = Computed(weakref.ref.__call__, (source_of(reference),))
        referent = reference.fields[_REFERENT] = LazyVariable(source, weakref.ref.__call__(reference.value))
    if referent.source is None and not _is_held(space, referent):
        raise NotModelled  # The referent may have died.
    return referent


def _is_held(space: CallSpace, wanted: VariableTracker) -> bool:
    """Whether the frames lead to an object that traced code has made, by strong references among those nearest."""
    nearest = list(dict.fromkeys(each for frame in space.frames for each in (*frame.slots, *frame.stack)))
    seen = set(nearest)
    for holder in nearest:
        if wanted in seen or len(nearest) > _MOST_HOLDERS:
            break
        weak = holder.fields.get(_REFERENT) if isinstance(holder, ObjectVariable) else None
        held = [holder.resolved] if type(holder) is LazyVariable else holder.children()
        nearest += (new := [each for each in held if each is not None and each is not weak and each not in seen])
        seen.update(new)
    return wanted in seen


@models(weakref.ref.__hash__)
def _hash(space: ObjectSpace, reference: ObjectVariable) -> Outcome:
    referent = space.realise(_follow(space, reference))
    if referent is NONE:
        raise NotModelled
    space.side_effects.effect(hash, reference)  # A reference caches its hash, for when the referent is gone.
    return space.tail_call(hash, referent)


@models_each(weakref.ref.__eq__, weakref.ref.__ne__)
def _compare(space: CallSpace, method: Any, left: ObjectVariable, right: Realised) -> Outcome:
    if not isinstance(right, ObjectVariable) or not issubclass(right.cls.value, weakref.ref):
        return NOT_IMPLEMENTED
    referents = [space.realise(_follow(space, reference)) for reference in (left, right)]
    if NONE in referents:
        return boolean((left is right) == (method is weakref.ref.__eq__))
    return space.tail_call(_TESTS[method.__name__], *referents)


@models(weakref.proxy)
def _new_proxy(space: WriteSpace, referent: Realised) -> VariableTracker:
    """An object has only one plain proxy."""
    if not referent.cls.value.__weakrefoffset__:
        raise NotModelled
    if referent not in _PROXIES.of(space):
        proxy: Any
        if referent.source is not None:
            proxy = space.realise(call_in_guards(space, weakref.proxy, referent))
            proxy.fields[_REFERENT] = referent
        else:
            kind = weakref.CallableProxyType if lookup(space, referent.cls, "__call__") else weakref.ProxyType
            proxy = NativeObjectVariable(fixed_class(kind), weakref.proxy, **{_REFERENT: referent})
            space.side_effects.reference(proxy)
        space.undo.store(_PROXIES.of(space), referent, proxy)
    return _PROXIES.of(space)[referent]


_FORWARDED: dict[str, Any] = {
    **{"__getattribute__": getattr, "__setattr__": setattr, "__delattr__": delattr, "__call__": operator.call},
    **{"__getitem__": operator.getitem, "__len__": len, "__bool__": bool, "__iter__": iter, "__str__": str},
}


@models_each(*methods_of(weakref.ProxyTypes, *_FORWARDED))
def _forward(
    space: CallSpace, method: Any, proxy: ObjectVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    if _REFERENT not in proxy.fields:
        proxy.fields[_REFERENT] = call_in_guards(space, referent_of_proxy, proxy)
    return space.tail_call(_FORWARDED[method.__name__], _follow(space, proxy), *args, **kwargs)
