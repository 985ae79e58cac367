"""Calls Inductor, and takes its result apart."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._inductor import config, cudagraph_trees
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.output_code import CompiledFxGraph
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule

from tracer.torch_compat import aot_autograd, aten_graphs, higher_order, inductor_faults
from tracer.torch_compat.aot_autograd import aot_context, donate_nothing, needs_wrappers
from tracer.torch_compat.inductor_settings import kernel_settings
from tracer.torch_compat.kernel_batches import building_in_batches

Pass = Callable[[Graph], None]


@dataclass(frozen=True)
class Bare:
    """The generated function of a graph that needs none of AOTAutograd's wrappers. It takes a list."""

    call: Callable[[list[Any]], Any]
    source: str
    constants: dict[str, Any]
    written: tuple[int, ...]
    """The inputs whose version counters a call must raise."""


@dataclass(frozen=True)
class InductorResult:
    call: Callable[..., Any]
    bare: Bare | None
    sources: Callable[[], list[str]]
    """The generated code: that of the forward graph and, if there is one, of the backward."""
    bundle: Callable[[], bytes] | None
    """Gives a pickle of AOTAutograd's cache entry, which has the generated code in it."""


def run_inductor(
    module: GraphModule,
    fakes: Sequence[Any],
    mode: FakeTensorMode,
    options: dict[str, Any],
    passes: dict[str, list[Pass]],
) -> InductorResult:
    """`passes` has the passes for each of Inductor's options that takes custom ones."""
    graphs: list[Any] = []

    def compile_and_keep(*args: Any, **kwargs: Any) -> Any:
        donate_nothing()
        graphs.append(compile_fx_inner(*args, **kwargs))
        return graphs[-1]

    ours = {slot: _AtenPasses(its_passes, option(options, slot)) for slot, its_passes in passes.items()}
    with aot_context(module, mode) as context, building_in_batches(), inductor_faults.avoided():
        call: Any = compile_fx(module, fakes, compile_and_keep, {**options, **ours})
    # On a hit in AOTAutograd's cache, `graphs` and the context stay empty, and the entry has it all.
    entry = getattr(call, "serialize", None)
    innermost = inspect.unwrap(call)
    bare = None
    if isinstance(innermost, CompiledFxGraph) and innermost.fx_kwargs.get("is_inference"):
        metadata = context.fw_metadata or call.serialize().runtime_metadata
        if innermost.current_callable and not needs_wrappers(metadata) and not innermost.torchbind_constants:
            written = tuple(metadata.mutated_graph_handled_indices_seen_by_autograd)
            bare = Bare(innermost.current_callable, innermost.source_code, innermost.constants or {}, written)
    fresh = [graph.source_code for graph in graphs if isinstance(graph, CompiledFxGraph)]

    def sources() -> list[str]:
        if fresh or entry is None:
            return fresh
        halves = (entry().compiled_fw, entry().compiled_bw)
        return [half.result.source_code for half in halves if half is not None]

    return InductorResult(call, bare, sources, entry and (lambda: pickle.dumps(entry())))


def option(options: dict[str, Any], name: str) -> Any:
    """The value that `name` has in a compilation with `options`."""
    return options[name] if name in options else getattr(config, name)


def draws_random_numbers(options: dict[str, Any]) -> bool:
    """Autotuning times its candidates on random inputs."""
    names = ("max_autotune", "max_autotune_gemm", "max_autotune_pointwise", "benchmark_fusion", "benchmark_kernel")
    return any(option(options, name) for name in names)


def begin_cuda_graph_step(devices: Sequence[int]) -> None:
    """Lets CUDA graphs use their memory again, unless a backward pass still needs it."""
    managers = (cudagraph_trees.get_manager(index, create_if_none_exists=False) for index in devices)
    if not any(manager and manager.running_forwards_with_pending_backwards for manager in managers):
        cudagraph_trees.mark_step_begin()


class _AtenPasses(CustomGraphPass):
    """Ours, and then any that the user has configured for the same slot."""

    def __init__(self, passes: Sequence[Pass], users: Any) -> None:
        self.passes = list(passes)
        self.users = list(users) if isinstance(users, (list, tuple)) else [users] if users else []
        # Torch's caches leave these out of their keys.
        self.modes = repr((torch.is_inference_mode_enabled(), kernel_settings()))

    def __call__(self, graph: Graph) -> None:
        for rewrite in (*self.passes, *self.users):
            rewrite(graph)

    def uuid(self) -> Any:
        users = [user.uuid() if isinstance(user, CustomGraphPass) else None for user in self.users]
        if not all(users):
            return None
        code = get_hash_for_files(
            (
                __file__,
                aot_autograd.__file__,
                aten_graphs.__file__,
                inductor_faults.__file__,
                higher_order.__file__,
                *map(inspect.getfile, self.passes),
            )
        )
        return code, [rewrite.__name__ for rewrite in self.passes], self.modes, users
