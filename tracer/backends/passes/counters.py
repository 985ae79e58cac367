"""Does the arithmetic on an optimizer's step counters for all parameters at once.

`torch.optim` keeps a 0-d CPU tensor for each parameter, adds one to it, reads it with `.item()`, and works out bias
corrections in Python. Taken one by one, these would be most of the graph, and a GPU would get each result in a transfer
of its own. So the counters are stacked, and each formula is applied once, to the whole vector.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import operation
from tracer.backends.passes.scalar_tensors import ARITHMETIC, CPU, ScalarTensors, failure_of, in_memory
from tracer.ir.graph import is_tensor, placeholders, value_of


class _Count(NamedTuple):
    """The formula for a counter that has had these numbers added to it."""

    increments: tuple[float, ...]


class _Formula(NamedTuple):
    """One arithmetic operation on values that derive from a counter."""

    name: str
    operands: tuple[Any, ...]
    """Other formulas of the same counter, float inputs and numbers."""


Formula = _Count | _Formula


def batch_counters(graph: Graph, scalar_tensors: ScalarTensors) -> None:
    floats = _floats_of_counters(graph, scalar_tensors)
    formulas_of: dict[Node, dict[Formula, None]] = defaultdict(dict)
    for counter, formula in floats.values():
        formulas_of[counter][formula] = None
    batches: dict[Any, list[Node]] = defaultdict(list)
    for counter, formulas in formulas_of.items():
        batches[value_of(counter).dtype, tuple(formulas)].append(counter)
    places = {}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for (_, formulas_in_order), counters in batches.items():
            if len(counters) > 1:
                vectors = _evaluate(formulas_in_order, counters, scalar_tensors)
                places.update({counter: (vectors, index) for index, counter in enumerate(counters)})
    for node, (counter, formula) in floats.items():
        if counter in places:
            vectors, index = places[counter]
            scalar_tensors.elements[node] = vectors[formula].node, index


def _floats_of_counters(graph: Graph, scalar_tensors: ScalarTensors) -> dict[Node, tuple[Node, Formula]]:
    """For each float that is computed from one counter and the float inputs: that counter, and the formula."""
    # An addition in place returns its counter, so such nodes are entered here too.
    counters = {node: node for node in placeholders(graph) if _may_be_counter(node)}
    counts = {counter: _Count(()) for counter in counters}
    floats: dict[Node, tuple[Node, Formula]] = {}
    for node in graph.nodes:
        used = [counters[source] for source in node.all_input_nodes if counters.get(source) in counts]
        if not used:
            if node in scalar_tensors and (found := _formula_of(node, floats, scalar_tensors)):
                floats[node] = found
        elif scalar_tensors.is_read(node):
            floats[node] = used[0], counts[used[0]]
        elif (increment := _increment_of(node)) is not None:
            counters[node] = used[0]
            counts[used[0]] = _Count((*counts[used[0]].increments, increment))
        else:  # From here on, it may be changed in ways that aren't followed.
            for counter in used:
                counts.pop(counter, None)
    return floats


def _may_be_counter(node: Node) -> bool:
    value = value_of(node)
    is_number = is_tensor(node) and not value.shape and value.dtype in (torch.float32, torch.float64)
    return is_number and value.device == CPU and not value.requires_grad


def _increment_of(node: Node) -> float | None:
    """What `node` adds in place, if it counts up or down by one."""
    if operation(node) != ("add", True) or len(node.args) != 2 or node.kwargs not in ({}, {"alpha": 1}):
        return None
    number = node.args[1]
    if isinstance(number, Node) and number.target is torch.tensor and not number.kwargs.get("dtype"):
        is_constant = all(operation(user)[0] == "add" and user.args[0] is not number for user in number.users)
        number = number.args[0] if is_constant and number.args else None
    return number if isinstance(number, (int, float)) and number in (-1, 1) else None


def _formula_of(
    node: Node, floats: dict[Node, tuple[Node, Formula]], scalar_tensors: ScalarTensors
) -> tuple[Node, Formula] | None:
    sources = [source for source in node.all_input_nodes if source not in scalar_tensors.inputs]
    if not sources or not all(source in floats for source in sources):
        return None
    counter, *others = {floats[source][0] for source in sources}
    formulas: dict[Any, Formula] = {source: floats[source][1] for source in sources}
    operands = tuple(formulas.get(operand, operand) for operand in node.args)
    return None if others else (counter, _Formula(operation(node)[0], operands))


def _evaluate(formulas: tuple[Formula, ...], counters: list[Node], scalar_tensors: ScalarTensors) -> dict[Formula, Any]:
    """Computes a float64 vector for each formula. In `formulas`, each must come after those that it is made of."""
    stacked = scalar_tensors.call(torch.stack, [scalar_tensors.proxy(counter) for counter in counters])
    vectors: dict[Formula, Any] = {}
    failures = []
    for formula in formulas:
        if isinstance(formula, _Count):
            counts = functools.reduce(operator.add, formula.increments, stacked)
            vectors[formula] = torch.ops.aten.to.dtype(counts, torch.float64)
            continue
        operands = [
            vectors[each] if each in vectors else scalar_tensors.tensor(each, torch.float64, CPU)
            for each in formula.operands
        ]
        vectors[formula] = ARITHMETIC[formula.name](*operands)
        failures.append(failure_of(formula.name, vectors[formula], operands))
    scalar_tensors.assert_none([failure for failure in failures if failure is not None])
    return {formula: in_memory(vector, (len(counters),)) for formula, vector in vectors.items()}
