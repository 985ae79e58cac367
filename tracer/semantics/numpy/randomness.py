"""Models the methods of NumPy's random streams, which the functions of `np.random` are bound from."""

from __future__ import annotations

from typing import Any

from tracer.ir.guards.sources import Computed
from tracer.semantics.numpy.in_prologue import PrologueCall
from tracer.semantics.numpy.memory import NotEquivalent
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.space import GraphSpace, Model, NotModelled
from tracer.semantics.tensors.streams import draw_ahead
from tracer.support.streams import bits_of
from tracer.variables import LazyVariable, VariableTracker

_CLASSES = ("RandomState", "Generator")
_NOT_PLAIN_DRAWS = ("seed", "shuffle", "permuted", "spawn", "get_state", "set_state")
_USERS = PerTrace[dict[VariableTracker, VariableTracker]](dict)
"""The stream that has drawn from each bit generator."""


def random_method_model(method: Any) -> Model | None:
    """The method is known by its name, since NumPy imports `np.random` only on first use."""
    owner, _, name = str(getattr(method, "__qualname__", "")).partition(".")
    if owner not in _CLASSES or not str(getattr(method, "__module__", "")).startswith("numpy.random"):
        return None
    if not name or name in _NOT_PLAIN_DRAWS or name.startswith("_"):
        return None

    def model(space: GraphSpace, args: Any, kwargs: Any) -> VariableTracker:
        stream = space.realise(args[0]) if args else None
        if stream is None or stream.source is None or not stream.cls.fixed:
            raise NotModelled
        bits = space.realise(LazyVariable(Computed(bits_of, (stream.source,)), bits_of(stream.value)))
        space.guards.require_distinct(bits)
        if _USERS.of(space).setdefault(bits, stream) is not stream:
            raise NotModelled
        try:
            operands = PrologueCall(space, args[1:], kwargs).read_only_operands
        except NotEquivalent:
            raise NotModelled from None
        return draw_ahead(space, stream, name, tuple(kwargs), operands)

    return model
