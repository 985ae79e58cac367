"""Torch equivalents of NumPy's ufuncs, reductions and products. `equivalents.py` says how they are called."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tracer.semantics.numpy.equivalents import WorkingDtype, cast, implements, number, specialise
from tracer.semantics.numpy.layout import nonzero

DType = torch.dtype


def elementwise(operator: Callable[..., Tensor], dtype: DType, /, *operands: Any) -> Tensor:
    return operator(*[cast(operand, dtype) for operand in operands])


def _absolute(x: Tensor) -> Tensor:
    return x if x.dtype is torch.bool else x.abs()


def _sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())


def _rounded(operator: Callable[[Tensor], Tensor], dtype: DType, x: Any, /) -> Tensor:
    return operator(cast(x, dtype)) if dtype.is_floating_point else cast(x, dtype)


def _dividing(operator: Callable[..., Tensor], dtype: DType, left: Any, right: Any, /) -> Tensor:
    """An integer divided by zero gives zero, and the least one divided by -1 wraps. Both would trap in torch."""
    a, b = cast(left, dtype), cast(right, dtype)
    if dtype.is_floating_point or (type(right) is int and right > 0):
        return operator(a, b)
    is_special = (b == 0) | (b == -1) if dtype.is_signed else b == 0
    special = a * b if operator is torch.floor_divide else torch.zeros_like(a)
    return torch.where(is_special, special, operator(a, torch.where(is_special, 1, b)))


_SAME_NAME = """
    add subtract multiply divide negative square sqrt exp exp2 expm1 log log2 log10 log1p logaddexp hypot
    sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh deg2rad rad2deg copysign
    maximum minimum fmax fmin logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
