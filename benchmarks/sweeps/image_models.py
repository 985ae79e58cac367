"""Traces the smallest model of each family in timm, in inference and in a training step."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import timm
import torch

from benchmarks.sweeps.verdicts import MOST_PARAMETERS, Inputs, sweep

_MOST_TRIED = 12


def _size(name: str) -> float:
    with contextlib.suppress(Exception), torch.device("meta"):
        return sum(each.numel() for each in timm.create_model(name).parameters())
    return float("inf")


def _build(family: str) -> tuple[Any, Inputs]:
    names = sorted(timm.list_models(module=family), key=lambda name: ("tiny" not in name and "small" not in name, name))
    size, name = min((_size(name), name) for name in names[:_MOST_TRIED])
    if size > MOST_PARAMETERS:
        raise MemoryError
    model = timm.create_model(name)
    shape = model.pretrained_cfg["input_size"] if model.pretrained_cfg.get("fixed_input_size") else (3, 96, 96)
    return model, {"x": torch.randn(2, *shape)}


if __name__ == "__main__":
    sys.exit(sweep("image_models", __doc__, sorted(timm.list_modules()), _build))
