"""What a worker is asked to compile, and how that travels to it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import pickle
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_aggregate

from tracer import backends
from tracer.backends.inductor.options import changed_settings
from tracer.disk_cache.graphs import Missing
from tracer.disk_cache.names import Unstorable, find_again, name_for
from tracer.ir.graph import make_graph_module
from tracer.settings import Settings
from tracer.torch_compat.modes import Modes, adopt_modes, current_modes


class Order(NamedTuple):
    """Jobs, with all of this process's state that their keys cover."""

    missing: Missing
    folder: Path
    settings: Settings
    environment: str
    modes: Modes
    configuration: dict[str, Any]

    @classmethod
    def of(cls, missing: Missing, folder: Path, settings: Settings) -> Order:
        jobs = [dataclasses.replace(job, inputs=[None] * len(job.inputs)) for job in missing.jobs]
        environment = backends.environment_key(settings)
        return cls(missing._replace(jobs=jobs), folder, settings, environment, current_modes(), changed_settings())

    def adopt(self) -> bool:
        """Gives the worker the state of the process that has placed the order, and says whether that has succeeded."""
        for path, value in self.configuration.items():
            module, _, name = path.partition(".config.")
            setattr(pkgutil.resolve_name(f"{module}.config"), name, value)
        adopt_modes(self.modes)
        return (backends.environment_key(self.settings), current_modes()) == (self.environment, self.modes)


def dumps(order: Order) -> bytes:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(order)
    return file.getvalue()


class _Operand(int):
    """Stands for the node with this position in its graph."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, GraphModule):
            positions = {node: _Operand(position) for position, node in enumerate(value.graph.nodes)}
            rows = [
                (node.op, node.target, node.name, map_arg((node.args, node.kwargs), positions.__getitem__), node.meta)
                for node in positions
            ]
            return _graph_module, (rows, dict(value.named_children()))
        if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            node = value.node
            return _symbolic, (type(value), node._expr, node.shape_env, node.pytype, node._hint)
        if isinstance(value, ShapeEnv):
            return _shape_env, (type(value), {**vars(value), "fake_tensor_cache": {}})
        is_ours = str(getattr(value, "__module__", None)).startswith("tracer.")
        if callable(value) and not is_ours and not isinstance(value, (type, torch.nn.Module, functools.partial)):
            with contextlib.suppress(Unstorable):  # Pickle can't name an operator, or a method of tensors.
                return find_again, tuple(name_for(value))
        return NotImplemented


def _graph_module(rows: list[Any], children: dict[str, Any]) -> GraphModule:
    graph, nodes = Graph(), list[Node]()
    for op, target, name, operands, meta in rows:
        args, kwargs = map_aggregate(operands, lambda each: nodes[each] if type(each) is _Operand else each)
        nodes.append(graph.create_node(op, target, args, kwargs, name))
        nodes[-1].meta = meta
    return make_graph_module(children, graph)


def _symbolic(kind: Any, expression: Any, env: ShapeEnv, pytype: type, hint: Any) -> Any:
    return kind(SymNode(expression, env, pytype, hint))


def _shape_env(kind: type[ShapeEnv], state: dict[str, Any]) -> ShapeEnv:
    env = kind()
    vars(env).update(state)
    return env
