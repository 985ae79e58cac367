"""Makes the copy of a job's graph, and the fake inputs, that AOTAutograd is given."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts

from tracer.backends.calling import CallingConvention
from tracer.backends.job import Job
from tracer.ir.fake_tensors import fake_of, faked
from tracer.ir.graph import copy_module, placeholders, requiring_grad, value_of, with_subgraphs
from tracer.ir.tensor_meta import TensorMeta
from tracer.support.backward_nodes import version_of
from tracer.torch_compat.modes import modes_restored, set_inference_mode

Pass = Callable[[torch.fx.Graph], None]


@dataclass(frozen=True)
class Lowered:
    """A rewritten copy of a job's graph, ready for AOTAutograd, with its fake inputs and calling convention."""

    module: GraphModule
    fakes: list[Any]
    mode: FakeTensorMode
    convention: CallingConvention

    def grad_mode(self) -> torch.set_grad_enabled:
        """The mode to compile under."""
        return torch.set_grad_enabled(self.convention.grad_on or torch.is_grad_enabled())


def lower(job: Job, passes: Sequence[Pass], on_copy: Pass = lambda graph: None) -> Lowered:
    """Copies the job's graph and runs `passes` on the copy. `on_copy` gets it while its nodes are still the job's.

    A pass may drop inputs and add some. A placeholder's `meta["source"]` says where its value comes from. A pass may
    also return a tensor in the place of a float, and then lists that result in the output's `meta["floats"]`.
    """
    module = copy_module(job.module)
    on_copy(module.graph)
    env = job.shape_env or ShapeEnv()
    mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True)
    env.pending_fresh_unbacked_symbols.clear()  # No operator has to bind these, such as those of float inputs.
    for position, node in enumerate(placeholders(module.graph)):
        node.meta["source"] = position
    floats = module.graph.output_node().meta["floats"] = []
    if any("unbacked_bindings" in node.meta for node in module.graph.nodes):
        _assert_what_was_assumed(module, mode, env)
    _inline_fixed_sizes(module)
    if grad_on := _makes_history_from_grad_off(module.graph):
        _start_with_grad_on(module.graph)
    for each in with_subgraphs(module):
        _drop_inference_mode(each)
        for rewrite in passes:
            rewrite(each.graph)
        _add_examples(each, mode)
        each.recompile()
    inputs = placeholders(module.graph)
    # Tracing changes its inputs, as `x.t_()` does, so these are not the examples.
    fakes = [_example(value_of(node), functools.partial(fake_of, mode=mode)) for node in inputs]
    sources = tuple(node.meta["source"] for node in inputs)
    convention = CallingConvention(len(job.inputs), sources, tuple(floats), _written_through_data(job), grad_on)
    return Lowered(module, fakes, mode, convention)


def _makes_history_from_grad_off(graph: torch.fx.Graph) -> bool:
    """Whether the graph starts with grad off but may record history, as after a break inside `torch.no_grad()`."""
    switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return not torch.is_grad_enabled() and bool(switches and requiring_grad(placeholders(graph)))


def _start_with_grad_on(graph: torch.fx.Graph) -> None:
    """Makes the graph expect grad mode on, and turn it off itself.

    AOTAutograd writes to inputs, and takes views of them, in its caller's grad mode, which would lose history.
    """
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        graph.call_function(torch._C._set_grad_enabled, (False,))
    with graph.inserting_before(graph.output_node()):
        graph.call_function(torch._C._set_grad_enabled, (True,))


def _written_through_data(job: Job) -> tuple[int, ...]:
    """The inputs that are written only through `.data`, which AOTAutograd takes for a plain view."""
    graph = job.module.graph
    uses_data = graph.find_nodes(op="call_function", target=torch._C._autograd._get_data_attr)  # type: ignore[attr-defined]
    if not uses_data or not job.written:
        return ()
    with contextlib.suppress(Exception), modes_restored(), faked(job.inputs) as fakes:
        before = list(map(version_of, fakes))
        job.module(*fakes)
        kept = (position for position in sorted(job.written) if version_of(fakes[position]) == before[position])
        return tuple(position for position in kept if before[position] is not None)
    return ()


def _assert_what_was_assumed(module: GraphModule, mode: FakeTensorMode, env: ShapeEnv) -> None:
    """Asserts in the graph what the ShapeEnv assumes about data-dependent sizes, or no cache key would cover it."""
    _add_examples(module, mode)
    with mode:
        insert_deferred_runtime_asserts(module, env, "graph")
    for node in module.graph.nodes:
        example = node.meta.get("example_value")
        if isinstance(example, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            node.meta.setdefault("value", example)
        # With these facts known from the start, an operator may give a size that it had to make up the first time.
        node.meta.pop("unbacked_bindings", None)


def _drop_inference_mode(module: GraphModule) -> None:
    """Removes switches of inference mode, which AOTAutograd can't trace. Grad mode has nodes of its own."""
    changes = module.graph.find_nodes(op="call_function", target=set_inference_mode)
    for node in changes:
        module.graph.erase_node(node)
    # Otherwise an input that was made in that mode couldn't be changed in place any more.
    for node in placeholders(module.graph) if changes else ():
        if isinstance(meta := value_of(node), TensorMeta):
            node.meta["value"] = meta._replace(is_inference=False)


def _inline_fixed_sizes(module: GraphModule) -> None:
    """Replaces each size input that guards have pinned to one value by that constant."""
    for node in placeholders(module.graph):
        value = value_of(node)
        if isinstance(value, int) or (isinstance(value, torch.SymInt) and value.node.expr.is_number):
            _replace_by_constant(node, int(value))


def _replace_by_constant(node: Node, constant: int) -> None:
    for user in list(node.users):
        user.args, user.kwargs = torch.fx.map_arg((user.args, user.kwargs), lambda x: constant if x is node else x)
    node.graph.erase_node(node)


def _add_examples(module: GraphModule, mode: FakeTensorMode) -> None:
    """Gives each node an `example_value`. Torch's passes read it, and AOTAutograd caches no graph that lacks it."""
    make = functools.cache(functools.partial(fake_of, mode=mode))
    for node in module.graph.nodes:
        if "example_value" not in node.meta and (value := value_of(node)) is not None:
            node.meta["example_value"] = _example(value, make)


def _example(value: Any, make: Callable[[TensorMeta], torch.Tensor]) -> Any:
    if isinstance(value, TensorMeta):
        return make(value)
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(_example(item, make) for item in value)
    return value
