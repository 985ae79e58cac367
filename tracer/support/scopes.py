"""Python versions of torch's context managers, whose state can be kept across a graph break inside the block."""

from __future__ import annotations

from typing import Any

import torch

from tracer.torch_compat.modes import function_state, set_function_state, set_inference_mode


class FunctionStateScope:
    """Stands for `DisableTorchFunction` and `DisableTorchFunctionSubclass`, which torch has in C++."""

    def __init__(self, state: int) -> None:
        self.state = state

    def __enter__(self) -> None:
        self.outer = function_state()
        set_function_state(max(self.outer, self.state))

    def __exit__(self, *exception: object) -> None:
        set_function_state(self.outer)


class InferenceScope:
    """Stands for the C++ guard that `torch.inference_mode` holds."""

    def __init__(self, enabled: bool) -> None:
        self.outer = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        set_inference_mode(enabled)
        torch._C._set_grad_enabled(not enabled)

    def __exit__(self, *exception: object) -> None:
        set_inference_mode(self.outer[0])
        torch._C._set_grad_enabled(self.outer[1])


class CudnnScope:
    """Stands for `torch.backends.cudnn.flags`. It is really entered only if it outlasts the segment."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __enter__(self) -> None:
        self.flags = torch.backends.cudnn.flags(*self.args, **self.kwargs)
        self.flags.__enter__()

    def __exit__(self, *exception: object) -> None:
        self.flags.__exit__(None, None, None)
