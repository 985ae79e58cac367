"""Reads process groups and reductions, and names the files of torch's distributed code."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed as dist

from tracer.libraries import TORCH

_DISTRIBUTED = os.path.join(TORCH, "distributed", "")
C10D = _DISTRIBUTED + "distributed_c10d.py"
C10D_LOGGER = _DISTRIBUTED + "c10d_logger.py"
FUNCTIONAL_COLLECTIVES = _DISTRIBUTED + "_functional_collectives.py"
DEVICE_MESH = _DISTRIBUTED + "device_mesh.py"
DTENSOR = _DISTRIBUTED + os.path.join("tensor", "_api.py")
FSDP2 = _DISTRIBUTED + os.path.join("fsdp", "_fully_shard", "")
DDP = os.path.join(TORCH, "nn", "parallel", "distributed.py")

_REDUCTIONS = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")


def is_native_query(function: Any) -> bool:
    """Whether this is a C++ function that only reads a placement or a group. A property's getter has no name."""
    if getattr(function, "__module__", None) == "torch._C._distributed":
        return function.__name__ in ("", "__eq__", "is_shard", "is_replicate", "is_partial")
    members = vars(dist.ProcessGroup)
    return function in (members["size"].__func__, members["rank"].__func__, members["group_name"].fget)


def describe_group(group: Any) -> tuple[str, int] | None:
    """A group's name and size. None if this process is not in it, or if its collectives are being coalesced."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup) or group in dist.distributed_c10d._world.pg_coalesce_state:
        return None
    return group.group_name, group.size()


def name_of_reduction(op: Any) -> str | None:
    """The name that functional collectives use for a reduction. None if it carries data of its own."""
    if type(op) is not dist.ReduceOp.RedOpType:
        return None
    return op.name.lower() if op.name in _REDUCTIONS else None
