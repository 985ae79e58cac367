"""Workarounds for faults in the C++ that Inductor writes, and in the index arithmetic behind it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.value_ranges import bound_sympy

from tracer.backends.workarounds.table import Patch, workaround

_CPP = "torch._inductor.codegen.cpp"
Original = Callable[..., Any]


@workaround(Patch(f"{_CPP}:TilingSelect._select_tiling_indices"), issue=196681)
def tile_reductions_on_one_axis(select: Original, selector: Any, bodies: Any, sizes: Any, width: int) -> Any:
    """Where a reduction is tiled on two axes, the last tile stores a whole vector, past the end of the buffer."""
    axes = select(selector, bodies, sizes, width)
    kept, reduced = max(sizes, key=lambda each: len(each[1]))
    is_ragged = len(axes) == 2 and any(size % width != 0 for size in ((*kept, *reduced)[axis] for axis in axes))
    return axes[-1:] if reduced and is_ragged else axes


@workaround(Patch("torch.utils._sympy.functions:ModularIndexing.eval"), before="2.14", issue=187027)
def keep_remainders_nonnegative(simplify: Original, cls: Any, base: Any, divisor: Any, modulus: Any) -> Any:
    """A multiple of the modulus is dropped from a sum whose rest may be negative, where C's remainder differs."""
    simpler = simplify(cls, base, divisor, modulus)
    is_unsure = isinstance(base, sympy.Add) and isinstance(simpler, cls) and not simpler.args[0].is_nonnegative
    return None if is_unsure else simpler


@workaround(Patch("torch._inductor.index_propagation:IndexPropagation.propagate_sympy"))
def counted_values_keep_their_dtype(propagate: Original, handler: Any, name: str, args: Any, kwargs: Any) -> Any:
    """Arithmetic on an `arange` is done on formulas, in which no integer wraps around and no float is rounded."""
    result = propagate(handler, name, args, kwargs)
    if not getattr(result, "is_symbolic", False) or result.value.is_constant() or result.value.dtype.itemsize == 8:
        return result
    values = bound_sympy(result.value.expr, dict(handler.var_to_range))
    low, high = _exact_integers(result.value.dtype)
    return result if low <= values.lower and values.upper <= high else handler.fallback(name, args, kwargs)


def _exact_integers(dtype: torch.dtype) -> tuple[int, int]:
    """The bounds of the range of integers that `dtype` holds exactly."""
    if dtype.is_floating_point:
        return -int(2 / torch.finfo(dtype).eps), int(2 / torch.finfo(dtype).eps)
    return (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


@workaround(Patch(f"{_CPP}:CppScheduling.try_loop_split"), issue=195582)
def split_only_loops_that_divide(split: Original, scheduling: Any, nodes: list[Any]) -> list[Any]:
    """A loop whose index is divided by a number becomes two loops. What is left over after the division is lost."""
    for node in (each for each in nodes if not each.is_reduction()):
        body = node.node.get_default_sizes_body()[1]
        ranges = body.var_ranges
        divisions = (each for index in body.indexing_exprs.values() for each in sympy.sympify(index).find(FloorDiv))
        if any(each.args[0] in ranges and ranges[each.args[0]] % each.args[1] != 0 for each in divisions):
            return nodes
    return split(scheduling, nodes)


@workaround(Patch(f"{_CPP}:CppVecOverrides.expm1"), before="2.14")
def precise_expm1(original: Original, x: Any) -> Any:
    """Inductor writes `expm1` as `exp(x) - 1`, which is 0 for a small `x`."""
    return f"{x}.expm1()" if x.is_vec else original(x)


@workaround(Patch(f"{_CPP}:CppVecOverrides.atanh"), before="2.14")
def precise_atanh(original: Original, x: Any) -> Any:
    """Inductor writes `atanh` as a logarithm of `(1 + x) / (1 - x)`, which is 0 for a small `x`."""
    return f"{x}.atanh()" if x.is_vec else original(x)


@workaround(Patch(f"{_CPP}:CppKernel.cache_dtype_convert"), before="2.13")
def keep_roundings_in_kernels(remember: Original, kernel: Any, *conversion: Any) -> None:
    """After a cast to half precision, the cast back is replaced by the value from before, which was never rounded."""


@workaround(Patch(f"{_CPP}:CppVecOverrides.to_dtype"))
def floats_wrap_into_small_integers(convert: Original, x: Any, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    """Eager keeps the low bits of a float that is out of range. The vector code saturates."""
    if dtype is torch.int8 and x.dtype is not None and x.dtype.is_floating_point:
        wide = convert(x, torch.int32, x.dtype)
        wide.dtype = torch.int32
        return convert(wide, dtype, torch.int32)
    return convert(x, dtype, *args, **kwargs)


def _wrapping(symbol: str, original: Original, a: Any, b: Any) -> Any:
    dtype = getattr(a, "dtype", None)
    if dtype not in (torch.int32, torch.int64) or getattr(b, "dtype", None) is not dtype:
        return original(a, b)
    return f"int{a.dtype.itemsize * 8}_t(uint64_t({a}) {symbol} uint64_t({b}))"


@workaround(Patch(f"{_CPP}:CppOverrides.add"), before="2.14")
def sums_wrap_around(original: Original, a: Any, b: Any) -> Any:
    """The C++ compiler takes it for granted that signed integers don't overflow, and folds `x + 1 > x`."""
    return _wrapping("+", original, a, b)


@workaround(Patch(f"{_CPP}:CppOverrides.sub"), before="2.14")
def differences_wrap_around(original: Original, a: Any, b: Any) -> Any:
    """The C++ compiler takes it for granted that a difference of signed integers doesn't overflow."""
    return _wrapping("-", original, a, b)


@workaround(Patch(f"{_CPP}:CppOverrides.mul"), before="2.14")
def products_wrap_around(original: Original, a: Any, b: Any) -> Any:
    """The C++ compiler takes it for granted that a product of signed integers doesn't overflow."""
    return _wrapping("*", original, a, b)
