"""Models of DDP and FSDP. Their work around a module's forward runs natively, in one piece before it and one after.

A backward pass through them runs in torch's own engine, since their parameters have hooks.
"""

from __future__ import annotations

from types import CodeType
from typing import Any, NoReturn

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.space import CallSpace, Model
from tracer.support.distributed import DDP, FSDP2

_DDP_STEPS = ("DistributedDataParallel._pre_forward", "DistributedDataParallel._post_forward")


def _break_at_step(space: CallSpace, *call: Any) -> NoReturn:
    function = space.callee.value
    raise GraphBreak(reasons.DATA_PARALLEL, function=getattr(function, "__qualname__", "FSDP"))


def wrapper_step_model(code: CodeType) -> Model | None:
    is_step = code.co_filename.startswith(FSDP2) or (code.co_filename == DDP and code.co_qualname in _DDP_STEPS)
    return _break_at_step if is_step else None
