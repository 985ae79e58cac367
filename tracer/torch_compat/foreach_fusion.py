"""Keeps Inductor from a race inside its foreach kernels.

The items of such a kernel run side by side. Inductor fuses a producer into one item that reads its result, even if
other items read that result too, as all do in `_foreach_sub_(steps, [found_inf] * n)`.
"""

from __future__ import annotations

from typing import Any
from unittest import mock

from torch._inductor.scheduler import ForeachKernelSchedulerNode


def independent_foreach_items() -> Any:
    """A context for compiling."""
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
