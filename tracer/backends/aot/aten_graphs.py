"""Queries on the ATen graphs that AOTAutograd makes: views, writes and effects. Nothing here imports a compiler."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, TangentAOTInput
from torch.fx import Graph, Node, map_arg
from torch.utils._pytree import tree_leaves

from tracer.ir.operator_facts import Facts, checks_values, facts_of_call, is_custom


def name_of(node: Node) -> str:
    """The name of the node's operator or function, without the overload."""
    return getattr(node.target, "_opname", None) or getattr(node.target, "__name__", "")


def is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def facts_of_aten_node(node: Node) -> Facts:
    """The Facts of the node's call. A bad index doesn't count as a failure, since a separate node checks for it."""
    op = node.target
    if isinstance(op, torch._ops.HigherOrderOperator):  # A mutating custom operator is wrapped in one of these.
        is_wrapper = any(map(is_custom, node.args))
        return Facts(may_fail=is_wrapper, is_custom=is_wrapper)
    if not isinstance(op, torch._ops.OpOverload) or not all("val" in each.meta for each in node.all_input_nodes):
        return Facts(may_fail=is_custom(op), is_custom=is_custom(op))
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    facts = facts_of_call(op, args, kwargs)
    return (
        facts._replace(may_fail=checks_values(op, args, kwargs)) if op.namespace == "aten" and facts.may_fail else facts
    )


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, torch._ops.OpOverload) and (
        node.target.is_view or node.target is torch.ops.aten._unsafe_view.default
    )


def base_of(node: Any) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def inputs_written_by_forward(joint: Graph) -> list[Node]:
    """The inputs that the forward half of a joint graph mutates. The list is empty for an inference graph.

    The graph either copies the new values into them, or returns those for AOTAutograd's wrapper to copy.
    """
    inputs = joint.find_nodes(op="placeholder")
    if not any(isinstance(node.meta.get("desc"), TangentAOTInput) for node in inputs):
        return []
    results = tree_leaves(joint.output_node().meta.get("desc"))
    returned = {each.mutated_input for each in results if isinstance(each, InputMutationAOTOutput)}
    copies = joint.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    copied = {node.args[0] for node in copies if node.meta.get("partitioner_tag") != "must_be_in_backward"}
    return [node for node in inputs if node in copied or node.meta.get("desc") in returned]


def is_written(node: Node) -> bool:
    users = (user for user in node.users if user.args and user.args[0] is node)
    return any(is_written(user) if is_view(user) else _is_mutable(user.target) for user in users)


def _is_mutable(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable
