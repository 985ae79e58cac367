"""Compiles a graph with Inductor."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from tracer.backends import passes
from tracer.backends.aot.backward import with_eager_backward
from tracer.backends.aot.eager_graph import EagerGraph
from tracer.backends.aot.lowering import Lowered, lower
from tracer.backends.aot.splitting import compile_in_parts
from tracer.backends.artifacts import dump_graph
from tracer.backends.calling import CallingConvention, adapt
from tracer.backends.cuda_graphs.static_inputs import mark_static_inputs
from tracer.backends.cuda_graphs.steps import in_steps
from tracer.backends.environment import key_is_complete, own_digest
from tracer.backends.inductor import invoke, wrapper_code
from tracer.backends.inductor.decompositions import Decomposer, eager_kernels_called
from tracer.backends.inductor.options import inductor_options, kernel_settings
from tracer.backends.inductor.stored_code import Bundle
from tracer.backends.isolation import compiling
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.workarounds import Workarounds
from tracer.backends.workarounds.table import Stage
from tracer.ir.graph import devices_of, is_tensor, placeholders, value_of
from tracer.settings import Settings
from tracer.torch_compat.modes import current_modes


def compile_job(job: Job, settings: Settings) -> CompiledGraph:
    _check_inputs(job)
    options = inductor_options(settings.mode, settings.options)
    if not any(device.type == "cuda" for device in devices_of(job.module.graph)):
        # Otherwise Inductor would log that it skips CUDA graphs, and wrap the code all the same.
        options["triton.cudagraphs"] = False
    # A CUDA graph is recorded for the addresses of its parameters.
    may_share = not invoke.option(options, "triton.cudagraphs")
    return compile_in_parts(job, lambda part: _compile(part, settings, options), may_share)


def _compile(job: Job, settings: Settings, users_options: dict[str, Any]) -> CompiledGraph:
    workarounds = Workarounds()
    options = {**workarounds.options(job.module), **users_options}
    devices = devices_of(job.module.graph)
    on_gpu = any(device.type == "cuda" for device in devices)
    cuda_graphs = on_gpu and invoke.option(options, "triton.cudagraphs")
    with compiling(draws=invoke.draws_random_numbers(options)), eager_kernels_called(), workarounds.patches():
        lowered = lower(job, [*passes.ON_TRACED_GRAPH, *workarounds.passes(Stage.TRACED)])
        if cuda_graphs:
            sources = lowered.convention.arguments
            mark_static_inputs(lowered.module, {index for index, source in enumerate(sources) if source in job.static})
        extension = _extension(lowered, workarounds)
        with lowered.grad_mode():
            result = invoke.run_inductor(lowered.module, lowered.fakes, lowered.mode, options, extension)

    def code() -> str:
        return "\n\n".join(result.sources())

    has_eager_draws = bool(invoke.option(options, "fallback_random"))
    uncompiled = EagerGraph.of(job, has_eager_draws)
    if cuda_graphs:
        run = with_eager_backward(adapt(result.call, lowered.convention), uncompiled)
        return CompiledGraph(in_steps(run), code, has_eager_draws=has_eager_draws)
    if result.inner is None:
        convention, call = lowered.convention, result.call
    else:
        convention = _boxed_convention(lowered, result.inner)
        call = wrapper_code.without_input_checks(result.inner.call, result.inner.source)
    storable = key_is_complete(settings) and {device.type for device in devices} <= {"cpu", "cuda"}
    save = _saver(result, lowered.convention, convention, uncompiled, on_gpu) if storable else None
    return CompiledGraph(with_eager_backward(adapt(call, convention), uncompiled), code, save, has_eager_draws)


def _extension(lowered: Lowered, workarounds: Workarounds) -> invoke.Extension:
    slots: dict[str, Any] = {stage.value: workarounds.passes(stage) for stage in Stage if stage is not Stage.TRACED}
    slots[Stage.BEFORE_LOWERING.value] += passes.BEFORE_LOWERING
    # Each version of torch leaves some of its modes out of its own keys.
    identity = repr((own_digest(), [each.name for each in workarounds.all], current_modes(), kernel_settings()))
    return invoke.Extension(slots, Decomposer(lowered.module, workarounds).table, workarounds.partition, identity)


def _check_inputs(job: Job) -> None:
    for node in placeholders(job.module.graph):
        if is_tensor(node) and value_of(node).is_neg:
            raise NotImplementedError(f"Inductor would lose the sign of `{node.name}`: call `.resolve_neg()` on it")


def _boxed_convention(lowered: Lowered, inner: invoke.InnerFunction) -> CallingConvention:
    """The convention for calling `inner` directly, which takes over the work of AOTAutograd's wrappers."""
    sources = lowered.convention.arguments
    differentiable = any(isinstance(fake, torch.Tensor) and fake.requires_grad for fake in lowered.fakes)
    written = (sources[index] for index in inner.written)
    unversioned = lowered.convention.unversioned
    return dataclasses.replace(
        lowered.convention,
        boxed=True,
        written=tuple(source for source in written if isinstance(source, int) and source not in unversioned),
        unversioned=(),
        grad_on=False,
        grad_off=differentiable and torch.is_grad_enabled(),
        autocast_off=torch._C._is_any_autocast_enabled(),
    )


def _saver(
    result: invoke.InductorResult,
    wrapped: CallingConvention,
    boxed: CallingConvention,
    uncompiled: EagerGraph,
    on_gpu: bool,
) -> Callable[[], bytes] | None:
    if result.inner is not None and not on_gpu:
        program = wrapper_code.standalone(result.inner.call, result.inner.source, result.inner.constants)
        if program is not None:
            return lambda: dump_graph(program, boxed, uncompiled, on_gpu)
    bundle = result.bundle
    return None if bundle is None else lambda: dump_graph(Bundle(bundle()), wrapped, uncompiled, on_gpu)
