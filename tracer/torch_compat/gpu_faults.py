"""Turns off some of Inductor's optimisations for GPUs, where they fail or give wrong code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor.fx_passes import post_grad
from torch._inductor.scheduler import ForeachKernelSchedulerNode

_UNTILED = {"triton.max_tiles": 1, "triton.coalesce_tiling_analysis": False}
OPTIONS_FOR_EMPTY_TENSORS: dict[str, Any] = _UNTILED if torch.__version__ < "2.13" else {}
"""For a graph whose sizes depend on data. Before 2.13, launching a tiled kernel on no rows divides by zero."""


@contextlib.contextmanager
def avoided() -> Iterator[None]:
    with _independent_foreach_items(), _foreach_loops_in_order(), _inputs_left_on_cpu():
        yield


def _inputs_left_on_cpu() -> Any:
    """For a CUDA graph, Inductor moves the work on CPU numbers to the GPU.

    It then hands a kernel the address of our packed floats on the CPU, and waits to copy each step counter back.
    """
    mover = post_grad.ConstructorMoverPass
    return mock.patch.object(post_grad, "ConstructorMoverPass", lambda target, **allowances: mover(target))


def _foreach_loops_in_order() -> Any:
    """Inductor fails on an assertion when it tries to reorder the loops of a foreach kernel that has fused items."""
    return mock.patch.object(ForeachKernelSchedulerNode, "reorder_loops_by_dep_pair", lambda *nodes: False)


def _independent_foreach_items() -> Any:
    """The items of a foreach kernel run side by side.

    Inductor fuses a producer into one item that reads its result, even if other items read that result too, as all do
    in `_foreach_sub_(steps, [found_inf] * n)`.
    """
    can_fuse = ForeachKernelSchedulerNode.can_fuse

    def can_fuse_safely(producer: Any, consumer: Any) -> bool:
        return can_fuse(producer, consumer) and not (consumer.is_foreach() and _would_race(producer, consumer))

    return mock.patch.object(ForeachKernelSchedulerNode, "can_fuse", staticmethod(can_fuse_safely))


def _would_race(producer: Any, consumer: Any) -> bool:
    """Whether an item of `consumer` would read what another item writes."""
    if producer.is_foreach():  # Their items are joined in pairs.
        pairs = zip(producer.snodes, consumer.snodes, strict=True)
        writers = {name: item for earlier, item in pairs for name in earlier.get_buffer_names()}
    else:
        writers = dict.fromkeys(producer.get_buffer_names(), consumer.get_consumer_subnode_for(producer))
    return any(writers.get(read.name, item) is not item for item in consumer.snodes for read in item.read_writes.reads)
