"""Mode flags: the thread-local state of torch that traced code may change, such as grad mode and autocast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tracer.torch_compat import modes


class ModeFlag(NamedTuple):
    """One part of that state. `read(*subject)` gives its value, and `write(*subject, value)` changes it."""

    read: Callable[..., Any]
    write: Callable[..., Any]
    subject: tuple[Any, ...] = ()
    in_graph: bool = True
    """Whether operators depend on it, so that the graph must set it too."""


GRAD = ModeFlag(torch.is_grad_enabled, torch._C._set_grad_enabled)
AUTOCAST_CACHE = ModeFlag(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled)
AUTOCAST_NESTING = ModeFlag(modes.autocast_nesting, modes.set_autocast_nesting, in_graph=False)
INFERENCE = ModeFlag(torch.is_inference_mode_enabled, modes.set_inference_mode)
FUNCTION_STATE = ModeFlag(modes.function_state, modes.set_function_state, in_graph=False)
CUDA_DEVICE = ModeFlag(torch.cuda.current_device, torch.cuda.set_device, in_graph=False)
ModeValues = dict[ModeFlag, Any]
OUTSIDE_AUTOCAST: ModeValues = {
    ModeFlag(read, write, (device,)): value
    for device, dtype in (("cpu", torch.bfloat16), ("cuda", torch.float16))
    for read, write, value in (
        (torch.is_autocast_enabled, torch.set_autocast_enabled, False),
        (torch.get_autocast_dtype, torch.set_autocast_dtype, dtype),
    )
}
"""The autocast flags that a thread starts with, and so those that a backward pass finds."""
