"""Trackers for tensors and their subclasses. Only `recording/aliasing.py` changes how they share memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import torch

from tracer.ir.side_effects import Call, Expression
from tracer.ir.tensor_meta import TensorMeta
from tracer.support.dtensors import LOCAL, SPEC, dtensor_of
from tracer.support.torch_function import with_class
from tracer.support.wrappers import jagged_like, new_wrapper
from tracer.variables.base import ClassVariable, Codegen, DeferredVariable, VariableTracker
from tracer.variables.objects import ObjectVariable
from tracer.variables.storage import Storage

if TYPE_CHECKING:
    from torch.fx import Node


class TensorVariable(ObjectVariable):
    """A dense tensor: its metadata, and its node in the graph. A tensor from outside gets a node on first use."""

    base: TensorVariable | None = None
    """The tensor that this is a view of, where traced code took the view."""
    is_hidden_view = False
    """Whether it is a view of a temporary inside an operator."""
    may_overlap = False
    """Whether it is, or was taken from, a view that may show an element twice, as `expand` and `unfold` give."""
    frozen_node: Node | None = None
    """The node of the leaf that it was before `requires_grad` was turned off."""
    has_new_data = False
    """Whether `data` has been assigned."""

    def __init__(self, cls: ClassVariable, meta: TensorMeta, node: Node | None) -> None:
        super().__init__(cls)
        self.meta = meta
        self.node = node
        self.storage = Storage()
        self.views: list[TensorVariable] = []

    @staticmethod
    def tracker_for(cls: ClassVariable) -> type[TensorVariable]:
        return TensorVariable if cls.value is torch.Tensor else TensorSubclassVariable

    def children(self) -> Iterator[VariableTracker]:
        return chain(super().children(), filter(None, [self.base]))

    def reconstruct(self, codegen: Codegen) -> Expression:
        assert self.node is not None
        return codegen.graph_result(self.node)


class TensorSubclassVariable(TensorVariable):
    """An instance of a subclass with no `__torch_dispatch__`, such as `nn.Parameter`.

    Its `__torch_function__` is traced like any other code, so the graph holds a plain tensor with the same memory.
    """

    def reconstruct(self, codegen: Codegen) -> Expression:
        return Call.of(with_class, super().reconstruct(codegen), codegen.reference(self.cls))


class OpaqueTensorVariable(ObjectVariable):
    """A tensor that no graph can hold: sparse, nested, quantized, or of a subclass with `__torch_dispatch__`."""


class DTensorVariable(OpaqueTensorVariable):
    """A `DTensor` that traced code has made. The graph holds its local tensor, and its spec is a constant."""

    constructor_fields = (LOCAL, SPEC)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(dtensor_of, *self.constructor_arguments())


class WrapperVariable(OpaqueTensorVariable):
    """An instance of a wrapper subclass that traced code has made. Its attributes hold the data."""

    constructor_fields = ("size", "strides", "dtype", "device")

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(new_wrapper, self.cls, *self.constructor_arguments())


class JaggedVariable(OpaqueTensorVariable):
    """A jagged tensor that traced code has made. It has new values, in the rows of a `template` from outside."""

    constructor_fields = ("template", "rows")

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(jagged_like, *self.constructor_arguments())


class SnapshotVariable(DeferredVariable):
    """A tensor's current value, for output that the epilogue writes. If the graph later changes it, a copy is used."""

    def __init__(self, tensor: TensorVariable) -> None:
        self.kind, self.tensor = tensor.cls.value, tensor  # It has no call to make.

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.reference(self.tensor)
