"""The checks and bookkeeping for an operator that changes a tensor's values, metadata or history in place."""

from __future__ import annotations

import torch

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.reasons import GraphBreak
from tracer.recording.aliasing import family_of, may_alias, may_overlap
from tracer.semantics.space import GraphSpace
from tracer.variables import TensorVariable


def before_writing(space: GraphSpace, name: str, tensor: TensorVariable, versions: int = 1) -> None:
    owner = tensor.storage.owner
    if may_overlap(tensor):
        # Compilers take the elements to be separate, and get wrong what the write does to the base.
        raise GraphBreak(reasons.TENSOR_STATE, action=f"`{name}` writes through a view whose elements may overlap")
    if owner is not None and space.side_effects.may_fail and space.may_break:
        raise GraphBreak(reasons.PENDING_ARITHMETIC, operator=name)
    space.undo.append(space.graph.writes, tensor)
    if tensor.storage.known:
        space.undo.assign(tensor.storage, "known", {})
    if tensor.storage.version is not None:
        space.undo.assign(tensor.storage, "version", tensor.storage.version + versions)
    if space.side_effects.snapshots or space.side_effects.shows_objects:
        _preserve_snapshots(space, name, tensor)
    if owner is not None:
        space.rollback.note_write(owner, changes_history=tensor.meta.requires_grad and space.modes.read(GRAD))


def _preserve_snapshots(space: GraphSpace, name: str, tensor: TensorVariable) -> None:
    """Deferred output must show tensors as they were, so it gets copies of those that are about to change."""
    effects, is_outside = space.side_effects, tensor.storage.owner is not None
    if effects.shows_objects and (is_outside or any(map(effects.is_materialised, family_of(tensor)))):
        raise GraphBreak(reasons.PENDING_OUTPUT, operator=name)
    for snapshot in [each for each in effects.snapshots if may_alias(each.tensor, tensor)]:
        shown = snapshot.tensor
        if shown.meta.requires_grad or shown.cls.value is not torch.Tensor:
            raise GraphBreak(reasons.PENDING_OUTPUT, operator=name)  # A copy would print differently.
        effects.redirect_snapshot(
            snapshot, space.graph.operator("clone", (space.graph.node_of(shown),), {}, shown.meta)
        )


def update_metadata(space: GraphSpace, name: str, tensor: TensorVariable, meta: TensorMeta) -> None:
    old = tensor.meta
    if _layout_of(space, meta) != _layout_of(space, old):
        if tensor.source is not None:
            raise GraphBreak(reasons.TENSOR_STATE, action=f"`{name}` changes the shape or strides of an input")
        _preserve_snapshots(space, name, tensor)
    if meta.requires_grad and not meta.is_leaf and not old.requires_grad:
        # A tensor that needs gradients was written into this one, and so into all views of the same base.
        for relative in family_of(tensor):
            space.undo.assign(relative, "meta", relative.meta._replace(requires_grad=True, is_leaf=False))
            if relative.node is not None:
                space.undo.store(relative.node.meta, "gains_history", True)
    space.undo.assign(tensor, "meta", meta)


def _layout_of(space: GraphSpace, meta: TensorMeta) -> list[Size]:
    """Gives the sizes, strides and offset, simplified, since the operator may have shown two symbols to be equal."""
    return [space.sizes.simplify(size) for size in (*meta.shape, *meta.stride, meta.offset)]


def require_private_history(space: GraphSpace, action: str, is_private: bool = True) -> None:
    """Breaks unless autograd state can be kept in the graph alone, which fails if a history that needs it escapes."""
    if space.gradients.must_be_real or not is_private:
        raise GraphBreak(reasons.TENSOR_STATE, action=f"{action}, and the backward pass runs outside this graph")


def note_new_leaf(space: GraphSpace, tensor: TensorVariable) -> None:
    """Notes that the tensor's node makes a leaf that requires grad."""
    require_private_history(space, "a tensor comes to require grad")
    assert tensor.node is not None
    space.undo.store(space.gradients.made_leaves, tensor.node, tensor)
    if space.side_effects.is_materialised(tensor):
        tensor.node.meta["stands_for_another"] = True
    else:
        space.undo.assign(tensor, "on_escape", torch._C.TensorBase.requires_grad_)
