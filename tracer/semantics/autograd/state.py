"""Models of a tensor's autograd state: `grad`, `grad_fn`, `requires_grad`, `data`, `_version` and `_base`.

A change to a tensor's history gives it a new node. A change is also a side effect if the tensor is materialised.
"""

from __future__ import annotations

import operator
from typing import Any

import torch

from tracer import reasons
from tracer.cpython.instructions import Op
from tracer.ir.guards.sources import Attribute, Computed, Literal
from tracer.ir.side_effects import StoreAttribute
from tracer.ir.value_profile import GRADIENTS_COME_AND_GO
from tracer.reasons import GraphBreak
from tracer.recording.aliasing import is_traced_view
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.protocol.scalars import compute
from tracer.semantics.registry import Realised, models, reads, writes
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ReadSpace
from tracer.semantics.tensors.metadata import ATTRIBUTES
from tracer.semantics.tensors.mutation import note_new_leaf, require_private_history
from tracer.semantics.tensors.operators import TensorBase
from tracer.support.autograd import attribute_of, set_data
from tracer.torch_compat.probes import grad_of
from tracer.variables import (
    NONE,
    TRUE,
    ConstantVariable,
    Frame,
    LazyVariable,
    ObjectVariable,
    TensorVariable,
    VariableTracker,
    boolean,
)

_GRADIENTS_SEEN = PerTrace[list[int]](lambda: [0])
"""A hash of which tensors have had a gradient so far."""
_MOST_SETS_OF_GRADIENTS = 2
"""Beyond the first, which often has none at all."""


@reads(ATTRIBUTES["grad"], ATTRIBUTES["_grad"])
def get_grad(space: ReadSpace, tensor: ObjectVariable) -> VariableTracker:
    if "grad" not in tensor.fields and tensor.source is not None:
        _break_if_it_comes_and_goes(space, tensor)
        tensor.fields["grad"] = LazyVariable(Attribute(tensor.source, "grad"), grad_of(tensor.value))
    return tensor.fields.get("grad") or NONE


def _break_if_it_comes_and_goes(space: ReadSpace, tensor: Any) -> None:
    """Breaks where other parameters have a gradient each time, as with idle experts.

    A loop over them then goes turn by turn, and doesn't need a segment for each of their subsets.
    """
    profile, site, has_grad = space.profile, space.user_site(), grad_of(tensor.value) is not None
    seen = _GRADIENTS_SEEN.of(space)
    seen[0] = hash((seen[0], has_grad))
    is_new_set = profile.count((get_grad, seen[0])) == 1
    has_changed = profile.changes(tensor.source, "has a gradient", has_grad)
    is_known = GRADIENTS_COME_AND_GO in profile.unstable_sites
    if has_changed and (is_known or (is_new_set and _traces_with_other_gradients(space) > _MOST_SETS_OF_GRADIENTS)):
        profile.unstable_sites.update((site, GRADIENTS_COME_AND_GO))
    if site in profile.unstable_sites and space.may_break:
        raise GraphBreak(reasons.CHANGING_VALUE, value="to know which parameters have a gradient")


@once_per_trace
def _traces_with_other_gradients(space: ReadSpace) -> int:
    return space.profile.count(get_grad)


@writes(ATTRIBUTES["grad"], ATTRIBUTES["_grad"])
def set_grad(space: GraphSpace, tensor: TensorVariable, grad: Realised) -> VariableTracker:
    if grad is not NONE and (not isinstance(grad, TensorVariable) or grad is tensor or not _fits(space, grad, tensor)):
        raise NotModelled
    space.undo.store(tensor.fields, "grad", grad)
    if space.side_effects.is_materialised(tensor):
        space.guards.note_change(tensor)
        effects = space.side_effects
        effects.add(StoreAttribute(effects.reference(tensor), "grad", effects.reference(grad)))
    return NONE


def _fits(space: GraphSpace, grad: TensorVariable, tensor: TensorVariable) -> bool:
    one, other = grad.meta, tensor.meta
    return (one.dtype, one.device) == (other.dtype, other.device) and space.sizes.are_equal(one.shape, other.shape)