"""
_ELEMENTWISE: dict[str, Any] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{"absolute": _absolute, "fabs": torch.abs, "sign": _sign, "invert": torch.bitwise_not},
    **{"radians": torch.deg2rad, "degrees": torch.rad2deg},
    **{"left_shift": torch.bitwise_left_shift, "right_shift": torch.bitwise_right_shift},
}
_TESTS = {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_TESTS |= {name: name for name in ("isnan", "isinf", "isfinite", "signbit")}
for _name, _operator in _ELEMENTWISE.items():
    implements(_name, leading=(_operator,))(elementwise)
for _name, _torch_name in _TESTS.items():
    implements(_name, leading=(getattr(torch, _torch_name),), working_dtype=WorkingDtype.OF_OPERANDS)(elementwise)
for _name, _torch_name in {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round"}.items():
    implements(_name, leading=(getattr(torch, _torch_name),))(_rounded)
for _name in ("floor_divide", "remainder", "fmod"):
    implements(_name, leading=(getattr(torch, _name),))(_dividing)


@implements("reciprocal")
def _reciprocal(dtype: DType, x: Any, /) -> Tensor:
    if not dtype.is_floating_point:
        raise NotImplementedError("the reciprocal of an integer zero differs")
    return cast(x, dtype).reciprocal()


@implements("power")
def _power(dtype: DType, base: Any, exponent: Any, /) -> Tensor:
    if isinstance(exponent, (int, float)):
        if not dtype.is_floating_point and specialise(exponent) < 0:
            raise NotImplementedError("torch refuses a negative power of integers even if there are none")
        return cast(base, dtype) ** (exponent if dtype.is_floating_point else number(specialise(exponent), dtype))
    if not dtype.is_floating_point:
        raise NotImplementedError("a negative power of an integer is an error in NumPy alone")
    return cast(base, dtype) ** cast(exponent, dtype)


@implements("around", "__round__", both="round")
def _round(dtype: DType, /, a: Any, decimals: int = 0) -> Tensor:
    if dtype.is_floating_point and decimals == 0:
        return cast(a, dtype).round()
    if decimals < 0 or dtype is torch.float16:
        raise NotImplementedError("torch rounds these digits in another way")
    return cast(a, dtype).round(decimals=decimals) if dtype.is_floating_point else cast(a, dtype)


@implements(both="clip")
def _clip(dtype: DType, /, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    result = cast(a, dtype)
    for limit, operator in ((a_min, torch.maximum), (min, torch.maximum), (a_max, torch.minimum), (max, torch.minimum)):
        if limit is not None:
            result = operator(result, cast(limit, dtype))
    return result


@implements("where", moves_only=True)
def _where(dtype: DType, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(dtype, condition)
    return torch.where(cast(condition, torch.bool), cast(choices[0], dtype), cast(choices[1], dtype))


@implements("nan_to_num")
def _nan_to_num(dtype: DType, /, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    return cast(x, dtype).nan_to_num(nan, posinf, neginf)


@implements("isclose", working_dtype=WorkingDtype.OF_OPERANDS)
def _is_close(
    dtype: DType, a: Any, b: Any, /, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    if not dtype.is_floating_point:
        raise NotImplementedError("NumPy compares integers as floats")
    return torch.isclose(cast(a, dtype), cast(b, dtype), rtol, atol, bool(equal_nan))


@implements("allclose", working_dtype=WorkingDtype.OF_OPERANDS)
def _all_close(dtype: DType, a: Any, b: Any, /, **tolerances: Any) -> Any:
    return _is_close(dtype, a, b, **tolerances).all().item()


@implements("array_equal", working_dtype=WorkingDtype.OF_OPERANDS)
def _all_equal(dtype: DType, a: Any, b: Any, /) -> bool:
    return torch.equal(cast(a, dtype), cast(b, dtype))


def _dims(a: Tensor, axis: Any) -> list[int]:
    if axis is None:
        return list(range(a.dim()))
    if isinstance(axis, Tensor) or axis == ():
        raise NotImplementedError("the axes are unusual")
    return [axis] if isinstance(axis, int) else list(axis)


def _total(
    operator: Any, result: DType, /, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    a = cast(a, result)
    if operator is torch.mean and not result.is_floating_point:
        raise NotImplementedError("torch takes no mean in integers")
    return operator(a, _dims(a, axis), bool(keepdims))


def _extreme(operator: Any, dtype: DType, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _total(operator, dtype, a, axis, keepdims=keepdims)


def _product(a: Tensor, dims: list[int], keep: bool) -> Tensor:
    for dim in sorted([dim % a.dim() for dim in dims], reverse=True):
        a = a.prod(dim, keep)
    return a


def _spread(
    operator: Any, dtype: DType, /, a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Tensor:
    a = cast(a, dtype)
    return operator(a, _dims(a, axis), correction=ddof, keepdim=bool(keepdims))


def _position(operator: Any, dtype: DType, /, a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return operator(a.to(torch.uint8) if a.dtype is torch.bool else a, axis, bool(keepdims))


def _running(operator: Any, result: DType, /, a: Any, axis: Any = None, dtype: Any = None) -> Tensor:
    a = cast(a, result)
    return operator(a.reshape(-1), 0) if axis is None else operator(a, axis)


for _form, _operators in {
    _total: {"sum": torch.sum, "mean": torch.mean, "prod": _product},
    _extreme: {"max amax": torch.amax, "min amin": torch.amin, "all": torch.all, "any": torch.any},
    _spread: {"std": torch.std, "var": torch.var},
    _position: {"argmax": torch.argmax, "argmin": torch.argmin},
    _running: {"cumsum": torch.cumsum, "cumprod": torch.cumprod},
}.items():
    for _name, _operator in _operators.items():  # type: ignore[attr-defined]
        implements(both=_name, leading=(_operator,))(_form)


implements("nansum", leading=(torch.nansum,))(_total)


@implements("nanmean")
def _mean_of_numbers(dtype: DType, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _total(torch.nanmean, dtype, a, axis, keepdims=keepdims)


@implements("count_nonzero")
def _count_nonzero(dtype: DType, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _total(torch.sum, dtype, cast(a, torch.bool), axis, keepdims=keepdims)


@implements("linalg.norm")
def _norm(dtype: DType, /, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = cast(x, dtype)
    dims = _dims(x, axis)
    if ord is not None and (len(dims) != 1 or ord not in (1, 2, math.inf)):
        raise NotImplementedError("only plain norms are put into graphs")
    if ord is None or ord == 2:
        return x.square().sum(dims, bool(keepdims)).sqrt()
    return x.abs().sum(dims, bool(keepdims)) if ord == 1 else x.abs().amax(dims, bool(keepdims))


@implements("diff")
def _difference(dtype: DType, /, a: Any, n: int = 1, axis: int = -1) -> Tensor:
    return cast(a, dtype).diff(n, axis)


@implements("sort")
def _sort(dtype: DType, /, a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    return cast(a, dtype).sort(dim=axis, stable=True)[0]


@implements(both="argsort")
def _argsort(dtype: DType, /, a: Tensor, axis: int = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    if not stable and kind not in ("stable", "mergesort"):
        raise NotImplementedError('the order of equal elements is NumPy\'s own, unless `kind="stable"`')
    return a.argsort(dim=axis, stable=True)


def _multiplied(operator: Callable[..., Tensor], dtype: DType, /, *operands: Any) -> Tensor:
    if dtype is torch.bool:
        return elementwise(operator, torch.int64, *[cast(operand, dtype) for operand in operands])
    product = elementwise(operator, dtype, *operands)
    if product.dtype is not dtype:
        raise NotImplementedError("autocast would lower the precision")
    return product


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if a.dim() == 0 or b.dim() == 0:
        return a * b
    return a @ b if b.dim() <= 2 else torch.tensordot(a, b, ([-1], [-2]))


def _outer(a: Tensor, b: Tensor) -> Tensor:
    return a.reshape(-1, 1) * b.reshape(1, -1)


implements("matmul", leading=(torch.matmul,))(_multiplied)


@implements(both="dot")
def _dot_product(dtype: DType, a: Any, b: Any, /) -> Tensor:
    return _multiplied(_dot, dtype, a, b)


@implements("outer")
def _outer_product(dtype: DType, a: Any, b: Any, /) -> Tensor:
    return _multiplied(_outer, dtype, a, b)


@implements("tensordot")
def _tensor_product(dtype: DType, a: Any, b: Any, /, axes: Any = 2) -> Tensor:
    dims = axes if isinstance(axes, int) else [[side] if isinstance(side, int) else list(side) for side in axes]
    return _multiplied(lambda left, right: torch.tensordot(left, right, dims), dtype, a, b)


@implements("einsum")
def _einsum(dtype: DType, subscripts: str, /, *operands: Any) -> Tensor:
    return _multiplied(lambda *tensors: torch.einsum(subscripts, *tensors), dtype, *operands)
