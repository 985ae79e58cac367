"""Hides the work of graphs and compilers from the program's `__torch_function__` handlers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tracer.support.tensors import PLAIN_TENSORS
from tracer.torch_compat.modes import ALL_ENABLED, function_state, set_function_modes, set_function_state
from tracer.torch_compat.overridable import TensorBase


@contextlib.contextmanager
def without_users_modes() -> Iterator[None]:
    """Removes the user's torch function modes, but enables `__torch_function__`, which torch's compilers need."""
    state, stack = function_state(), torch.overrides._get_current_function_mode_stack()
    set_function_modes()
    set_function_state(ALL_ENABLED)
    try:
        yield
    finally:
        set_function_modes(*stack)
        set_function_state(state)


def with_class(tensor: torch.Tensor, cls: type[torch.Tensor]) -> torch.Tensor:
    """A graph's result as an instance of a subclass. It keeps its history, whatever the grad mode is by now."""
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        return TensorBase.as_subclass(tensor, cls)


def run_without_torch_function(graph: Callable[..., Any], *inputs: Any) -> Any:
    """Runs a graph with no handler, on plain aliases of its inputs: AOTAutograd's wrappers refuse other classes."""
    with torch._C.DisableTorchFunction():
        return graph(*(TensorBase.as_subclass(each, torch.Tensor) if _is_subclassed(each) else each for each in inputs))


def _is_subclassed(value: Any) -> bool:
    """Whether an input needs a plain alias. A lazy parameter gets none, since the graph fills in that very object."""
    return (
        type(value) not in PLAIN_TENSORS and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    )
