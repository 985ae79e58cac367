"""Compiles a graph with Inductor."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.artifacts import dump_graph
from tracer.backends.backward import with_eager_backward
from tracer.backends.calling import Convention, adapt
from tracer.backends.cuda_graphs import in_steps
from tracer.backends.environment import key_is_complete
from tracer.backends.graphs import devices_of, is_tensor, placeholders, value_of
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.lowering import Lowered, lower
from tracer.backends.passes import Stage, passes_at
from tracer.backends.passes.editing import operation
from tracer.backends.uncompiled import Uncompiled
from tracer.settings import Settings
from tracer.torch_compat import inductor, inductor_faults, wrappers
from tracer.torch_compat.inductor_settings import inductor_options
from tracer.torch_compat.inputs import mark_static_inputs
from tracer.torch_compat.isolation import compiling
from tracer.torch_compat.stored_code import Bundle

_CASTS = ("to", "_to_copy", "type", "type_as", "half", "bfloat16", "float", "double")


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    _check_inputs(job)
    options = inductor_options(settings.mode, settings.options)
    if settings.verify:
        options.setdefault("fallback_random", True)  # Eager's random numbers, so that results can be compared.
    if _rounds_on_purpose(job.module.graph):
        options.setdefault("emulate_precision_casts", True)
    devices = devices_of(job.module.graph)
    gpus = [device.index for device in devices if device.type == "cuda"]
    if gpus and any(map(_makes_a_size, job.module.graph.nodes)):
        options = {**inductor_faults.OPTIONS_FOR_EMPTY_TENSORS, **options}
    cuda_graphs = bool(gpus and inductor.option(options, "triton.cudagraphs"))
    if not cuda_graphs:  # Or Inductor would log that it skips them, and wrap the code all the same.
        options["triton.cudagraphs"] = False
    with compiling(draws=inductor.draws_random_numbers(options)):
        lowered = lower(job, passes_at(Stage.TRACED))
        if cuda_graphs:
            sources = lowered.convention.arguments
            mark_static_inputs(lowered.module, {index for index, source in enumerate(sources) if source in job.static})
        passes = {stage.value: passes_at(stage) for stage in Stage if stage is not Stage.TRACED}
        with lowered.grad_mode():
            result = inductor.run_inductor(lowered.module, lowered.fakes, lowered.mode, options, passes)

    def code() -> str:
        return "\n\n".join(result.sources())

    uncompiled = Uncompiled.of(job)
    if cuda_graphs:
        run = with_eager_backward(adapt(result.call, lowered.convention), uncompiled)
        return CompiledGraph(in_steps(run, gpus), code)
    if result.bare is None:
        convention, call = lowered.convention, result.call
    else:
        convention = _bare_convention(lowered, result.bare)
        call = wrappers.without_input_checks(result.bare.call, result.bare.source)
    storable = key_is_complete(settings) and {device.type for device in devices} <= {"cpu", "cuda"}
    save = _saver(result, lowered.convention, convention, uncompiled, bool(gpus)) if storable else None
    return CompiledGraph(with_eager_backward(adapt(call, convention), uncompiled), code, save)


def _check_inputs(job: Job) -> None:
    for node in placeholders(job.module.graph):
        if is_tensor(node) and value_of(node).is_neg:
            raise NotImplementedError(f"Inductor would lose the sign of `{node.name}`: call `.resolve_neg()` on it")


def _makes_a_size(node: Node) -> bool:
    """As `nonzero` does, from the values inside a tensor."""
    return any(symbol.is_integer for symbol in node.meta.get("unbacked_bindings") or ())


def _rounds_on_purpose(graph: Graph) -> bool:
    """Whether there is a cast down and up again, as in `x.half().float()`. By default Inductor skips both."""

    def widths(node: Any) -> tuple[int, int]:
        """The bytes of a float before and after `node`, if it is a cast."""
        if operation(node)[0] in _CASTS and is_tensor(node) and node.args and is_tensor(node.args[0]):
            before, after = value_of(node.args[0]).dtype, value_of(node).dtype
            if before.is_floating_point and after.is_floating_point:
                return before.itemsize, after.itemsize
        return 0, 0

    narrowings = (node for node in graph.nodes if operator.gt(*widths(node)))
    return any(operator.lt(*widths(user)) for node in narrowings for user in node.users)


def _bare_convention(lowered: Lowered, bare: inductor.Bare) -> Convention:
    """Takes over what AOTAutograd's wrappers would do around this graph."""
    sources = lowered.convention.arguments
    differentiable = any(isinstance(fake, torch.Tensor) and fake.requires_grad for fake in lowered.fakes)
    written = (sources[index] for index in bare.written)
    unversioned = lowered.convention.unversioned
    return dataclasses.replace(
        lowered.convention,
        bare=True,
        written=tuple(source for source in written if isinstance(source, int) and source not in unversioned),
        unversioned=(),
        grad_on=False,
        grad_off=differentiable and torch.is_grad_enabled(),
        autocast_off=torch._C._is_any_autocast_enabled(),
    )


def _saver(
    result: inductor.InductorResult, wrapped: Convention, bare: Convention, uncompiled: Uncompiled, on_gpu: bool
) -> Callable[[], bytes] | None:
    if result.bare is not None and not on_gpu:
        program = wrappers.standalone(result.bare.call, result.bare.source, result.bare.constants)
        if program is not None:
            return lambda: dump_graph(program, bare, uncompiled, on_gpu)
    bundle = result.bundle
    return None if bundle is None else lambda: dump_graph(Bundle(bundle()), wrapped, uncompiled, on_gpu)
