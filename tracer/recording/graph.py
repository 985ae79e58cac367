"""Builds the FX graph: inputs on first use, operators in order, and changes of mode where they matter."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tracer.ir.fake_tensors import symint_of
from tracer.ir.graph import make_graph_module
from tracer.ir.guards.render import spell
from tracer.ir.modes import CUDA_DEVICE, ModeValues
from tracer.ir.recomputation import forbid_recomputation, tag_backward_pass, tag_for_recomputation
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.recording.modes import ModeTracker
from tracer.recording.sizes import Sizes
from tracer.recording.undo import UndoLog
from tracer.recording.user_stacks import UserStacks
from tracer.variables import InputScalar, Site, TensorVariable, VariableTracker


class GraphBuilder:
    """Adds nodes to the FX graph of one segment, each with its value and the user's stack."""

    def __init__(self, undo: UndoLog, sizes: Sizes, modes: ModeTracker, site: Callable[[], Site | None]) -> None:
        self._undo, self._sizes, self._modes, self._site = undo, sizes, modes, site
        self.user_stacks = UserStacks()
        self.graph = fx.Graph()
        self.inputs: dict[fx.Node, VariableTracker] = {}
        self.aten_operators: dict[fx.Node, frozenset[str]] = {}
        """The names of the ATen operators under each operator's node."""
        self.operators = 0
        self.runs_python = self.follows_a_draw = False
        """Whether the graph calls a kernel in Python, and whether the prologue draws from a copy of a stream. That
        kernel might draw from the real stream, so a segment has only one of the two."""
        self.mode_changes: ModeValues = {}
        """The changes of mode that the graph has made so far."""
        self.submodules: dict[str, torch.nn.Module] = {}
        self.writes: list[TensorVariable] = []
        """The tensor of each change in place, in order."""
        self._numbers: dict[Any, fx.Node] = {}

    def node_of(self, tensor: TensorVariable) -> fx.Node:
        if tensor.node is None:
            tensor.node = self._placeholder(tensor, tensor.meta)
        return tensor.node

    def size_node(self, size: Size) -> Any:
        """The node that computes a size from its symbols, which must be known ahead. An int is returned as it is."""
        if type(size) is int:
            return size
        if size not in self._numbers or self._numbers[size]._erased:
            if isinstance(size, sympy.Symbol):
                self._numbers[size] = self._placeholder(self._sizes.inputs[size], symint_of(size, self._sizes.env))
            else:
                self._undo.store(self._numbers, size, self._arithmetic(size))
        return self._numbers[size]

    def _arithmetic(self, size: Size) -> fx.Node:
        tracer = fx.proxy.GraphAppendingTracer(self.graph)
        operands = {symbol: fx.Proxy(self.size_node(symbol), tracer) for symbol in sorted(size.free_symbols, key=str)}
        node = next(iter(reversed(self.graph.nodes)))
        result = sympy_interp(PythonReferenceAnalysis, operands, size).node
        while node is not result:
            node = node.next
            self._undo.on_undo(self.erase, node)
            self._annotate(node, node.target(*fx.map_arg(node.args, lambda operand: operand.meta["value"])))
        return result

    def float_node(self, scalar: InputScalar) -> fx.Node:
        if scalar.source not in self._numbers:
            self._numbers[scalar.source] = self._placeholder(scalar, self.new_float())
        return self._numbers[scalar.source]

    def new_float(self) -> torch.SymFloat:
        with self._sizes.env.ignore_fresh_unbacked_symbols():
            return self._sizes.env.create_unbacked_symfloat()

    def _placeholder(self, variable: VariableTracker, value: Any) -> fx.Node:
        last = next(reversed(self.inputs), None)
        name = _identifier(spell(variable.source))  # type: ignore[arg-type]
        with self.graph.inserting_before(None) if last is None else self.graph.inserting_after(last):
            node = self._annotate(self.graph.placeholder(name), value)
        node.target = node.name
        self.inputs[node] = variable
        return node

    def operator(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], value: Any) -> fx.Node:
        """Adds a call that depends on the modes. The target is a function, the name of a method, or a module."""
        self.set_modes(self._modes.changed)
        if _is_on_gpu(value) and not any(_is_on_gpu(arg.meta["value"]) for arg in args if isinstance(arg, fx.Node)):
            self._modes.read(CUDA_DEVICE)  # It decides what `device="cuda"` means.
        self._undo.assign(self, "operators", self.operators + 1)
        node = self.call(target, args, kwargs, value)
        node.meta["is_operator"] = True
        return node

    def call(
        self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, value: Any = None
    ) -> fx.Node:
        if isinstance(target, torch.nn.Module):
            name = f"{_snake_case(type(target).__name__)}_{len(self.submodules)}"
            self._undo.store(self.submodules, name, target)
            return self.add("call_module", name, args, kwargs, value)
        return self.add("call_method" if type(target) is str else "call_function", target, args, kwargs, value)

    def add(self, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None, value: Any) -> fx.Node:
        node = self.graph.create_node(op, target, args, kwargs)
        self._undo.on_undo(self.erase, node)
        return self._annotate(node, value)

    def callable_of(self, node: fx.Node) -> Any:
        """What a node calls, unless that is a method."""
        return self.submodules[node.target] if node.op == "call_module" else node.target  # type: ignore[index]

    def last_node(self) -> fx.Node | None:
        """The last node that is no input. `nodes_after` skips inputs too, since new ones are put at the start."""
        return next((node for node in reversed(self.graph.nodes) if node not in self.inputs), None)

    def nodes_after(self, mark: fx.Node | None) -> list[fx.Node]:
        later = itertools.takewhile(lambda node: node is not mark, reversed(self.graph.nodes))
        return [node for node in later if node not in self.inputs][::-1]

    def erase(self, node: fx.Node) -> None:
        """Erases a node, unless it is gone already because it has moved to a subgraph."""
        if not node._erased:
            self.graph.erase_node(node)

    def _annotate(self, node: fx.Node, value: Any) -> fx.Node:
        origin = self.user_stacks.of(self._site())
        node.meta.update(value=value, stack=origin.stack, callers=origin.callers, stack_trace=origin.text)
        node.meta["module"] = origin.module
        return node

    def set_modes(self, changes: ModeValues) -> None:
        if changes is not self.mode_changes:
            for flag, value in self._modes.steps(self.mode_changes, changes):
                self.call(flag.write, (*flag.subject, value)).meta["sets_mode"] = True
            self._undo.assign(self, "mode_changes", changes)

    def recompute(self, nodes: list[fx.Node], kept: Sequence[fx.Node] = ()) -> None:
        """Asks that these nodes, but for the `kept` ones, be computed again in the backward pass."""
        if nodes:
            tag_for_recomputation(nodes, len(self.graph.nodes))
            for node in kept:
                forbid_recomputation(node)
            # AOTAutograd's cache doesn't read the tags, so a node that does nothing spells them out.
            keeping = f", which keeps {[nodes.index(node) for node in kept]}" if kept else ""
            self.call(torch._assert, (True, f"the {len(nodes)} nodes above are a checkpoint{keeping}"))

    def finish(self, outputs: list[fx.Node]) -> fx.GraphModule:
        """Ends the graph and returns its module. Afterwards `inputs` holds just the needed inputs, in order."""
        self.set_modes({})
        self._annotate(self.graph.output(tuple(outputs)), None)
        tag_backward_pass(self.graph)
        # Every symbol is an input: the guards that Inductor adds about it are lost on a cache hit otherwise.
        symbols = {self.size_node(symbol) for symbol in self._sizes.inputs}
        for node in [node for node in self.inputs if not node.users and node not in symbols]:
            self.graph.erase_node(node)
            del self.inputs[node]
        return make_graph_module(self.submodules, self.graph)


def _is_on_gpu(value: Any) -> bool:
    return type(value) is TensorMeta and value.device.type == "cuda" and torch.cuda.is_available()


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def _identifier(text: str) -> str:
    name = re.sub(r"\W+", "_", text.removeprefix("self."), flags=re.ASCII).strip("_")[-60:]
    return name if name[:1].isalpha() and name != "self" else f"input_{name}"
