"""Tells whether compiled code does what its graph does, allowing for rounding and for random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._pytree import tree_leaves

from tracer.backends.calling import Run
from tracer.backends.copies import copy_tensors
from tracer.backends.graphs import devices_of, placeholders, tensors_in, value_of
from tracer.torch_compat.backward_nodes import version_of
from tracer.torch_compat.isolation import generator_states, modes_restored, random_state_restored
from tracer.torch_compat.kinds import memory_of

_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""As a share of a tensor's largest value. The coarsest dtype in the graph counts."""
_ROUNDINGS = 10
"""An error may also be this many times the effect of rounding the inputs differently."""


@dataclass(frozen=True)
class _Outcome:
    values: dict[str, Any]
    """Results, inputs afterwards and gradients, by what a message calls them."""
    generators: list[bytes]


def difference(module: GraphModule, run: Run, inputs: Sequence[Any]) -> str:
    """The first thing in which `run` differs from `module`, or "". Both run on copies, and draw from a fork."""
    gpus = [device for device in devices_of(module.graph) if device.type == "cuda"]
    reference = _Reference(module, gpus)
    expected = _observe(module, reference.run, copy_tensors(inputs), gpus)
    actual = _observe(module, run, copy_tensors(inputs), gpus)
    if expected.values.keys() != actual.values.keys():
        return f"only one of them gives {min(expected.values.keys() ^ actual.values.keys())}"
    dtypes = {meta.dtype.to_real() for node in module.graph.nodes for meta in tensors_in(value_of(node))}
    coarsest = max(dtypes & _TOLERANCES.keys(), key=_TOLERANCES.__getitem__, default=torch.float64)
    nudged: _Outcome | None = None
    for name, wanted in expected.values.items():
        got = actual.values[name]
        if _kind(got) != _kind(wanted):
            return f"{name} is {_kind(got)} where it should be {_kind(wanted)}"
        if expected.generators != actual.generators and reference.is_random(name, wanted):
            continue
        if reference.is_unwritten(wanted) or (error := _distance(got, wanted)) <= _allowance(wanted, coarsest):
            continue
        nudged = nudged or _observe(module, _Reference(module, gpus).run, _nudged(inputs, coarsest), gpus)
        noise = _distance(nudged.values.get(name), wanted)
        if not error <= _ROUNDINGS * noise < float("inf") or not _is_inexact(wanted):
            return f"{name} is off by as much as {error:.3g}, among values of up to {_magnitude(wanted):.3g}"
    return ""


class _Reference(Interpreter):
    """Runs the graph, and notes which values depend on random numbers and which were never written."""

    def __init__(self, module: GraphModule, gpus: list[torch.device]) -> None:
        super().__init__(module, garbage_collect_values=False)  # So that no address is used twice.
        self.extra_traceback = False
        self.gpus = gpus
        self.random_nodes: set[Node] = set()
        self.random_memory: set[int] = set()
        self.empties: list[torch.Tensor] = []

    def run_node(self, node: Node) -> Any:
        given = [x for x in tree_leaves([self.env[source] for source in node.all_input_nodes]) if torch.is_tensor(x)]
        versions, before = list(map(version_of, given)), generator_states(self.gpus)
        result = super().run_node(node)
        made = [x for x in tree_leaves(result) if torch.is_tensor(x)]
        if "empty" in str(node.target):
            self.empties += made
        if node.op != "output" and (
            generator_states(self.gpus) != before
            or not self.random_nodes.isdisjoint(node.all_input_nodes)
            or not self.random_memory.isdisjoint(map(memory_of, given))
        ):
            written = [
                x for x, version in zip(given, versions, strict=True) if version is None or version_of(x) != version
            ]
            self.random_nodes.add(node)
            self.random_memory.update(map(memory_of, made + written))
        return result

    def is_random(self, name: str, value: Any) -> bool:
        if torch.is_tensor(value) and not name.startswith("the gradient"):
            return memory_of(value) in self.random_memory
        return bool(self.random_nodes)

    def is_unwritten(self, value: Any) -> bool:
        return torch.is_tensor(value) and any(
            memory_of(x) == memory_of(value) and not version_of(x) for x in self.empties
        )


def _observe(module: GraphModule, run: Run, inputs: list[Any], gpus: list[torch.device]) -> _Outcome:
    names = [node.name for node in placeholders(module.graph)]
    tensors = {name: value for name, value in zip(names, inputs, strict=True) if torch.is_tensor(value)}
    wanted = {name: torch.autograd.graph.get_gradient_edge(x) for name, x in tensors.items() if _has_gradient(x)}
    with random_state_restored(gpus), modes_restored():
        results = list(run(*inputs))
        values = {f"result {index}": result for index, result in enumerate(results)}
        values.update({f"the input `{name}` afterwards": tensor for name, tensor in tensors.items()})
        generators = generator_states(gpus)
        roots = [result for result in results if torch.is_tensor(result) and result.grad_fn is not None]
        if roots and wanted:
            weights = [_pattern(root) for root in roots]
            try:
                gradients = torch.autograd.grad(roots, list(wanted.values()), weights, allow_unused=True)
            except RuntimeError:
                gradients = ()  # The program may never ask for them, and will get the error itself if it does.
            for name, gradient in zip(wanted, gradients, strict=False):
                values[f"the gradient of `{name}`"] = torch.zeros_like(tensors[name]) if gradient is None else gradient
    return _Outcome(values, generators)


def _has_gradient(tensor: torch.Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _pattern(like: torch.Tensor) -> torch.Tensor:
    """Values between -1 and 1 that look random, and are the same every time."""
    values = torch.rand(like.shape, generator=torch.Generator().manual_seed(0), device="cpu") * 2 - 1
    return values.to(like.device, like.dtype)


def _nudged(inputs: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    """Copies, with each value changed in its last digits."""
    copies = copy_tensors(inputs)
    for copy in copies:
        if torch.is_tensor(copy) and _is_inexact(copy) and copy.layout == torch.strided and 0 not in copy.stride():
            with torch.inference_mode(copy.is_inference()):
                copy.data.mul_(1 + 2 * torch.finfo(dtype).eps * _pattern(copy))
    return copies


def _kind(value: Any) -> str:
    if not torch.is_tensor(value):
        return f"of type {type(value).__name__}"
    return f"a {value.dtype} tensor of shape {list(value.shape)} on {value.device}"


def _is_inexact(value: Any) -> bool:
    if torch.is_tensor(value):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float)


def _wide(value: Any) -> torch.Tensor:
    if not torch.is_tensor(value):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    return value.detach().to_dense().cpu().to(torch.complex128 if value.is_complex() else torch.float64)


def _magnitude(value: Any) -> float:
    sizes = _wide(value).abs().nan_to_num(0, 0)
    return sizes.max().item() if sizes.numel() else 0.0


def _allowance(value: Any, dtype: torch.dtype) -> float:
    return _TOLERANCES[dtype] * _magnitude(value) if _is_inexact(value) else 0.0


def _distance(value: Any, other: Any) -> float:
    """The largest difference. It is infinite if only one of them has NaN somewhere."""
    if _kind(value) != _kind(other):
        return float("inf")
    if value is None or (torch.is_tensor(value) and (value.is_meta or not value.numel())):
        return 0.0
    first, second = _wide(value), _wide(other)
    same = (first == second) | (first.isnan() & second.isnan())
    gap = (first - second).abs().nan_to_num(float("inf"), float("inf")).masked_fill(same, 0).max().item()
    if not gap and not _is_inexact(value) and not bool(torch.as_tensor(value == other).all()):
        return 1.0  # Integers too large for a float64 to tell apart.
    return gap
