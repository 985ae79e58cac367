"""Moves views out of the parts of a repeat, to be taken eagerly between them.

Turns that differ only in an index, as in `x[t]` or `cache[layer]`, become equal once that view is an input. And a part
that returns no view of its inputs, and no two of one tensor, needs none of AOTAutograd's wrappers.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence

from torch.fx import Node

from tracer.backends.passes.editing import operation
from tracer.ir.graph import is_tensor, value_of

_INDEXED = ("getitem", "select", "narrow")
_RESHAPES = (
    *(
        "view",
        "view_as",
        "reshape",
        "reshape_as",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
        "expand",
        "expand_as",
    ),
    *("transpose", "t", "permute", "movedim", "swapaxes", "getattr", "contiguous", "to", "type_as", "float", "detach"),
)
_SPLITS = ("unbind", "chunk", "split", "split_with_sizes")
_SEE_OFFSETS = ("as_strided", "as_strided_scatter", "as_strided_copy", "storage_offset", "sym_storage_offset")
_CHANGE_METADATA = (*_RESHAPES, "resize", "resize_as", "set", "swapdims", "requires_grad")


def views_can_move(nodes: Sequence[Node]) -> bool:
    """Whether no node depends on a tensor's offset, or changes its metadata in place."""
    operations = set(map(operation, nodes))
    is_unsafe = any(name in _SEE_OFFSETS or (in_place and name in _CHANGE_METADATA) for name, in_place in operations)
    return not is_unsafe and not any("resizes" in node.meta for node in nodes)


def picks_item(node: Node) -> bool:
    """Whether the node takes one result out of a tuple of them."""
    return node.target is operator.getitem and not is_tensor(node.args[0])


def is_indexed_view(node: Node) -> bool:
    return "is_alias" in node.meta and operation(node)[0] in _INDEXED and not _reads_a_tensor(node)


def _reads_a_tensor(view: Node) -> bool:
    """Whether an index or a size is a tensor. The view can't be moved then, since that tensor may be written to."""
    return any(map(is_tensor, view.all_input_nodes[1:])) and not operation(view)[0].endswith("_as")


def hoist_indexed_views(part: list[Node]) -> list[Node]:
    """Moves the indexed views of a part's inputs ahead of it. Takes them out of `part`, and returns them."""
    inside, hoisted = set(part), list[Node]()
    for node in part:
        if "sets_mode" in node.meta:
            break
        if is_indexed_view(node) and inside.isdisjoint(node.all_input_nodes):
            inside.remove(node)
            hoisted.append(node)
    part[:] = [node for node in part if node in inside]
    for node in hoisted if part else ():
        part[0].prepend(node)
    return hoisted


def sink_returned_views(part: list[Node]) -> list[Node]:
    """Takes again, behind a part, the views that it shouldn't return. Returns the new nodes."""
    inside, roots = set(part), dict[Node, Node]()
    for node in part:
        roots[node] = roots.get(base, base) if (base := _base_of(node)) is not None else node
    returned = [node for node in part if not inside.issuperset(node.users)]
    counts = Counter(roots[node] for node in returned)
    since_mode = max((at + 1 for at, node in enumerate(part) if "sets_mode" in node.meta), default=0)
    movable = {node for node in part[since_mode:] if roots[node] is not node}
    wanted = {node for node in returned if roots[node] not in inside or counts[roots[node]] > 1} & movable
    for node in reversed(part):
        if node in wanted and (base := _base_of(node)) in movable:
            wanted.add(base)
    copies: dict[Node, Node] = {}
    later = part[-1].next
    for node in filter(wanted.__contains__, part):
        with node.graph.inserting_before(later):
            copies[node] = node.graph.node_copy(node, lambda each: copies.get(each, each))
        node.replace_all_uses_with(copies[node], lambda user: user not in inside)
    for node in reversed(copies):
        if not node.users:
            inside.remove(node)
            node.graph.erase_node(node)
    part[:] = [node for node in part if node in inside]
    return list(copies.values())


def _base_of(node: Node) -> Node | None:
    """The node that this one is a view of, or a tuple of views of, if it is known to do nothing else."""
    name, in_place = operation(node)
    base = node.args[0] if node.args else None
    if in_place or not isinstance(base, Node) or value_of(base) is None or _reads_a_tensor(node):
        return None
    if picks_item(node):
        return base if _base_of(base) is not None else None
    is_view = "is_alias" in node.meta and name in (*_INDEXED, *_RESHAPES)
    return base if is_view or name in _SPLITS else None
