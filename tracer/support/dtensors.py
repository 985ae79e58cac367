"""Recognises and builds DTensors without importing their module, which is slow and is left to the program."""

from __future__ import annotations

import sys
from typing import Any

import torch

LOCAL, SPEC = "_local_tensor", "_spec"
"""A DTensor's two slots: this rank's part, and the description of the whole."""


def _class(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"torch.distributed.{module}"), name, None)


def dtensor_class() -> Any:
    return _class("tensor._api", "DTensor")


def dtensor_of(local: torch.Tensor, spec: Any, requires_grad: bool = False) -> torch.Tensor:
    return dtensor_class()(local, spec, requires_grad=requires_grad)


def is_mesh(cls: type) -> bool:
    return cls is _class("device_mesh", "DeviceMesh")


def is_placement(cls: type) -> bool:
    module = sys.modules.get("torch.distributed.tensor.placement_types")
    return module is not None and any(cls is vars(module).get(name) for name in ("Shard", "Replicate", "Partial"))
