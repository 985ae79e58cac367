"""The contract on aliasing between a graph and what compiles it, and the tests for shared memory on real tensors.

`recording/aliasing.py` decides which tensors alias, and writes the outcome down as an `Aliasing`. The contract:

1. An input that the graph writes to shares memory with no other input. `overlap_guard` checks that on every call.
2. A result uses the memory of an input, or of another result, just where it does in eager mode. A backend must keep
   that. `backends/workarounds/copies.py` holds Inductor to it, and `backends/verify/` checks it with `sharing_of`.
3. A backend need not keep which results are one object, or views of one base. `compilation/results.py` restores that.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tracer.ir.guards.predicates import Equal, Guard, Unshared
from tracer.ir.guards.sources import Computed, Literal, Source, pack
from tracer.ir.tensor_meta import TensorMeta
from tracer.torch_compat.probes import memory_range


class ViewBase(NamedTuple):
    """What autograd takes for the base of a result. A result that is no view is its own base."""

    number: int
    """A number that the views of one base share."""
    meta: TensorMeta
    position: int | None
    """The base's position among the graph's results, if it is one of them."""


class ResultAlias(NamedTuple):
    """Whose memory one result of the graph uses."""

    position: int
    meta: TensorMeta
    storage: int
    """A number that is equal for results that share memory."""
    input: Source | None
    """The tensor from outside whose memory that is. None if the graph has allocated it."""
    base: ViewBase


@dataclass(frozen=True)
class Aliasing:
    """Which inputs a graph writes to, and which of its results alias which inputs and one another."""

    written: frozenset[int]
    results: tuple[ResultAlias, ...]


def overlap_guard(sources: Sequence[Source], inputs: Sequence[Any], written: Collection[int]) -> tuple[Guard, bool]:
    """Checks whether an input at the positions `written` shares memory with another. Returns (guard, answer)."""
    tensors = [at for at, value in enumerate(inputs) if isinstance(value, torch.Tensor)]
    groups = [[at for at in tensors if (at in written) is wanted] for wanted in (True, False)]
    found = [tuple(sources[at] for at in group) for group in groups]
    if not share_memory(*(tuple(inputs[at] for at in group) for group in groups)):
        return Unshared(*found), False
    return Equal(Computed(share_memory, tuple(Computed(pack, (Literal(tuple), *group)) for group in found)), True), True


def has_memory(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel() > 0 and not value.is_meta


def sharing_of(inputs: Sequence[Any], results: Sequence[Any]) -> list[int]:
    """For each real result, the position of the first input or result that has its memory. Inputs count first."""
    values, first = [*inputs, *results], dict[int, int]()
    owners = [first.setdefault(storage_id(each), at) if has_memory(each) else at for at, each in enumerate(values)]
    return owners[len(inputs) :]


def storage_id(tensor: torch.Tensor) -> int:
    """A number that is equal for live tensors that share a storage."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def share_memory(written: tuple[torch.Tensor, ...], read: tuple[torch.Tensor, ...]) -> bool:
    """Whether a tensor in `written` has memory in common with any other."""
    spans = sorted((*memory_range(t), changes) for group, changes in ((written, True), (read, False)) for t in group)
    end_of_any = end_of_written = 0
    for start, end, changes in spans:
        if start < end and start < (end_of_any if changes else end_of_written):
            return True
        end_of_any = max(end_of_any, end)
        end_of_written = max(end_of_written, end) if changes else end_of_written
    return False
