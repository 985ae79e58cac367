"""Calls Inductor's `compile_fx`, and extracts the callable, the generated code and the cache entry."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, CustomPartitionerFn
from torch._inductor.output_code import CompiledFxGraph
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule

from tracer.backends.aot.invoke import Partitioner, aot_context, donate_nothing, needs_wrappers
from tracer.backends.inductor.kernel_batches import building_in_batches
from tracer.backends.retention import inductor_modules_not_retained

Pass = Callable[[Graph], None]


@dataclass(frozen=True)
class InnerFunction:
    """The generated function of a graph that needs none of AOTAutograd's wrappers. It takes a list."""

    call: Callable[[list[Any]], Any]
    source: str
    constants: dict[str, Any]
    written: tuple[int, ...]
    """The inputs whose version counters a call must raise."""


@dataclass(frozen=True)
class InductorResult:
    """What one run of Inductor has produced."""

    call: Callable[..., Any]
    inner: InnerFunction | None
    sources: Callable[[], list[str]]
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
    graphs: list[Any] = []

    def compile_and_keep(*args: Any, **kwargs: Any) -> Any:
        donate_nothing()
        kwargs.pop("get_decomp_fn", None)  # Our table is for tracing. Lowering would take it for work left undone.
        graphs.append(compile_fx_inner(*args, **kwargs))
        return graphs[-1]

    ours: dict[str, Any] = {
        slot: _AtenPasses(passes, option(options, slot), extension.identity)
        for slot, passes in extension.passes.items()
    }
    ours["custom_partitioner_fn"] = _Partitioner(extension, option(options, "custom_partitioner_fn"))
    with config.patch(options):
        decompositions = extension.decompositions()
    with aot_context(module, mode) as context, building_in_batches(), inductor_modules_not_retained():
        call: Any = compile_fx(module, fakes, compile_and_keep, {**options, **ours}, decompositions)
    # On a hit in AOTAutograd's cache, `graphs` and the context stay empty, and the entry has it all.
    entry = getattr(call, "serialize", None)
    innermost = inspect.unwrap(call)
    inner = None
    if isinstance(innermost, CompiledFxGraph) and innermost.fx_kwargs.get("is_inference"):
        metadata = context.fw_metadata or call.serialize().runtime_metadata
        if innermost.current_callable and not needs_wrappers(metadata) and not innermost.torchbind_constants:
            written = tuple(metadata.mutated_graph_handled_indices_seen_by_autograd)
            inner = InnerFunction(innermost.current_callable, innermost.source_code, innermost.constants or {}, written)
    fresh = [graph.source_code for graph in graphs if isinstance(graph, CompiledFxGraph)]

    def sources() -> list[str]:
        if fresh or entry is None:
            return fresh
        halves = (entry().compiled_fw, entry().compiled_bw)
        return [half.result.source_code for half in halves if half is not None]

    return InductorResult(call, inner, sources, entry and (lambda: pickle.dumps(entry())))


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
