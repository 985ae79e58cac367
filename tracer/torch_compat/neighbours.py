"""Lets the tracer run inside a call of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch._compile

P = ParamSpec("P")
R = TypeVar("R")


def hidden_from_dynamo(function: Callable[P, R]) -> Callable[P, R]:
    """As `torch.compiler.disable`, but torch loads Dynamo only when the result is called."""
    return torch._compile._disable_dynamo(function)
