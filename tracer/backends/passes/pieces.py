"""Gives the pieces of a split tensor memory of their own, if they are written to and nothing sees the whole again.

A write through a view becomes a new version of the whole tensor. Writes to n pieces make a chain of n scatters, which
every later read goes through, and which Inductor fuses into the loops of all the readers.
"""

from __future__ import annotations

import functools
import operator

import torch
from torch.fx import Graph, Node

from tracer.backends.passes.editing import operation, replace_later_uses
from tracer.ir.graph import is_tensor, value_of

_SPLITS = frozenset({"split", "split_with_sizes", "chunk", "tensor_split", "unbind"})


def separate_written_pieces(graph: Graph) -> None:
    for split in list(graph.nodes):
        if operation(split)[0] not in _SPLITS or not split.args or not _is_private(whole := split.args[0]):
            continue
        pieces = list(split.users)
        if not all(piece.target is operator.getitem and is_tensor(piece) for piece in pieces):
            continue
        distinct = len({piece.args[1] % len(value_of(split)) for piece in pieces}) == len(pieces)
        # With indices in place of a count, `tensor_split` can give pieces that overlap.
        disjoint = operation(split)[0] != "tensor_split" or (len(split.args) > 1 and type(split.args[1]) is int)
        written = any(operation(user)[1] for piece in pieces for user in piece.users)
        if (
            distinct
            and disjoint
            and written
            and not value_of(whole).requires_grad
            and all(map(_only_values_are_used, pieces))
        ):
            for piece in pieces:
                with graph.inserting_after(piece):
                    copy = graph.call_function(torch.clone, (piece,))
                copy.meta["value"] = value_of(piece)
                replace_later_uses(piece, copy)


def _is_private(tensor: Node) -> bool:
    """Whether `tensor` has new memory and a single user."""
    if not is_tensor(tensor) or len(tensor.users) > 1 or "out" in tensor.kwargs:
        return False
    name, in_place = operation(tensor)
    return not in_place and _gives_new_memory(name)


def _only_values_are_used(tensor: Node) -> bool:
    """Whether the values of `tensor` are read and written, but nothing can tell where they lie."""
    for user in tensor.users:
        name, in_place = operation(user)
        if "out" in user.kwargs or not _gives_new_memory(name) or (in_place and not _only_values_are_used(user)):
            return False
        if in_place and name.startswith("resize"):
            return False
    return True


@functools.cache
def _gives_new_memory(name: str) -> bool:
    """Whether the operator always allocates. Views don't, and a composite such as `dropout` may return its input."""
    if not name or name.startswith(("_unsafe", "unsafe", "as_strided", "lift", "set", "sym_")):
        return False
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    overloads = [
        (f"{schema.name}.{schema.overload_name}".rstrip("."), schema)
        for schema in schemas
        if not any(argument.is_out for argument in schema.arguments)
    ]
    real = [(full, schema) for full, schema in overloads if torch._C._dispatch_has_kernel(full)]
    return bool(real) and not any(
        torch._C._dispatch_has_kernel_for_dispatch_key(full, "CompositeImplicitAutograd")
        or any(result.alias_info for result in schema.returns)
        for full, schema in real
    )
