"""Plans the repairs that an epilogue makes to the graph's results, so that they alias and track gradients as in eager.

Compiled code gives results without a history as separate tensors over the same memory. If something that needs a
gradient were written into one of them later, the others would hold its values and pass no gradient back. It may also
give one object for `x` and `x.detach()`, and it makes ordinary tensors where traced code has turned inference mode on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tracer.ir.aliasing import ResultAlias, ViewBase
from tracer.ir.trace import TracedGraph
from tracer.support.results import make_inference_tensors, make_views_of_one_base, separate_objects, spend_history


class Repair(NamedTuple):
    """The call `function(results, *positions)`, which changes the list of results in place."""

    function: Callable[..., None]
    positions: tuple[Any, ...]


def repairs_for(graph: TracedGraph) -> list[Repair]:
    fresh = [each for each in graph.aliasing.results if each.input is None and not each.meta.requires_grad]
    repairs = [Repair(spend_history, (position,)) for position in graph.spent]
    repairs += _separate_equal_results(fresh)
    inference = list(dict.fromkeys(each.position for each in fresh if each.meta.is_inference))
    if inference and not graph.starts_in_inference_mode:
        repairs.append(Repair(make_inference_tensors, (inference,)))
    if graph.has_grad_mode:
        repairs += _relate_views(fresh)
    return repairs


def _separate_equal_results(results: list[ResultAlias]) -> Iterator[Repair]:
    first: dict[Any, int] = {}
    for result in results:
        if (earlier := first.setdefault((result.storage, result.meta), result.position)) != result.position:
            yield Repair(separate_objects, (result.position, earlier))


def _relate_views(results: list[ResultAlias]) -> Iterator[Repair]:
    families: dict[ViewBase, dict[int, None]] = {}
    for result in results:
        base = result.base.meta
        if not base.requires_grad and not base.is_inference and result.meta.dtype == base.dtype:
            families.setdefault(result.base, {})[result.position] = None
    for (_, _, base_position), positions in families.items():
        if len(positions) > 1:
            yield Repair(make_views_of_one_base, (base_position, [each for each in positions if each != base_position]))
