"""Finds and inspects autograd nodes, such as those of compiled graphs. Nothing here imports a compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

import torch

next_node_number = torch.autograd._get_sequence_nr
"""Gives the sequence number of the thread's next autograd node. A thread numbers its nodes in order."""


def is_compiled_node(node: Any, first_number: int) -> bool:
    """Whether `node` runs a compiled backward graph, and was made since `next_node_number` gave `first_number`."""
    function = getattr(node, "_forward_cls", None)  # The first attribute is on our class, the second on torch's.
    is_compiled = hasattr(function, "is_compiled_graph") or hasattr(function, "compiled_bw")
    return is_compiled and node._sequence_nr() >= first_number


def compiled_nodes_behind(values: Iterable[Any], first_number: int) -> set[Any]:
    """The nodes that `is_compiled_node` is true of, in the histories of these values."""
    seen: set[Any] = set()
    pending = list(map(grad_fn_of, values))
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and node._sequence_nr() >= first_number:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return {node for node in seen if is_compiled_node(node, first_number)}


def saves_tensors(node: Any) -> bool:
    return any(name.startswith("_raw_saved_") for name in dir(node))


def saved_by(node: Any) -> tuple[Any, ...] | None:
    """The tensors that a new node has saved. None under saved-tensor hooks, which would notice the access."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        with contextlib.suppress(RuntimeError):
            return tuple(node.saved_tensors)
    return None


def backward_retains_graph() -> bool:
    """Whether the backward pass that is calling the current hook has `retain_graph=True`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def with_failing_history(tensor: torch.Tensor, message: str) -> torch.Tensor:
    """The same values, as a tensor that raises a RuntimeError when a gradient reaches it."""
    return torch._C._functions.DelayedError(message, 1)(tensor.detach().requires_grad_())


def version_of(value: Any) -> int | None:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else None


def grad_fn_of(value: Any) -> Any:
    """The `grad_fn` of a tensor, or None.

    It is None too for a view from `no_grad` whose base has since gained a history, which torch refuses to
    differentiate.
    """
    try:
        return value.grad_fn if isinstance(value, torch.Tensor) else None
    except RuntimeError:
        return None


def is_batched(tensor: torch.Tensor | None) -> bool:
    """Whether the tensor is batched by `torch.vmap`, or by the older vmap that `is_grads_batched` uses."""
    functorch = torch._C._functorch
    return tensor is not None and (functorch.is_legacy_batchedtensor(tensor) or functorch.is_batchedtensor(tensor))
