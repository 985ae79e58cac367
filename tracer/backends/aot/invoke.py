"""Calls AOTAutograd, and reads what it found out about a graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_node_safe
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule

from tracer.backends.aot.node import NodeSignature, Seed
from tracer.backends.retention import fx_sources_not_retained
from tracer.ir.graph import all_nodes
from tracer.ir.operator_facts import is_custom
from tracer.torch_compat.user_kernels import overridden_operators

Partitioner = Callable[[Callable[[], Any], GraphModule, int], Any]
"""Is given a function that splits the joint graph, that graph and its result count. Returns forward and backward."""

_SETTINGS = {
    # A backward that is compiled on its first use could fail there, or add guards that nobody checks.
    "force_non_lazy_backward_lowering": True,
    # A backward that overwrites its saved tensors can't serve `retain_graph=True`.
    "donated_buffer": False,
    # `backward()` belongs outside `torch.autocast`.
    "backward_pass_autocast": "off",
    # With this, a cache entry holds the generated code itself, so that it can be stored elsewhere.
    "bundled_autograd_cache": True,
}


@contextlib.contextmanager
def aot_context(module: GraphModule, mode: FakeTensorMode) -> Iterator[TracingContext]:
    context = TracingContext(mode)
    caching = {} if _calls_only_torch(module) and _subgraphs_can_be_cached(module) else {"enable_autograd_cache": False}
    with tracing(context), config.patch({**_SETTINGS, **caching}), fx_sources_not_retained():
        yield context


def _calls_only_torch(module: GraphModule) -> bool:
    """Whether no operator is custom or overridden. A cache key has the name of one, but not its backward or body."""
    return not overridden_operators() and not any(is_custom(node.target) for node in all_nodes(module))


def _subgraphs_can_be_cached(module: GraphModule) -> bool:
    """Whether subgraphs call only torch's functions, as a cache key just names them. Torch checks the outer graph."""
    try:
        for subgraph in module.modules():
            if subgraph is not module and isinstance(subgraph, GraphModule):
                for node in subgraph.graph.nodes:
                    check_node_safe(node)
    except BypassAOTAutogradCache:
        return False
    return True


def donate_nothing() -> None:
    """Clears the donated buffers, or backward would refuse `retain_graph=True`. Call it from AOTAutograd's compiler."""
    metadata: Any = TracingContext.get().fw_metadata
    metadata.bw_donated_idxs = []


def trace_to_aten(
    module: GraphModule, fakes: Sequence[Any], mode: FakeTensorMode, partitioner: Partitioner
) -> tuple[Callable[..., Any], list[GraphModule]]:
    """A function that does what `module` does, and the ATen graphs that it runs."""
    graphs = []

    def keep(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        donate_nothing()
        graphs.append(graph)

        def run(*args: Any) -> Any:
            # Otherwise a result could be a view that was made with grad mode off, which can't be written to later.
            with torch._C._AutoDispatchBelowADInplaceOrView():
                return graph(*args)

        return make_boxed_func(run)

    def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        split = functools.partial(min_cut_rematerialization_partition, joint, *args, **kwargs)
        return partitioner(split, joint, kwargs["num_fwd_outputs"])

    with aot_context(module, mode), config.patch(unlift_effect_tokens=True):
        call = aot_module_simplified(
            module,
            fakes,
            keep,  # type: ignore[arg-type]
            partition_fn=partition,
            keep_inference_input_mutations=True,
        )
    return call, graphs


def needs_wrappers(metadata: Any) -> bool:
    """Whether an inference graph leaves more to AOTAutograd's wrappers than grad mode, autocast and versions."""
    return bool(
        metadata.num_outputs_aliased
        or metadata.num_intermediate_bases
        or metadata.num_mutated_inp_runtime_indices
        or metadata.tokens
        or metadata.is_rng_op_functionalized
        or metadata.grad_enabled_mutation not in (None, torch.is_grad_enabled())
    )


def node_signature(metadata: Any, unreached_inputs: Sequence[int]) -> NodeSignature | None:
    """The signature of a graph with a backward, or None if that needs more than `node.py` does."""
    is_special = (
        needs_wrappers(metadata)
        or metadata.num_backward_tokens
        or metadata.num_graphsafe_rng_states
        or metadata.num_tensors_saved_with_no_vc_check
        or metadata.num_opaque_objects_saved_for_bw
        or metadata.indices_of_inputs_that_requires_grad_with_mutations_in_bw
    )
    tensors = {at: info for at, info in enumerate(metadata.output_info) if issubclass(info.raw_type, torch.Tensor)}
    seeded = [at for at, info in tensors.items() if info.requires_grad]
    if is_special or len(seeded) != len(metadata.subclass_tangent_meta):
        return None
    layouts = [each.memory_format for each in metadata.subclass_tangent_meta]
    return NodeSignature(
        results=metadata.num_outputs,
        saved_numbers=metadata.num_symints_saved_for_bw,
        seeds=tuple(Seed(at, x.memory_format, tuple(x.stride or ())) for at, x in zip(seeded, layouts, strict=True)),
        without_history=tuple(at for at in tensors if at not in seeded),
        views=tuple(metadata.unsafe_view_out_indices),
        unreached_inputs=tuple(unreached_inputs),
    )
