"""For each float that changes between calls, a 0-d float64 tensor with the same value: its twin."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from tracer.backends.calling import Packed
from tracer.backends.graphs import is_tensor, placeholders, value_of
from tracer.backends.passes.editing import operation
from tracer.torch_compat.metadata import TensorMeta

aten = torch.ops.aten
CPU = torch.device("cpu")
_WITH_FLOAT64 = ("cpu", "cuda")

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": torch.pow,
    "neg": operator.neg,
    "pos": lambda x: x,
    "abs": torch.abs,
    "sqrt": torch.sqrt,
    "sym_float": lambda x: x,
    "max": lambda x, y: torch.where(y > x, y, x),  # As Python's `max` treats NaN.
    "min": lambda x, y: torch.where(y < x, y, x),
}


def _is_not_finite(result: Any, *operands: Any) -> Any:
    """Where Python raises, or gives a complex number, torch gives NaN or infinity from finite operands."""
    failed = ~torch.isfinite(result)
    for operand in operands:
        failed = failed & torch.isfinite(operand)
    return failed


_FAILURES: dict[str, Callable[..., Any]] = {
    "div": lambda result, x, y: y == 0,
    "pow": _is_not_finite,
    "sqrt": lambda result, x: x < 0,
}


class Twins:
    """Makes twins on demand, at the graph's insertion point. Float inputs arrive in one tensor for each device."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tracer = GraphAppendingTracer(graph)
        self.inputs = [node for node in placeholders(graph) if isinstance(value_of(node), torch.SymFloat)]
        self.homes: dict[Node, torch.device] = dict.fromkeys(self.inputs, CPU)
        """The floats that have a twin, in the graph's order, and the device where it costs no transfer."""
        self._indices = {node: index for index, node in enumerate(self.inputs)}
        self._packs: dict[torch.device, Node] = {}
        self._made: dict[tuple[Node, torch.device], Any] = {}
        for node in graph.nodes:
            if node.op != "placeholder" and isinstance(value_of(node), torch.SymFloat):
                self._consider(node)

    def __contains__(self, argument: object) -> bool:
        return isinstance(argument, Node) and argument in self.homes

    def proxy(self, node: Node) -> Any:
        return Proxy(node, self.tracer)

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def tensor(self, number: Any, dtype: torch.dtype, device: torch.device) -> Any:
        """Any number as a 0-d tensor."""
        if number not in self:
            number = self.proxy(number) if isinstance(number, Node) else number
            return self.call(torch.scalar_tensor, number, dtype=dtype, device=device)
        home = device if device.type in _WITH_FLOAT64 else CPU
        twin = self._twin(number, home)
        twin = twin if dtype == torch.float64 else aten.to.dtype(twin, dtype)
        return twin if home == device else _moved(twin, device)

    def is_read(self, node: Node) -> bool:
        """Whether `node` is an `.item()`."""
        return operation(node)[0] in ("item", "_local_scalar_dense")

    def check(self, node: Node) -> None:
        """Makes the graph fail where Python's arithmetic would."""
        name = operation(node)[0]
        harmless = name == "div" and not isinstance(node.args[1], Node) and node.args[1] != 0
        if name in _FAILURES and not harmless:
            values = [self.tensor(number, torch.float64, self.homes[node]) for number in (node, *node.args)]
            failures = aten._local_scalar_dense.default(aten.to.dtype(_FAILURES[name](*values), torch.int64))
            self.call(aten._assert_scalar.default, failures == 0, f"`{name}` of floats has no finite, real result")

    def _consider(self, node: Node) -> None:
        if self.is_read(node) and is_tensor(source := node.args[0]):
            device = value_of(source).device
            if device.type in _WITH_FLOAT64:
                self.homes[node] = device
                with self.graph.inserting_before(node):  # Here, as the tensor may be written to later.
                    snapshot = aten.to.dtype(aten.detach.default(self.proxy(source)), torch.float64, False, True)  # type: ignore[arg-type]
                    self._made[node, device] = torch.reshape(snapshot, ())
        elif operation(node)[0] in _ARITHMETIC and not node.kwargs:
            homes = [self.homes[source] for source in node.all_input_nodes if source in self]
            if homes:
                self.homes[node] = next((home for home in homes if home != CPU), CPU)

    def _twin(self, node: Node, device: torch.device) -> Any:
        if (node, device) not in self._made:
            if node.op == "placeholder":
                twin = torch.select(self.proxy(self._pack(device)), 0, self._indices[node])
            elif self.is_read(node):
                twin = _moved(self._made[node, self.homes[node]], device)
            else:
                twin = _ARITHMETIC[operation(node)[0]](*(self.tensor(x, torch.float64, device) for x in node.args))
            self._made[node, device] = twin
        return self._made[node, device]

    def _pack(self, device: torch.device) -> Node:
        if device not in self._packs:
            with self.graph.inserting_after(placeholders(self.graph)[-1]):
                pack = self._packs[device] = self.graph.placeholder(f"packed_floats_{len(self._packs)}")
            pack.meta["value"] = TensorMeta(torch.float64, device, (len(self.inputs),), (1,), 0, False)
            pack.meta["source"] = Packed(tuple(node.meta["source"] for node in self.inputs), device)
        return self._packs[device]


def _moved(tensor: Any, device: torch.device) -> Any:
    return aten._to_copy.default(tensor, device=device, non_blocking=device != CPU)
