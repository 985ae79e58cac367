"""Compiles the parts of a graph with Inductor."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config

from tracer import progress
from tracer.backends.aot.backward import with_eager_backward
from tracer.backends.aot.eager_graph import EagerGraph
from tracer.backends.aot.lowering import Lowered, lower
from tracer.backends.aot.node import BoxedCall, differentiable
from tracer.backends.artifacts import InductorArtifact
from tracer.backends.calling import CallingConvention, adapt
from tracer.backends.cuda_graphs.static_inputs import mark_static_inputs
from tracer.backends.cuda_graphs.steps import in_steps
from tracer.backends.environment import gpus, key_is_complete, own_digest
from tracer.backends.inductor import invoke, wrapper_code
from tracer.backends.inductor.decompositions import Decomposer, eager_kernels_called
from tracer.backends.inductor.kernel_batches import building_in_batches
from tracer.backends.inductor.lowerings import our_lowerings
from tracer.backends.inductor.options import inductor_options, kernel_settings, uses_cuda_graphs
from tracer.backends.inductor.provenance import kernels_commented, number_nodes, numbering_of
from tracer.backends.inductor.shortcuts import taking_shortcuts
from tracer.backends.inductor.stored_code import Bundle, StandaloneCode, StandalonePair
from tracer.backends.isolation import compiling
from tracer.backends.job import CompiledGraph, Job
from tracer.backends.passes.order import BEFORE_LOWERING, ON_TRACED_GRAPH
from tracer.backends.workarounds import Workarounds
from tracer.backends.workarounds.table import Stage
from tracer.events import GeneratedCode
from tracer.ir.graph import devices_of, is_tensor, placeholders, value_of
from tracer.settings import Settings
from tracer.torch_compat.modes import current_modes
from tracer.torch_compat.processor import processor


def compile_jobs(jobs: Sequence[Job], settings: Settings) -> list[CompiledGraph]:
    workarounds, finished = Workarounds(), dict[int, tuple[Lowered, invoke.InductorResult]]()
    options = [_options_for(job, settings, workarounds) for job in jobs]
    # Options decide the C++ compiler's flags, so only jobs with the same ones share a run of it.
    for shared in [each for at, each in enumerate(options) if each not in options[:at]]:
        with (
            compiling(draws=invoke.draws_random_numbers(shared)),
            our_lowerings(),
            eager_kernels_called(),
            workarounds.patches(),
            taking_shortcuts(),
            config.patch(shared),
            kernels_commented(),
            building_in_batches(),
        ):
            for at in (at for at, each in enumerate(options) if each == shared):
                if len(jobs) > 1:
                    progress.note(f"compiling part {len(finished) + 1} of {len(jobs)} with inductor")
                finished[at] = _generate_code(jobs[at], shared, workarounds)
    return [_package(job, settings, options[at], *finished[at]) for at, job in enumerate(jobs)]


def _options_for(job: Job, settings: Settings, workarounds: Workarounds) -> dict[str, Any]:
    options = {**workarounds.options(job.module), **inductor_options(settings.mode, settings.options)}
    # Without a GPU, Inductor would log that it skips CUDA graphs, and wrap the code all the same.
    return {**options, "triton.cudagraphs": uses_cuda_graphs(settings, devices_of(job.module.graph))}


def _generate_code(
    job: Job, options: dict[str, Any], workarounds: Workarounds
) -> tuple[Lowered, invoke.InductorResult]:
    _check_inputs(job)
    lowered = lower(job, [*ON_TRACED_GRAPH, *workarounds.passes(Stage.TRACED)], on_copy=number_nodes)
    if options["triton.cudagraphs"]:
        sources = lowered.convention.arguments
        mark_static_inputs(lowered.module, {index for index, source in enumerate(sources) if source in job.static})
    extension = _extension(job, lowered, workarounds)
    with lowered.grad_mode():
        return lowered, invoke.run_inductor(lowered.module, lowered.fakes, lowered.mode, options, extension)


def _package(
    job: Job, settings: Settings, options: dict[str, Any], lowered: Lowered, result: invoke.InductorResult
) -> CompiledGraph:
    """Wraps generated code, whose kernels are built by now, into a CompiledGraph."""
    code = [GeneratedCode(source) for source in result.sources].copy
    has_eager_draws = bool(invoke.option(options, "fallback_random"))
    uncompiled = EagerGraph.of(job, has_eager_draws)
    if options["triton.cudagraphs"]:
        run = with_eager_backward(adapt(result.call, lowered.convention), uncompiled)
        return CompiledGraph(in_steps(run), code, has_eager_draws=has_eager_draws)
    checked = _inputs_to_check(job, lowered)
    convention, call = lowered.convention, result.call
    if result.inner is not None:
        convention, call = _boxed_convention(lowered, result.inner), _boxed_call(result.inner, checked)
    run = with_eager_backward(adapt(call, convention), uncompiled)

    kinds = {device.type for device in devices_of(job.module.graph)}
    if not key_is_complete(settings) or kinds - {"cpu", "cuda"}:
        return CompiledGraph(run, code, None, has_eager_draws)
    on_gpu, bundle, wrapped = "cuda" in kinds, result.bundle, lowered.convention
    standalone = None if on_gpu or result.inner is None else _standalone(result.inner, checked)

    def save() -> InductorArtifact:
        if standalone is not None:
            return InductorArtifact(standalone, convention, uncompiled.storable(), None)
        assert bundle is not None
        return InductorArtifact(Bundle(bundle()), wrapped, uncompiled.storable(), gpus() if on_gpu else None)

    return CompiledGraph(run, code, save if standalone or bundle else None, has_eager_draws)


def _extension(job: Job, lowered: Lowered, workarounds: Workarounds) -> invoke.Extension:
    slots: dict[str, Any] = {stage.value: workarounds.passes(stage) for stage in Stage if stage is not Stage.TRACED}
    slots[Stage.BEFORE_LOWERING.value] += BEFORE_LOWERING
    # Each version of torch leaves some of its modes out of its own keys.
    names = [each.name for each in workarounds.all]
    identity = repr(
        (own_digest(), names, current_modes(), kernel_settings(), processor(), numbering_of(job.module.graph))
    )
    return invoke.Extension(slots, Decomposer(lowered.module, workarounds).table, workarounds.partition, identity)


def _check_inputs(job: Job) -> None:
    for node in placeholders(job.module.graph):
        if is_tensor(node) and value_of(node).is_neg:
            raise NotImplementedError(f"Inductor would lose the sign of `{node.name}`: call `.resolve_neg()` on it")


def _boxed_convention(lowered: Lowered, inner: invoke.InnerCode) -> CallingConvention:
    """The convention for calling `inner` directly, which takes over the work of AOTAutograd's wrappers."""
    sources = lowered.convention.arguments
    requires_grad = any(isinstance(fake, torch.Tensor) and fake.requires_grad for fake in lowered.fakes)
    has_backward = inner.signature is not None
    written = (sources[index] for index in inner.written)
    unversioned = lowered.convention.unversioned
    return dataclasses.replace(
        lowered.convention,
        boxed=True,
        written=tuple(source for source in written if isinstance(source, int) and source not in unversioned),
        unversioned=(),
        grad_on=has_backward and lowered.convention.grad_on,
        grad_off=not has_backward and requires_grad and torch.is_grad_enabled(),
        autocast_off=torch._C._is_any_autocast_enabled(),
    )


