"""Spares Inductor work whose outcome is known: it would repeat itself, or find nothing."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import sympy
from torch._inductor import config
from torch._inductor.utils import op_dtype_propagation_rules

from tracer.backends.aot.aten_graphs import name_of
from tracer.backends.patching import patched
from tracer.ir.strides import convolves_channels_first
from tracer.torch_compat.versions import torch_build

Original = Callable[..., Any]
_JOINT_PASSES = "torch._inductor.fx_passes.joint_graph"


@contextlib.contextmanager
def taking_shortcuts() -> Iterator[None]:
    with (
        _dtype_rules_set_up_once(),
        patched("torch._inductor.codecache:torch_key", _torch_key),
        patched("torch._functorch._aot_autograd.autograd_cache:torch_key", _torch_key),
        patched("torch._inductor.compile_fx:joint_graph_passes", _joint_passes),
        patched("torch._C:_select_conv_backend", _convolution_kernel),
        patched("torch._inductor.sizevars:stride_at", _stride_at),
        patched("torch._inductor.codegen.cpp:stride_at", _stride_at),
        patched("torch._inductor.scheduler:Scheduler.can_fuse", _can_fuse),
    ):
        yield


def _dtype_rules_set_up_once() -> contextlib.AbstractContextManager[None]:
    """The table of dtype rules is a singleton, but is filled anew for each operation of each kernel."""
    rules_seen = -1

    def fill(original: Callable[[Any], None], table: Any) -> None:
        nonlocal rules_seen
        if rules_seen != len(op_dtype_propagation_rules):
            original(table)
            rules_seen = len(op_dtype_propagation_rules)

    return patched("torch._inductor.dtype_propagation:DtypePropagationOpsHandler.__init__", fill)


def _torch_key(original: Original) -> bytes:
    """For its caches, Inductor reads and hashes all of torch's source. This is how our own cache knows a build."""
    return hashlib.sha256(repr(torch_build()).encode()).digest()


def _joint_passes(run: Original, module: Any, *args: Any, **kwargs: Any) -> Any:
    """The patterns that are slow to set up are for attention, which needs a `bmm`, and for products on a GPU."""
    if any(name_of(node) == "bmm" or not getattr(node.meta.get("val"), "is_cpu", True) for node in module.graph.nodes):
        return run(module, *args, **kwargs)
    with patched(f"{_JOINT_PASSES}:lazy_init", lambda *args, **kwargs: None):
        return run(module, *args, **kwargs)


def _convolution_kernel(select: Original, input: Any, weight: Any, *args: Any, **kwargs: Any) -> Any:
    """The fake kernel guards the sizes that pick a real one, only to learn a layout that here is the same for all."""
    if not convolves_channels_first((input, weight)):
        return select(input, weight, *args, **kwargs)
    with input.fake_mode.shape_env.suppress_guards():
        return select(input, weight, *args, **kwargs)


def _stride_at(stride_at: Original, index: sympy.Expr, variable: sympy.Symbol) -> Any:
    """An index is mostly linear, and then shows its stride. Inductor has sympy simplify a difference, which is slow."""
    terms = [term.as_independent(variable, as_Add=False) for term in sympy.Add.make_args(index) if term.has(variable)]
    if all(dependent == variable for _, dependent in terms):
        return sympy.Add(*(factor for factor, _ in terms))
    return stride_at(index, variable)


def _can_fuse(can_fuse: Original, scheduler: Any, first: Any, second: Any, *args: Any, **kwargs: Any) -> bool:
    """Independent CPU loops gain nothing from fusion if they share only scalars, as an optimizer's share its rate.

    Inductor would weigh each pair of them, in each of its rounds.
    """
    if first.is_cpu() and not config.aggressive_fusion and second.ancestors.isdisjoint(first.get_operation_names()):
        if first.read_writes.buffer_names().isdisjoint(second.read_writes.buffer_names()):
            return False
    return can_fuse(scheduler, first, second, *args, **kwargs)
