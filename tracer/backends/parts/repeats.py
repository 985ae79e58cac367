"""Finds where a graph repeats itself, as the layers of a model and the turns of a loop do.

Each node becomes a token: its operator, its constants and its shapes. A repeat is a run of tokens that has a period.
Tokens only propose cuts. Whether two parts share their code is decided by `structure.py`, which misses nothing.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from torch.fx import GraphModule, Node

from tracer.backends.parts.structure import Speller, shape_of
from tracer.backends.parts.views import is_indexed_view, picks_item
from tracer.ir.graph import is_tensor, value_of

FEWEST_NODES_SAVED = 64
"""Each part has a fixed cost to compile, about that of twenty nodes, and a cut usually makes three parts."""
_FEWEST_NODES_IN_A_PART = 32
"""A cut costs a call and a fusion each time it is passed. Shorter turns are taken two, four or more to a part."""
_FEWEST_PARTS = 3
_WINDOW = 6
"""The distances between equal windows of this many tokens are the candidates for a period."""
_MOST_PERIODS = 16


class _Repeat(NamedTuple):
    """The tokens from `start` to `stop` have this period. The last turn may be incomplete."""

    start: int
    stop: int
    period: int

    @property
    def turns(self) -> int:
        return (self.stop - self.start) // self.period

    @property
    def turns_in_a_part(self) -> int:
        """A power of two that doesn't depend on the number of turns, so that another number finds the same parts."""
        return 1 << ((_FEWEST_NODES_IN_A_PART - 1) // self.period).bit_length()

    @property
    def nodes_saved(self) -> int:
        parts = self.turns // self.turns_in_a_part
        return (parts - 1) * self.turns_in_a_part * self.period if parts >= _FEWEST_PARTS else 0


def find_cuts(module: GraphModule) -> list[int]:
    """The positions, among the nodes that compute, at which a part should start. Empty if nothing repeats enough."""
    nodes = computing_nodes(module)
    if len(nodes) < _FEWEST_PARTS * _FEWEST_NODES_IN_A_PART:
        return []
    tokens, crossing = _tokens(nodes, module), _values_alive(nodes)
    cuts: set[int] = set()
    for repeat in _without_overlaps([each for period in _periods(tokens) for each in _repeats(tokens, period)]):
        start, stop, period = repeat
        offsets = range(start, stop - repeat.turns * period + 1)
        start = min(offsets, key=lambda at: crossing[at + period])
        if crossing[start + period] < len(nodes):
            grouped = repeat.turns - repeat.turns % repeat.turns_in_a_part
            turns = (*range(0, grouped, repeat.turns_in_a_part), *range(grouped, repeat.turns + 1))
            cuts.update(start + turn * period for turn in turns)
    return sorted(at for at in cuts if 0 < at < len(nodes) and not picks_item(nodes[at]))


def computing_nodes(module: GraphModule) -> list[Node]:
    return [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]


def _tokens(nodes: list[Node], module: GraphModule) -> list[int]:
    speller, numbers = Speller(), dict[Hashable, int]()

    def token(node: Node) -> Hashable:
        operands = node.args[:1] if is_indexed_view(node) else (node.args, node.kwargs)
        return speller.target(node, module), speller.argument(operands, _operand), shape_of(value_of(node))

    return [numbers.setdefault(token(node), len(numbers)) for node in nodes]


def _operand(node: Node) -> Hashable:
    return shape_of(value_of(node)) if is_tensor(node) else None


def _periods(tokens: list[int]) -> list[int]:
    latest: dict[Any, int] = {}
    distances: Counter[int] = Counter()
    for position, window in enumerate(zip(*(tokens[skip:] for skip in range(_WINDOW)), strict=False)):
        if window in latest:
            distances[position - latest[window]] += 1
        latest[window] = position
    return [distance for distance, _ in distances.most_common(_MOST_PERIODS)]


def _repeats(tokens: list[int], period: int) -> Iterator[_Repeat]:
    position = 0
    for is_equal, run in itertools.groupby(map(operator.eq, tokens, tokens[period:])):
        start, position = position, position + sum(1 for _ in run)
        if is_equal and (repeat := _Repeat(start, position + period, period)).nodes_saved >= FEWEST_NODES_SAVED:
            yield repeat


def _without_overlaps(repeats: list[_Repeat]) -> Iterator[_Repeat]:
    """Takes the repeat that saves most, and goes on with what the others have on either side of it."""
    while repeats:
        best = max(repeats, key=lambda each: (each.nodes_saved, -each.period))
        yield best
        before = (each._replace(stop=min(each.stop, best.start)) for each in repeats)
        after = (each._replace(start=max(each.start, best.stop)) for each in repeats)
        repeats = [each for each in (*before, *after) if each.nodes_saved >= FEWEST_NODES_SAVED]


def _values_alive(nodes: Sequence[Node]) -> list[int]:
    """For each position, how many computed values a cut ahead of it would pass on. A tuple counts as too many."""
    positions = {node: position for position, node in enumerate(nodes)}
    changes = [0] * (len(nodes) + 2)
    for node, position in positions.items():
        is_tuple = isinstance(value_of(node), (tuple, list)) and not is_tensor(node)
        weight = len(nodes) if is_tuple else 1
        changes[position + 1] += weight
        changes[max((positions.get(user, len(nodes)) for user in node.users), default=position) + 1] -= weight
    return list(itertools.accumulate(changes))
