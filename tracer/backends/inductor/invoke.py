"""Calls Inductor's `compile_fx`, and extracts the callable, the generated code and the cache entry."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, CustomPartitionerFn
from torch._inductor.output_code import CompiledFxGraph
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule

from tracer.backends.aot.invoke import Partitioner, aot_context, donate_nothing, needs_wrappers, node_signature
from tracer.backends.aot.node import BoxedCall, NodeSignature
from tracer.backends.patching import patched
from tracer.backends.retention import inductor_modules_not_retained

Pass = Callable[[Graph], None]


class Half(NamedTuple):
    """The generated code of a forward or of a backward."""

    call: BoxedCall
    source: str
    constants: dict[str, Any]


@dataclass(frozen=True)
class InnerCode:
    """The generated code of a graph that needs none of AOTAutograd's wrappers."""

    halves: list[Half]
    """The forward, and the backward if there is one."""
    signature: NodeSignature | None
    written: tuple[int, ...]
    """The inputs whose version counters a call must raise."""


@dataclass(frozen=True)
class InductorResult:
    """What one run of Inductor has produced."""

    call: Callable[..., Any]
    inner: InnerCode | None
    sources: list[str]
    """The generated code: that of the forward graph and, if there is one, of the backward."""
    bundle: Callable[[], bytes] | None
    """Gives a pickle of AOTAutograd's cache entry, which has the generated code in it."""


@dataclass(frozen=True)
class Extension:
    """The passes, decompositions and partitioner that the tracer adds to a run of Inductor."""

    passes: dict[str, list[Pass]]
    """The passes, by the name of the Inductor option that takes them."""
    decompositions: Callable[[], dict[Any, Callable[..., Any]]]
    partitioner: Partitioner
    identity: str
    """A string for the keys of torch's caches, which must cover all else that the result depends on."""


def run_inductor(
    module: GraphModule,
    fakes: Sequence[Any],
    mode: FakeTensorMode,
    options: dict[str, Any],
    extension: Extension,
) -> InductorResult:
    """Compiles a graph. The caller is inside `building_in_batches()`, whose end builds the C++ kernels."""
    graphs: list[CompiledFxGraph] = []
    wrappers: list[tuple[Any, Any]] = []

    def compile_half(*args: Any, **kwargs: Any) -> Any:
        donate_nothing()
        kwargs.pop("get_decomp_fn", None)  # Our table is for tracing. Lowering would take it for work left undone.
        return compile_fx_inner(*args, **kwargs)

    # Torch takes these two steps whether it has compiled the graph or has found it in one of its caches.
    def note_graph(original: Any, graph: CompiledFxGraph, *args: Any, **kwargs: Any) -> Any:
        graphs.append(graph)
        return original(graph, *args, **kwargs)

    def note_wrapper(original: Any, wrapper: Any, *args: Any, runtime_metadata: Any) -> Any:
        wrappers.append((wrapper, runtime_metadata))
        return original(wrapper, *args, runtime_metadata=runtime_metadata)

    ours: dict[str, Any] = {
        slot: _AtenPasses(passes, option(options, slot), extension.identity)
        for slot, passes in extension.passes.items()
    }
    ours["custom_partitioner_fn"] = _Partitioner(extension, option(options, "custom_partitioner_fn"))
    with config.patch(options):
        decompositions = extension.decompositions()
    with (
        aot_context(module, mode),
        inductor_modules_not_retained(),
        patched("torch._inductor.output_code:CompiledFxGraph.post_compile", note_graph),
        patched("torch._functorch._aot_autograd.runtime_wrappers:RuntimeWrapper.post_compile", note_wrapper),
    ):
        call: Any = compile_fx(module, fakes, compile_half, {**options, **ours}, decompositions)
    entry = getattr(call, "serialize", None)
    inner = _inner_code(call, graphs, *wrappers[0]) if len(wrappers) == 1 else None
    return InductorResult(call, inner, [each.source_code for each in graphs], entry and (lambda: pickle.dumps(entry())))


def _inner_code(call: Any, graphs: list[Any], wrapper: Any, metadata: Any) -> InnerCode | None:
    if not all(each.current_callable and not each.torchbind_constants for each in graphs):
        return None
    if wrapper.trace_joint:
        signature = node_signature(metadata, wrapper.indices_of_inps_to_detach)
        is_pair = [bool(each.fx_kwargs.get("is_backward")) for each in graphs] == [False, True]
        if signature is None or not is_pair or any(set(each.device_types) - {"cpu"} for each in graphs):
            return None
    elif len(graphs) == 1 and inspect.unwrap(call) is graphs[0] and not needs_wrappers(metadata):
        signature = None
    else:
        return None
    halves = [Half(each.current_callable, each.source_code, each.constants or {}) for each in graphs]
    return InnerCode(halves, signature, tuple(metadata.mutated_graph_handled_indices_seen_by_autograd))


def option(options: dict[str, Any], name: str) -> Any:
    """The value that `name` has in a compilation with `options`."""
    return options[name] if name in options else getattr(config, name)


def draws_random_numbers(options: dict[str, Any]) -> bool:
    """Whether compiling draws random numbers, as autotuning does to time its candidates on random inputs."""
    names = ("max_autotune", "max_autotune_gemm", "max_autotune_pointwise", "benchmark_fusion", "benchmark_kernel")
    return any(option(options, name) for name in names)


class _AtenPasses(CustomGraphPass):
    """Runs our passes, and then any that the user has configured for the same Inductor option."""

    def __init__(self, passes: Sequence[Pass], users: Any, identity: str) -> None:
        self.passes, self.identity = list(passes), identity
        self.users = list(users) if isinstance(users, (list, tuple)) else [users] if users else []

    def __call__(self, graph: Graph) -> None:
        for rewrite in (*self.passes, *self.users):
            rewrite(graph)

    def uuid(self) -> Any:
        users = [user.uuid() if isinstance(user, CustomGraphPass) else None for user in self.users]
        return (self.identity, users) if all(users) else None


class _Partitioner(CustomPartitionerFn):
    """Runs our partitioner around the user's, or around torch's min-cut partitioner."""

    def __init__(self, extension: Extension, users: Any) -> None:
        self.partitioner, self.identity, self.users = extension.partitioner, extension.identity, users

    def __call__(self, gm: GraphModule, joint_inputs: Sequence[object], **kwargs: Any) -> Any:
        split = functools.partial(self.users or min_cut_rematerialization_partition, gm, joint_inputs, **kwargs)
        return self.partitioner(split, gm, kwargs["num_fwd_outputs"])

    def uuid(self) -> Any:
        return self.identity if self.users is None else self.users.uuid() and (self.identity, self.users.uuid())
