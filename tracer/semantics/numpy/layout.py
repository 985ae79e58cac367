"""Torch equivalents of NumPy's indexing, reshaping, joining, copying and converting. See `equivalents.py`."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from tracer.semantics.numpy.equivalents import cast, implements, specialise

DType = torch.dtype


def moves(functions: str = "", methods: str = "", both: str = "", leading: tuple[Any, ...] = ()) -> Any:
    """Registers an equivalent that only rearranges elements."""
    return implements(functions, methods, both, leading, moves_only=True)


def _leaf(data: Any) -> Any:
    while isinstance(data, (list, tuple)) and data:
        data = data[0]
    return data


def _as_index(part: Any) -> Any:
    if type(part) is bool or (isinstance(part, Tensor) and part.dtype is torch.bool and part.dim() == 0):
        raise NotImplementedError("a single bool is an index")
    if isinstance(part, (list, tuple, range)):
        if not isinstance(_leaf(part), (int, range)) or type(_leaf(part)) is bool:
            raise NotImplementedError("an index is a list of other things than integers")
        return cast(part, torch.int64)
    # To torch, an array of bytes would be a mask.
    return cast(part, torch.int64) if isinstance(part, Tensor) and part.dtype is not torch.bool else part


def _index(key: Any) -> tuple[Any, ...]:
    """Converts a NumPy index to one for torch.

    Next to an array, NumPy treats an integer as an array too, which decides the order of the result's axes.
    """
    parts = [_as_index(part) for part in (key if isinstance(key, tuple) else (key,))]
    if not any(isinstance(part, Tensor) for part in parts):
        return tuple(parts)
    if sum(isinstance(part, (Tensor, int)) for part in parts) > 1 and any(part is ... for part in parts[1:-1]):
        raise NotImplementedError("an ellipsis stands between arrays")
    return tuple(cast(part, torch.int64).reshape(1) if _is_single(part) else part for part in parts)


def _is_single(part: Any) -> bool:
    return isinstance(part, int) or (isinstance(part, Tensor) and part.dim() == 0)


def _names_one_element(a: Tensor, key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return len(parts) == a.dim() and all(_is_single(part) for part in parts)


@moves(methods="__getitem__")
def _get_item(dtype: DType, a: Tensor, key: Any) -> Tensor:
    found = a[_index(key)]
    return found.reshape(()) if _names_one_element(a, key) else found


@moves(methods="__setitem__")
def _set_item(dtype: DType, a: Tensor, key: Any, value: Any) -> None:
    # NumPy reads all of the value first, even where it overlaps the target.
    index, data = _index(key), cast(value, dtype).clone()
    if data.dim() and any(isinstance(part, Tensor) and part.dtype is not torch.bool for part in index):
        raise NotImplementedError("where an index repeats, the last value wins in NumPy alone")
    if len(index) == 1 and isinstance(index[0], Tensor) and index[0].shape == a.shape and not data.dim():
        if index[0].dtype is torch.bool:
            a.copy_(torch.where(index[0], data, a))
            return
    a[index] = data


@moves(methods="fill")
def _fill(dtype: DType, a: Tensor, value: Any) -> None:
    a.copy_(cast(value, dtype))


@moves(both="take")
def _take(dtype: DType, /, a: Tensor, indices: Any, axis: Any = None) -> Tensor:
    source, dim = (a.reshape(-1), 0) if axis is None else (a, axis % a.dim())
    indices = cast(indices, torch.int64)
    taken = source[(*[slice(None)] * dim, indices.reshape(-1))]
    return taken.reshape((*source.shape[:dim], *indices.shape, *source.shape[dim + 1 :]))


def _along_axis(arr: Tensor, indices: Tensor, axis: Any) -> tuple[Tensor, ...]:
    """An index that has `indices` on one axis, and counts along the others."""
    if axis is None:
        raise NotImplementedError("it is given no axis")
    counters = [torch.arange(size, device="cpu") for size in arr.shape]
    index = [each.reshape(-1, *[1] * (arr.dim() - dim - 1)) for dim, each in enumerate(counters)]
    index[axis] = cast(indices, torch.int64)
    return tuple(index)


@moves("take_along_axis")
def _take_along_axis(dtype: DType, /, arr: Tensor, indices: Tensor, axis: Any = -1) -> Tensor:
    return arr[_along_axis(arr, indices, axis)]


@moves("put_along_axis")
def _put_along_axis(dtype: DType, /, arr: Tensor, indices: Tensor, values: Any, axis: Any) -> None:
    _set_item(arr.dtype, arr, _along_axis(arr, indices, axis), values)


@moves(both="nonzero")
def nonzero(dtype: DType, a: Tensor, /) -> Any:
    return a.nonzero().clone(memory_format=torch.contiguous_format).unbind(1)


@moves("array asarray asanyarray", "astype __copy__ __pos__", "copy")
def _same_values(dtype: DType, data: Any, /, *settings: Any, **more_settings: Any) -> Tensor:
    """Specialises the integer settings, since only NumPy reads settings, and its answer must hold for every call."""
    for setting in (*settings, *more_settings.values()):
        if isinstance(setting, int):
            specialise(setting)
    return cast(data, dtype)


@moves("ascontiguousarray")
def _contiguous(result: DType, data: Any, /, dtype: Any = None) -> Tensor:
    return _at_least_1d(result, data).contiguous()


@moves("asfortranarray")
def _contiguous_by_columns(result: DType, data: Any, /, dtype: Any = None) -> Tensor:
    return _transpose(result, _transpose(result, _at_least_1d(result, data)).contiguous())


@moves("atleast_1d")
def _at_least_1d(dtype: DType, data: Any, /) -> Tensor:
    return torch.atleast_1d(cast(data, dtype))


@moves("atleast_2d")
def _at_least_2d(dtype: DType, data: Any, /) -> Tensor:
    return torch.atleast_2d(cast(data, dtype))


@moves("shape")
def _shape(dtype: DType, a: Tensor, /) -> tuple[int, ...]:
    return tuple(a.shape)


@moves("size")
def _size(dtype: DType, a: Tensor, /) -> int:
    return a.numel()


def _filled(value: Any, result: DType, a: Tensor, /, dtype: Any = None) -> Tensor:
    return _full(result, a.shape, value)


moves("zeros_like empty_like", leading=(0,))(_filled)
moves("ones_like", leading=(1,))(_filled)


@moves("full_like")
def _full_like(result: DType, /, a: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    return _full(result, a.shape, fill_value)


@moves("full")
def _full(result: DType, /, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return cast(fill_value, result).expand(shape).clone(memory_format=torch.contiguous_format)


@moves("reshape")
def _reshape(dtype: DType, a: Tensor, /, shape: Any) -> Tensor:
    return a.reshape(shape)


@moves(methods="reshape")
def _reshape_method(dtype: DType, a: Tensor, /, *shape: Any) -> Tensor:
    return a.reshape(*shape)


@moves(methods="flatten", both="ravel")
def _flatten(dtype: DType, a: Tensor, /) -> Tensor:
    return a.contiguous().view(-1)


@moves("transpose", "T")
def _transpose(dtype: DType, /, a: Tensor, axes: Any = None) -> Tensor:
    return a.permute(list(reversed(range(a.dim()))) if axes is None else axes)


@moves(methods="transpose")
def _transpose_method(dtype: DType, a: Tensor, /, *axes: Any) -> Tensor:
    is_packed = len(axes) == 1 and not isinstance(axes[0], int)
    return _transpose(dtype, a, axes[0] if is_packed else axes or None)


@moves(both="squeeze")
def _squeeze(dtype: DType, /, a: Tensor, axis: Any = None) -> Tensor:
    return a.squeeze([dim for dim, size in enumerate(a.shape) if size == 1] if axis is None else axis)


@moves("expand_dims")
def _expand_dims(dtype: DType, /, a: Tensor, axis: int) -> Tensor:
    return a.unsqueeze(axis)


@moves("broadcast_to")
def _broadcast_to(dtype: DType, /, array: Any, shape: Any) -> Tensor:
    return cast(array, dtype).expand(shape)


@moves(both="swapaxes")
def _swap_axes(dtype: DType, /, a: Tensor, axis1: int, axis2: int) -> Tensor:
    return a.transpose(axis1, axis2)


@moves("moveaxis")
def _move_axis(dtype: DType, /, a: Tensor, source: Any, destination: Any) -> Tensor:
    return a.movedim(source, destination)


def _joined(join: Any, result: DType, /, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    return join([cast(array, result) for array in arrays], axis)


def _stacked(join: Any, dtype: DType, arrays: Any, /) -> Tensor:
    return join([cast(array, dtype) for array in arrays])


moves("concatenate", leading=(torch.cat,))(_joined)
moves("stack", leading=(torch.stack,))(_joined)
for _name in ("hstack", "vstack", "dstack", "column_stack"):
    moves(_name, leading=(getattr(torch, _name),))(_stacked)


@moves("append")
def _append(dtype: DType, /, arr: Any, values: Any, axis: Any = None) -> Tensor:
    parts = [cast(arr, dtype), cast(values, dtype)]
    return torch.cat([part.reshape(-1) for part in parts]) if axis is None else torch.cat(parts, axis)


@moves("array_split")
def _split(dtype: DType, /, ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(ary.tensor_split(indices_or_sections, axis))


@moves("split")
def _split_evenly(dtype: DType, /, ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, int) and ary.shape[axis] % indices_or_sections:
        raise NotImplementedError("the parts are unequal")
    return _split(dtype, ary, indices_or_sections, axis)


@moves("tile")
def _tile(dtype: DType, /, A: Any, reps: Any) -> Tensor:
    return cast(A, dtype).tile((reps,) if isinstance(reps, int) else reps)


@moves(both="repeat")
def _repeat(dtype: DType, /, a: Any, repeats: int, axis: Any = None) -> Tensor:
    if not isinstance(repeats, int):
        raise NotImplementedError("the counts are an array")
    return cast(a, dtype).repeat_interleave(repeats, axis)


@moves("roll")
def _roll(dtype: DType, /, a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    return a.roll(shift) if axis is None else a.roll(shift, axis)


def _triangle(keep: Any, dtype: DType, /, m: Tensor, k: int = 0) -> Tensor:
    return keep(m, k)


moves("triu", leading=(torch.triu,))(_triangle)
moves("tril", leading=(torch.tril,))(_triangle)


@moves("pad")
def _pad(dtype: DType, /, array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    if mode != "constant" or not isinstance(constant_values, (int, float)):
        raise NotImplementedError("only padding with one constant is put into graphs")
    widths: Any = (pad_width, pad_width) if isinstance(pad_width, int) else pad_width
    for dim in range(array.dim()):
        before, after = widths if isinstance(widths[0], int) else widths[dim]
        fill = [
            _full(dtype, (*array.shape[:dim], n, *array.shape[dim + 1 :]), constant_values) for n in (before, after)
        ]
        array = torch.cat([fill[0], array, fill[1]], dim)
    return array


def _to_python(convert: Any, dtype: DType, a: Tensor, /) -> Any:
    return convert(a)


_CONVERSIONS = {"item": Tensor.item, "tolist": Tensor.tolist, "__index__": operator.index}
for _name, _convert in {**_CONVERSIONS, "__bool__": bool, "__int__": int, "__float__": float}.items():
    implements(methods=_name, leading=(_convert,))(_to_python)
