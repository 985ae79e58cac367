"""The autograd node that a call of a compiled graph leaves behind. Nothing here imports a compiler."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

next_node_number = torch.autograd._get_sequence_nr
"""The nodes that a thread makes are numbered in order."""

_KEPT = "tracer_kept_tensors"


def is_compiled_node(node: Any, first_number: int) -> bool:
    """Whether `node` runs a compiled backward graph, and was made since `next_node_number` gave `first_number`."""
    return hasattr(getattr(node, "_forward_cls", None), "compiled_bw") and node._sequence_nr() >= first_number


def saves_tensors(node: Any) -> bool:
    return any(name.startswith("_raw_saved_") for name in dir(node))


def saved_by(node: Any) -> tuple[Any, ...] | None:
    """For a node that has just been made. None under hooks on saved tensors, which would notice being asked."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):
            return tuple(node.saved_tensors)
    return None


def backward_retains_graph() -> bool:
    """For a hook: whether the backward pass that it is called by has `retain_graph=True`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def keep_saved_tensors(node: Any) -> None:
    """Lets `node` run again after autograd has freed what it saved. Versions are then not checked."""
    type(node).saved_tensors = property(_saved_tensors)  # Each compiled graph has a class of its own.
    setattr(node, _KEPT, tuple(tensor.detach() for tensor in node.saved_tensors))


def drop_kept_tensors(node: Any) -> None:
    vars(node).pop(_KEPT, None)


def _saved_tensors(node: Any) -> Any:
    kept = vars(node).get(_KEPT)
    return super(type(node), node).saved_tensors if kept is None else kept


def with_failing_history(tensor: torch.Tensor, message: str) -> torch.Tensor:
    """The same values, as a tensor that raises a RuntimeError when a gradient reaches it."""
    return torch._C._functions.DelayedError(message, 1)(tensor.detach().requires_grad_())  # type: ignore[attr-defined]


def version_of(value: Any) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None