def _from_outside(tensor: TensorVariable, name: str) -> LazyVariable:
    assert tensor.source is not None
    return LazyVariable(Computed(attribute_of, (tensor.source, Literal(name))), attribute_of(tensor.value, name))


@reads(ATTRIBUTES["is_leaf"])
def is_leaf(space: ReadSpace, tensor: TensorVariable) -> VariableTracker:
    if tensor.source is not None and attribute_of(tensor.value, "requires_grad"):
        space.realise(_from_outside(tensor, "is_leaf"))
    return boolean(tensor.meta.is_leaf)


@reads(ATTRIBUTES["grad_fn"])
def _grad_fn(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if is_leaf(space, tensor) is TRUE:
        return NONE
    if tensor.source is not None and not space.rollback.written:
        return _from_outside(tensor, "grad_fn")
    if _is_only_tested(space.frames[-1]):
        return TRUE
    raise GraphBreak(reasons.TENSOR_STATE, action="`grad_fn` is a node of the real autograd graph")


def _is_only_tested(frame: Frame) -> bool:
    """Whether the frame is at `x.grad_fn`, and only asks if that is true or is None."""
    steps = [(each.op, each.arg) for each in frame.routine.instructions[frame.pc - 1 : frame.pc + 3]]
    lookup = [(Op.CONST, "grad_fn"), (Op.APPLY, (getattr, 2))]
    tests = [[(Op.CONST, None), (Op.APPLY, (test, 2))] for test in (operator.is_, operator.is_not)]
    return steps[:2] == lookup and (steps[2:] in tests or steps[2] == (Op.APPLY, (operator.truth, 1)))


@reads(ATTRIBUTES["_version"])
def _version(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    storage, owner = tensor.storage, tensor.storage.owner
    if storage.version is None or (owner is not None and space.rollback.written.keys() - {owner}):
        raise GraphBreak(reasons.TENSOR_STATE, action="`_version` depends on which tensors share a counter")
    if owner is None:
        return ConstantVariable(storage.version)
    if owner.meta.is_inference:
        raise NotModelled
    at_entry = _from_outside(owner, "_version")
    at_entry.volatile = True
    return compute(space, operator.add, space.realise(at_entry), ConstantVariable(storage.version))


@reads(ATTRIBUTES["_base"])
def _base(space: ReadSpace, tensor: TensorVariable) -> VariableTracker:
    root = tensor.base or tensor
    if root.is_hidden_view:
        raise GraphBreak(reasons.TENSOR_STATE, action="`_base` is a temporary inside an operator")
    outer = NONE if root.source is None else space.realise(_from_outside(root, "_base"))
    return root if outer is NONE and root is not tensor else outer


@models(TensorBase._is_view)
def _is_view(space: ReadSpace, tensor: TensorVariable) -> VariableTracker:
    return boolean(is_traced_view(tensor) or _base(space, tensor) is not NONE)


def _make_leaf(space: GraphSpace, tensor: TensorVariable, values: TensorVariable, requires_grad: bool) -> None:
    """Makes the tensor a leaf from here on, with the memory of `values`."""
    meta = values.meta._replace(requires_grad=False, is_leaf=True)
    space.undo.assign(tensor, "node", space.graph.operator("detach", (space.graph.node_of(values),), {}, meta))
    space.undo.assign(tensor, "meta", meta._replace(requires_grad=requires_grad))
    if requires_grad:
        tensor.node = space.graph.operator("requires_grad_", (tensor.node,), {}, tensor.meta)
        note_new_leaf(space, tensor)
    elif not space.side_effects.is_materialised(tensor):
        space.undo.assign(tensor, "on_escape", None)


@models(TensorBase.requires_grad_)
@writes(ATTRIBUTES["requires_grad"])
def _require_grad(space: GraphSpace, tensor: TensorVariable, /, requires_grad: bool = True) -> VariableTracker:
    meta = tensor.meta
    if requires_grad == meta.requires_grad and (requires_grad or meta.is_leaf):
        return tensor
    is_differentiable = meta.dtype.is_floating_point or meta.dtype.is_complex
    if is_leaf(space, tensor) is not TRUE or meta.is_inference or not is_differentiable:
        raise NotModelled
    if tensor.views:
        raise GraphBreak(reasons.TENSOR_STATE, action="`requires_grad` is changed on a tensor that has views")
    if not requires_grad:
        space.undo.assign(tensor, "frozen_node", space.graph.node_of(tensor))
    if requires_grad and tensor.frozen_node is not None:
        space.undo.assign(tensor, "node", tensor.frozen_node)
        space.undo.assign(tensor, "meta", meta._replace(requires_grad=True))
        space.undo.assign(tensor, "on_escape", TensorBase.requires_grad_)
    else:
        _make_leaf(space, tensor, tensor, requires_grad)
    space.record_mutation(tensor, TensorBase.requires_grad_, boolean(requires_grad))
    return tensor


@models(TensorBase.detach_)
def _detach_in_place(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if _is_view(space, tensor) is TRUE or tensor.views:
        raise NotModelled
    if tensor.meta.requires_grad:
        _make_leaf(space, tensor, tensor, requires_grad=False)
        space.record_mutation(tensor, TensorBase.detach_)
    return tensor


def _adopt_memory(space: GraphSpace, tensor: TensorVariable, values: TensorVariable) -> None:
    old, new = tensor.meta, values.meta
    is_alike = (old.device, old.is_inference, old.is_conj, old.is_neg) == (new.device, new.is_inference, False, False)
    if not is_alike or new.is_conj or new.is_neg or (old.requires_grad and new.dtype != old.dtype):
        raise NotModelled
    if is_leaf(space, tensor) is not TRUE or tensor.base is not None or space.side_effects.snapshots:
        raise GraphBreak(reasons.TENSOR_STATE, action="a view, or a tensor with a history, is given other memory")
    _make_leaf(space, tensor, values, old.requires_grad)
    space.aliasing.adopt_storage(tensor, values)
    space.undo.assign(tensor, "frozen_node", None)
    space.undo.assign(tensor, "has_new_data", True)


@writes(ATTRIBUTES["data"])
def _set_data(space: GraphSpace, tensor: TensorVariable, values: TensorVariable) -> VariableTracker:
    if values is not tensor:  # `module.to(...)` assigns the tensor to itself if it has nothing to convert.
        _adopt_memory(space, tensor, values)
        space.record_mutation(tensor, set_data, values)
    return NONE


@models(TensorBase.set_)
def _set(space: GraphSpace, tensor: TensorVariable, source: TensorVariable) -> VariableTracker:
    if tensor.meta.requires_grad or source.meta.requires_grad or tensor.meta.dtype != source.meta.dtype:
        raise NotModelled
    _adopt_memory(space, tensor, source)
    space.record_mutation(tensor, TensorBase.set_, source)
    return tensor


@models(torch._C._LegacyVariableBase.__new__)
def _new_variable(
    space: CallSpace, /, cls: VariableTracker, data: TensorVariable, requires_grad: bool = False
) -> VariableTracker:
    return space.apply(TensorBase.requires_grad_, space.apply(TensorBase.detach, data), boolean(requires_grad))


@reads(ATTRIBUTES["retains_grad"])
def _retains_grad(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if tensor.source is not None:
        return _from_outside(tensor, "retains_grad")
    return boolean(tensor in space.gradients.retained)


@models(TensorBase.retain_grad)
def _retain_grad(space: GraphSpace, tensor: TensorVariable) -> VariableTracker:
    if not tensor.meta.requires_grad:
        raise NotModelled
    if is_leaf(space, tensor) is not TRUE:
        require_private_history(
            space, "`retain_grad` is called", is_private=not space.side_effects.is_materialised(tensor)
        )
        space.undo.store(space.gradients.retained, tensor, None)
    return NONE
