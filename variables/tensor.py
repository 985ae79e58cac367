"""Tensors: a node of the graph, and metadata."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracer.ir.tensor_meta import TensorMeta
from tracer.variables.base import ClassVariable
from tracer.variables.objects import ObjectVariable

if TYPE_CHECKING:
    from torch.fx import Node


class Storage:
    """The storage that a tensor shares with its views."""

    def __init__(self, owner: TensorVariable | None = None) -> None:
        self.owner = owner
        """The tensor from outside that it belongs to, if any."""
        self.version: int | None = 0
        """What the traced code has added to `_version`. None once its tensors have different counters."""
        self.variable: ObjectVariable | None = None
        self.known: dict[TensorVariable, Any] = {}
        """How to work out its tensors' values ahead of the graph. See `semantics.tensors.known_values`."""


class TensorVariable(ObjectVariable):
    """A dense tensor. One from outside has no node until an operator uses it."""

    base: TensorVariable | None = None
    """The tensor that this is a view of, where traced code took the view."""
    is_hidden_view = False
    """Whether it is a view of a temporary inside an operator."""
    may_overlap = False
    """Whether it is, or was taken from, a view that may show an element twice, as `expand` and `unfold` give."""
    frozen_node: Node | None = None
    """The leaf that it was before `requires_grad` was turned off."""
    has_new_data = False
    """Whether `data` has been assigned."""

    def __init__(self, cls: ClassVariable, meta: TensorMeta, node: Node | None, storage: Storage | None = None) -> None:
        super().__init__(cls)
        self.meta = meta
        self.node = node
        self.storage = storage or Storage()
        self.views: list[TensorVariable] = []
