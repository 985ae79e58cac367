"""The memory behind tensors, and the two ways in which a program gets at it: storages and data pointers."""

from __future__ import annotations

from typing import Any

from tracer.ir.side_effects import Expression
from tracer.support.tensors import address_of, storage_of
from tracer.variables.base import Codegen, DeferredVariable, VariableTracker
from tracer.variables.objects import ObjectVariable


class Storage:
    """The memory that a tensor shares with its views. Tensors that have the same `Storage` alias one another."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = owner
        """The TensorVariable from outside that the memory belongs to, if any."""
        self.version: int | None = 0
        """What the traced code has added to `_version`. None once its tensors have different counters."""
        self.variable: StorageVariable | None = None
        """The variable that `untyped_storage()` has returned, if the graph allocates this memory."""
        self.known: dict[Any, Any] = {}
        """How to work out its tensors' values ahead of the graph. See `semantics/tensors/known_values.py`."""


class StorageVariable(ObjectVariable):
    """A `torch.UntypedStorage`. If it has no source, it belongs to the graph's result in its field `tensor`."""

    constructor_fields = ("tensor",)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(storage_of, *self.constructor_arguments())


class DataPointerVariable(DeferredVariable):
    """The `data_ptr()` of a tensor that has no address until the graph has run. An input's is an `InputScalar`."""

    def __init__(self, tensor: VariableTracker) -> None:
        super().__init__(int, address_of, tensor)