def _inputs_to_check(job: Job, lowered: Lowered) -> tuple[wrapper_code.Checked, wrapper_code.Checked]:
    """For the forward and the backward.

    Guards check a whole graph's inputs, but not what one part hands to the next. And before a backward from outside,
    the program or a hook may have changed a saved tensor.
    """
    unguarded = {at for at, node in enumerate(placeholders(job.module.graph)) if "is_unguarded" in node.meta}
    forward = {at for at, source in enumerate(lowered.convention.arguments) if source in unguarded}
    return forward, None if job.history_escapes else ()


def _boxed_call(inner: invoke.InnerCode, checked: Sequence[wrapper_code.Checked]) -> BoxedCall:
    calls = [wrapper_code.with_fewer_checks(*half[:2], each) for half, each in zip(inner.halves, checked, strict=False)]
    return calls[0] if inner.signature is None else differentiable(calls[0], calls[1], inner.signature)


def _standalone(
    inner: invoke.InnerCode, checked: Sequence[wrapper_code.Checked]
) -> StandaloneCode | StandalonePair | None:
    forward = wrapper_code.standalone(*inner.halves[0], checked[0])
    if forward is None or inner.signature is None:
        return forward
    backward = wrapper_code.standalone(*inner.halves[1], checked[1])
    return backward and StandalonePair(forward, backward, inner.signature)
