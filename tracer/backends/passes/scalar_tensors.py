"""Makes scalar tensors: for each float that changes between calls, a 0-d float64 tensor with the same value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from tracer.backends.calling import Packed
from tracer.backends.passes.editing import operation
from tracer.ir.graph import is_tensor, placeholders, value_of
from tracer.ir.tensor_meta import TensorMeta

aten = torch.ops.aten
CPU = torch.device("cpu")
NO_FLOAT_RESULT = "arithmetic on floats has no finite, real result of the dtype that is needed"
_WITH_FLOAT64 = ("cpu", "cuda")
_SLOW = ("div", "pow", "sqrt")

ARITHMETIC: dict[str, Callable[..., Any]] = {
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


def _is_not_finite(result: Any, operands: Sequence[Any]) -> Any:
    """True where finite operands give NaN or infinity. Python raises there, or gives a complex number."""
    failed = ~torch.isfinite(result)
    for operand in operands:
        failed = failed & torch.isfinite(operand)
    return failed


_FAILURES: dict[str, Callable[[Any, Sequence[Any]], Any]] = {
    "div": lambda result, operands: operands[1] == 0,
    "pow": _is_not_finite,
    "sqrt": lambda result, operands: operands[0] < 0,
}


def in_memory(tensor: Any, shape: tuple[int, ...]) -> Any:
    """Makes Inductor store a number or vector, rather than compute it again for each element of what it scales."""
    return torch.as_strided(tensor, shape, [1] * len(shape))


def failure_of(name: str, result: Any, operands: Sequence[Any]) -> Any:
    """A tensor that is true where Python's arithmetic would fail. None if it never does."""
    return _FAILURES[name](result, operands) if name in _FAILURES else None


class ScalarTensors:
    """Makes scalar tensors on demand, at the graph's insertion point. Float inputs arrive in one tensor per device."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tracer = GraphAppendingTracer(graph)
        floats = (node for node in placeholders(graph) if isinstance(value_of(node), torch.SymFloat))
        self.inputs = {node: index for index, node in enumerate(floats)}
        self.homes: dict[Node, torch.device] = dict.fromkeys(self.inputs, CPU)
        """The floats that have a scalar tensor, in graph order, each with the device where it costs no transfer."""
        self.elements: dict[Node, tuple[Node, int]] = {}
        """The floats that were worked out along with others: a vector on the CPU, and the index in it."""
        self._made: dict[tuple[Node | None, torch.dtype, torch.device], Any] = {}
        """The scalar tensors and vectors that have been made. The key None stands for the vector of the inputs."""
        self._checked: set[tuple[Node, torch.dtype]] = set()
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
        return self._scalar_tensor(number, dtype, device)

    def is_read(self, node: Node) -> bool:
        """Whether `node` is an `.item()`."""
        return operation(node)[0] in ("item", "_local_scalar_dense")

    def check(self, node: Node) -> None:
        """Makes the graph fail where Python's arithmetic would."""
        name = operation(node)[0]
        harmless = name == "div" and not isinstance(node.args[1], Node) and node.args[1] != 0
        if name in _FAILURES and not harmless and node not in self.elements:
            result, *operands = (self.tensor(number, torch.float64, self.homes[node]) for number in (node, *node.args))
            self.assert_none([failure_of(name, result, operands)])

    def check_fits(self, number: Node, dtype: torch.dtype) -> None:
        """Makes the graph fail where eager mode refuses to convert the float to `dtype`."""
        if dtype not in (torch.float64, torch.bool) and not dtype.is_complex and (number, dtype) not in self._checked:
            self._checked.add((number, dtype))
            limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
            scalar_tensor = self.tensor(number, torch.float64, self.homes[number])
            is_outside = ~((scalar_tensor >= limits.min) & (scalar_tensor <= limits.max))
            self.assert_none([is_outside & torch.isfinite(scalar_tensor) if dtype.is_floating_point else is_outside])

    def assert_none(self, failures: Sequence[Any]) -> None:
        if failures:
            count = aten._local_scalar_dense.default(torch.sum(functools.reduce(operator.or_, failures)))
            self.call(aten._assert_scalar.default, count == 0, NO_FLOAT_RESULT)

    def _consider(self, node: Node) -> None:
        if self.is_read(node) and is_tensor(source := node.args[0]):
            if value_of(source).device.type in _WITH_FLOAT64:
                self.homes[node] = value_of(source).device
        elif operation(node)[0] in ARITHMETIC and not node.kwargs:
            homes = [self.homes[source] for source in node.all_input_nodes if source in self]
            if homes:
                self.homes[node] = next((home for home in homes if home != CPU), CPU)

    def _scalar_tensor(self, node: Node | None, dtype: torch.dtype, device: torch.device) -> Any:
        if (node, dtype, device) not in self._made:
            self._made[node, dtype, device] = self._make(node, dtype, device)
        return self._made[node, dtype, device]

    def _make(self, node: Node | None, dtype: torch.dtype, device: torch.device) -> Any:
        """Makes a scalar tensor or a vector. Vectors are converted and moved whole, to save a transfer per element."""
        if node in self.inputs or node in self.elements:
            vector, index = self.elements.get(node) or (None, self.inputs[node])  # type: ignore[arg-type, index]
            return torch.select(self._scalar_tensor(vector, dtype, device), 0, index)
        if device.type not in _WITH_FLOAT64:
            return _moved(self._scalar_tensor(node, dtype, CPU), device)
        if dtype != torch.float64:
            # Eager rounds to half precision by way of float32.
            wider = torch.float32 if dtype in (torch.float16, torch.bfloat16) else torch.float64
            return aten.to.dtype(self._scalar_tensor(node, wider, device), dtype)
        if node is None:
            return self._pack(device)
        if node in self and not self.is_read(node):
            name = operation(node)[0]
            result = ARITHMETIC[name](*(self.tensor(number, dtype, device) for number in node.args))
            return in_memory(result, ()) if name in _SLOW and device == CPU else result
        if device != (home := self.homes.get(node, CPU)):
            return _moved(self._scalar_tensor(node, dtype, home), device)
        return self._snapshot(node) if node in self else self.proxy(node)

    def _snapshot(self, read: Any) -> Any:
        with self.graph.inserting_before(read):  # Here, as the tensor may be written to later.
            copy = aten.to.dtype(aten.detach.default(self.proxy(read.args[0])), torch.float64, False, True)
            return torch.reshape(copy, ())

    def _pack(self, device: torch.device) -> Any:
        with self.graph.inserting_after(placeholders(self.graph)[-1]):
            pack = self.graph.placeholder(f"packed_floats_{device.type}{device.index or ''}")
        pack.meta["value"] = TensorMeta(torch.float64, device, (len(self.inputs),), (1,), 0, False)
        pack.meta["source"] = Packed(tuple(node.meta["source"] for node in self.inputs), device)
        return self.proxy(pack)


def _moved(tensor: Any, device: torch.device) -> Any:
    return aten._to_copy.default(tensor, device=device, non_blocking=device != CPU)
