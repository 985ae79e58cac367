"""Detects the side effects of a function that torch doesn't simply call once, as under `checkpoint` or `cond`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.fx import Node

from tracer import reasons
from tracer.ir.guards.sources import MISSING, Entry, Literal
from tracer.ir.operator_facts import facts_of_node
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.space import GraphSpace, NotModelled, Raised
from tracer.support.function_tools import call_cached
from tracer.variables import GraphScalar, LazyVariable, ObjectVariable, TensorVariable, VariableTracker

Refusal = Callable[[str], GraphBreak]
"""Makes a GraphBreak from a phrase that says what the function does, such as "has effects"."""

_IN_GRAPH = (TensorVariable, GraphScalar)
_DICT_CHANGES = (dict.__setitem__, dict.__delitem__)


class Region:
    """A stretch of the trace that is checked for changes to what existed before it.

    It starts when it is constructed. The code in it can reach only `roots` and materialised objects.
    """

    def __init__(self, space: GraphSpace, roots: Iterable[VariableTracker], refusal: Refusal) -> None:
        self._space, self.refusal = space, refusal
        self._roots = list(roots)
        self._content = reachable([*self._roots, *space.side_effects.materialised])
        self.tensors = {each: each.node for each in self._content if isinstance(each, TensorVariable)}
        """The tensors from before the region, apart from inputs, and the node that each had."""
        self._statements, self._writes = len(space.side_effects.statements), len(space.graph.writes)
        self._effects, self._steps = len(space.side_effects.calls), len(space.undo.steps)
        self._modes, self._start = space.modes.state, space.graph.last_node()

    def is_older(self, variable: VariableTracker) -> bool:
        return variable.source is not None or variable in self._content

    def has_older_memory(self, tensor: TensorVariable) -> bool:
        return tensor.storage.owner is not None or any(tensor.storage is other.storage for other in self.tensors)

    @property
    def written(self) -> list[TensorVariable]:
        return self._space.graph.writes[self._writes :]

    @property
    def nodes(self) -> list[Node]:
        return self._space.graph.nodes_after(self._start)

    @property
    def draws(self) -> bool:
        return any(facts_of_node(node).draws for node in self.nodes)

    def require_same_modes(self) -> None:
        if self._space.modes.state != self._modes:
            raise self.refusal("leaves one of torch's modes changed")

    def require_no_effects(self) -> None:
        self.require_same_modes()
        if self._has_lasting_effects():
            raise self.refusal("has effects, such as printing or storing an attribute")
        if any(_content_of(variable) != content for variable, content in self._content.items()):
            raise self.refusal("changes an object that it didn't make")
        if any(map(self.has_older_memory, self.written)):
            raise self.refusal("changes a tensor in place that it didn't make")
        if any(facts_of_node(node).exchanges for node in self.nodes):
            raise self.refusal("talks to other processes, which count on it running as often as in eager mode")

    def _has_lasting_effects(self) -> bool:
        """Filling a function's cache doesn't count, and nor does setting an entry or attribute and putting it back."""
        space = self._space
        statements = set(range(self._statements, len(space.side_effects.statements)))
        for function, arguments, its_statements in space.side_effects.calls[self._effects :]:
            if function is call_cached or (function in _DICT_CHANGES and self._is_as_before(*arguments[:2])):
                statements.difference_update(its_statements)
        return bool(statements)

    def _is_as_before(self, mapping: Any, key_variable: VariableTracker) -> bool:
        space = self._space
        key = space.key_of(key_variable)
        stores = (step for step in space.undo.steps[self._steps :] if _is_store(step, mapping.entries, key))
        step, now = next(stores, None), mapping.entries.get(key)
        if step is None or now is None or type(key) is not str:
            return False
        if step[2] is not None:
            return is_identical(space, step[2][1], now[1])
        if mapping.source is None:
            return False
        original = LazyVariable(Entry(mapping.source, Literal(key)), dict.get(mapping.value, key, MISSING))
        return original.value is not MISSING and is_identical(space, original, now[1])

    def require_no_escapes(self, lost: set[Node]) -> None:
        """Breaks if anything outside the region still refers to `lost`, the nodes that have moved to a subgraph."""
        space = self._space
        for tensor, node in self.tensors.items():
            if tensor.node in lost:  # An operator has given the tensor back, as `contiguous` does.
                space.undo.assign(tensor, "node", node)
        held = reachable([*self._roots, *space.side_effects.materialised])
        nodes = [each.node for each in (*held, *space.graph.inputs.values()) if isinstance(each, _IN_GRAPH)]
        if not lost.isdisjoint([*nodes, *space.side_effects.results]):
            raise self.refusal("stores or prints a tensor, rather than returning it")


def _is_store(step: tuple[Any, ...], table: dict[Any, Any], key: Any) -> bool:
    """Whether this step of the undo log takes back a store to `table[key]`. The step ends with the old entry."""
    return getattr(step[0], "__self__", None) is table and step[1] == key


@contextlib.contextmanager
def all_or_nothing(operator: str) -> Iterator[Refusal]:
    """Turns any failure in the block into a break at which torch's own construct runs, with nothing traced below it."""

    def refusal(cause: str) -> GraphBreak:
        return GraphBreak(reasons.INNER_FUNCTION, operator=operator, cause=cause)

    try:
        yield refusal
        return
    except Raised as raised:
        stop = refusal(f"raises {raised.exception.cls.value.__name__}")
    except NotModelled:
        stop = refusal("takes or returns something other than plain tensors, or has options that aren't modelled")
    except GraphBreak as cause:
        stop = cause
    stop.skips_callees = True
    raise stop


def reachable(roots: Iterable[VariableTracker]) -> dict[VariableTracker, list[Any]]:
    """Gives the variables that traced code has made and that `roots` lead to, each with its content."""
    found: dict[VariableTracker, list[Any]] = {}
    pending = list(roots)
    while pending:
        variable = pending.pop()
        if isinstance(variable, (ObjectVariable, GraphScalar)) and variable.source is None and variable not in found:
            found[variable] = _content_of(variable)
            pending += found[variable]
    return found


def _content_of(variable: VariableTracker) -> list[Any]:
    """Gives a variable's children. A `__dict__` gets its variable lazily, so its entries count in its place."""
    if not isinstance(variable, ObjectVariable):
        return []
    entries = () if variable.namespace is None else variable.namespace.children()
    return [*(child for child in variable.children() if child is not variable.namespace), *entries, variable.progress]
