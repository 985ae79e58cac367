"""Workarounds for operators that Inductor decomposes or lowers wrongly. Most fall back to eager's kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from tracer.backends.passes.editing import operation
from tracer.backends.workarounds.table import (
    Args,
    EagerKernel,
    Keywords,
    Options,
    Patch,
    Replacement,
    Stage,
    workaround,
)
from tracer.ir.graph import dtypes_of
from tracer.ir.operator_facts import arguments_of

_HALF = (torch.float16, torch.bfloat16)
_SMALL_INTEGERS = (torch.uint8, torch.int8, torch.int16)
_EXTREMES = "amax amin aminmax max min argmax argmin"


def _tensors(args: Args) -> list[Tensor]:
    return [each for each in args if isinstance(each, Tensor)]


def _on_cpu(args: Args) -> bool:
    return all(each.device.type == "cpu" for each in _tensors(args))


@workaround(Options())
def round_each_half_precision_result(module: GraphModule) -> Keywords:
    """Fused kernels keep half-precision intermediates in float32, so an overflow or a deliberate rounding is lost."""
    return {"emulate_precision_casts": True} if not dtypes_of(module).isdisjoint(_HALF) else {}


@workaround(EagerKernel("avg_pool2d_backward avg_pool3d_backward"), issue=198119)
def avg_pool_backward_with_ceil_mode(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Inductor divides a cut-off window by the whole kernel's size."""
    return bool(arguments_of(op, args, kwargs)["ceil_mode"])


@workaround(EagerKernel("div floor_divide remainder"), issue=197895)
def floor_division_of_floats(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Inductor rounds the quotient before it takes the floor, so `1.0 // 0.1` would be 10. Torch's kernel gives 9."""
    has_floats = any(isinstance(each, float) or (torch.is_tensor(each) and each.is_floating_point()) for each in args)
    return has_floats and (op._opname != "div" or kwargs.get("rounding_mode") is not None)


@workaround(EagerKernel("fmod"), issue=186875)
def remainder_in_half_precision(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Eager rounds a Python number to the tensor's precision first."""
    return args[0].dtype in _HALF


@workaround(Replacement("eq ne lt le gt ge"), before="2.13")
def comparisons_in_half_precision(op: OpOverload, x: Tensor, other: Any) -> Any:
    """Eager rounds a Python number to the tensor's precision first."""
    if x.dtype not in _HALF or type(other) not in (int, float):
        return NotImplemented
    with _disable_current_modes():
        rounded = torch.tensor(other, dtype=torch.float64, device="cpu").to(x.dtype).item()
    return op(x, rounded)


@workaround(EagerKernel(f"{_EXTREMES} prod"), issue=191499)
def extremes_of_small_integers(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """The C++ loads fewer elements than a vector has lanes, and reduces all lanes. It can't order booleans."""
    gives_indices = "arg" in op._opname or op._overloadname == "dim"
    return _on_cpu(args) and (args[0].dtype in _SMALL_INTEGERS or (args[0].dtype is torch.bool and gives_indices))


@workaround(EagerKernel("argmax argmin"), issue=197739)
def flat_position_of_an_extreme(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Inductor may reorder the loops of a reduction over several dimensions, and counts positions in its own order."""
    return args[0].dim() > 1 and arguments_of(op, args, kwargs)["dim"] is None


@workaround(EagerKernel("abs sign sgn pow fmod div"), issue=187018)
def arithmetic_that_widens_small_integers(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """C++ gives an `int` or a `double` for these, so what is fused with them doesn't wrap around."""
    is_true_division = op._opname == "div" and kwargs.get("rounding_mode") is None
    return _on_cpu(args) and not is_true_division and all(each.dtype in _SMALL_INTEGERS for each in _tensors(args))


@workaround(Replacement("var std"), issue=197089)
def variance_in_double_precision(op: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Eager's CPU kernel sums the squares in float64, where they neither overflow nor vanish."""
    if x.device.type != "cpu" or x.dtype not in (torch.float32, torch.bfloat16):
        return NotImplemented
    return op(x.double(), *args, **kwargs).to(x.dtype)


@workaround(EagerKernel("var_mean std_mean native_layer_norm native_group_norm", only_by_name=True))
def mean_beside_a_variance(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """With an infinity among the values, eager's running mean is NaN where Inductor's sum is infinite."""
    return True


@workaround(Replacement("addmm addmv baddbmm"), issue=196596)
def addend_that_is_ignored(op: OpOverload, addend: Tensor, *factors: Tensor, **scales: Any) -> Any:
    """With `beta=0` the addend isn't read, and is often `torch.empty`. Inductor may compute `0 * addend`."""
    if not (isinstance(beta := scales.get("beta"), (int, float)) and beta == 0):
        return NotImplemented
    return op(torch.zeros_like(addend), *factors, **scales)


@workaround(EagerKernel("mm bmm addmm baddbmm addmv mv dot lerp ldexp"))
def products_of_integers(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """These decompositions are meant for floats. A sum in them widens integers, and booleans can't be subtracted."""
    return not args[0].is_floating_point() and not args[0].is_complex()


@workaround(EagerKernel("any all"))
def truth_of_bytes(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """For `uint8` eager gives `uint8`, and Inductor `bool`."""
    return args[0].dtype is torch.uint8


@workaround(EagerKernel("sum prod cumsum cumprod"), before="2.14", issue=197106)
def reductions_to_narrow_integers(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Inductor writes C++ for these that doesn't compile, or that adds up lanes which it hasn't loaded."""
    return kwargs.get("dtype") in (torch.bool, *_SMALL_INTEGERS)


@workaround(EagerKernel("sinh cosh asinh acosh"))
def hyperbolic_functions_of_large_values(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """The vector routines that Inductor calls overflow on the way to a finite result."""
    return _on_cpu(args)


@workaround(EagerKernel("convolution"))
def transposed_convolution_in_half_precision(op: OpOverload, args: Args, kwargs: Keywords) -> bool:
    """Inductor picks another layout, and so a kernel that rounds its partial sums in another way."""
    return _on_cpu(args) and args[0].dtype in _HALF and bool(arguments_of(op, args, kwargs)["transposed"])


@workaround(Stage.TRACED, for_aot_eager=True)
def margin_losses_stay_whole(graph: Graph) -> None:
    """AOTAutograd runs these losses as Python decompositions, which check no target and make NaN of an infinity."""
    for node in graph.nodes:
        if node.op == "call_function" and operation(node)[0] in ("multi_margin_loss", "multilabel_margin_loss"):
            node.target, node.args = _on_cpp_kernels, (operation(node)[0], *node.args)


def _on_cpp_kernels(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with no_python_dispatcher():
        return getattr(torch.ops.aten, name)(*args, **kwargs)


@workaround(Patch("torch._inductor.lowering:check"))
def no_warning_about_torchs_own_code(check: Callable[..., None], condition: Any, message: Any, *kind: Any) -> None:
    """The lowering of `diagonal` calls a function that torch has deprecated, and the user gets the FutureWarning."""
    torch._check(condition, message)


@workaround(Patch("torch._inductor.lowering:_warn_complex_not_supported"))
def no_warning_about_complex_numbers(warn: Callable[[], None]) -> None:
    """Inductor warns that complex operators run on eager's kernels. Many others do, and plain Python doesn't warn."""
