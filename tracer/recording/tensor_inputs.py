"""Decides which sizes of a tensor from outside are symbolic, and guards the rest."""

from __future__ import annotations

import torch

from tracer.errors import TracerError
from tracer.ir.fake_tensors import meta_of
from tracer.ir.guards.predicates import Equal, TensorLike
from tracer.ir.guards.render import spell
from tracer.ir.guards.sources import Computed, Literal, Source
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.ir.value_profile import ValueProfile
from tracer.recording.guard_log import GuardLog
from tracer.recording.sizes import Sizes
from tracer.support.tensors import PLAIN_TENSORS, marked_dimensions
from tracer.torch_compat import controls


class TensorInputs:
    """Gives tensors from outside their metadata, with symbols for the sizes that are dynamic."""

    def __init__(self, guards: GuardLog, sizes: Sizes, profile: ValueProfile, dynamic: bool | None) -> None:
        self._guards, self._sizes, self._profile, self._dynamic = guards, sizes, profile, dynamic

    def describe(self, source: Source, tensor: torch.Tensor, is_state: bool) -> TensorMeta:
        """Guards a tensor and returns its metadata. `is_state` marks a buffer, which `dynamic=True` leaves static."""
        with torch._C.DisableTorchFunction():
            meta = meta_of(tensor) if type(tensor) in PLAIN_TENSORS else _meta_of_subclass(tensor)
        unbacked = controls.unbacked_dimensions(tensor)
        marks = marked_dimensions(tensor) | dict.fromkeys(unbacked, True)
        if issubclass(type(tensor), torch.nn.Parameter) and not marks:
            # Another size means another layer, and kernels for weights of a known size are quicker.
            self._guard(source, meta, meta.shape, meta.stride)
            return meta
        varying = [marks.get(dim, self._varies(source, meta, dim, is_state)) for dim in range(len(meta.shape))]
        loose = [dim for dim, step in enumerate(meta.stride) if self._changes(source, ("stride", dim), step, meta)]
        if not any(varying) and not loose:
            self._guard(source, meta, meta.shape, meta.stride)
            return meta
        shape = tuple(
            self._size(source, tensor, dim, size, dim in unbacked) if varies else size
            for dim, (size, varies) in enumerate(zip(meta.shape, varying, strict=True))
        )
        stride = self._strides(source, meta, shape, loose)
        self._guard(source, meta, shape, stride)
        for dim, step in enumerate(stride):
            if type(step) is not int:
                actual = Computed(torch.Tensor.stride, (source, Literal(dim)))
                self._guards.add(Equal(Computed(int.__eq__, (actual, self._sizes.scalar_of(step).source)), True))
        return meta._replace(shape=shape, stride=stride)

    def _varies(self, source: Source, meta: TensorMeta, dim: int, is_state: bool) -> bool:
        return self._changes(source, dim, meta.shape[dim], meta) or (self._dynamic is True and not is_state)

    def _changes(self, source: Source, aspect: object, value: int, meta: TensorMeta) -> bool:
        return self._dynamic is not False and self._profile.changes(source, (aspect, len(meta.shape)), value)

    def _size(self, source: Source, tensor: torch.Tensor, dim: int, value: int, is_unbacked: bool) -> Size:
        """A dynamic size, within the bounds that it is marked with. Unless it is unbacked, 0 and 1 stay fixed."""
        low, high = controls.marked_bounds(tensor, dim)
        if (low is not None and value < low) or (high is not None and value > high):
            raise TracerError(f"size {dim} of `{spell(source)}` is {value}, but is marked with min={low}, max={high}")
        if value < 2 and not is_unbacked:
            return value
        size = Computed(torch.Tensor.size, (source, Literal(dim)))
        symbol = self._sizes.new_symbol(size, value, is_size=not is_unbacked)
        self._sizes.bound(symbol, low or 0, high)
        if is_unbacked:
            controls.take_sizes_as_general(self._sizes.env)
        return symbol

    def _strides(self, source: Source, meta: TensorMeta, shape: tuple[Size, ...], loose: list[int]) -> tuple[Size, ...]:
        """Writes each stride as an inner stride times its size where it can, so that torch sees a dense tensor."""
        spans: dict[int, Size] = {0: 0, 1: 1}
        stride = list(meta.stride)
        symbolic = any(type(size) is not int for size in shape)
        for dim in sorted(range(len(shape)), key=lambda dim: (meta.stride[dim], -dim)):
            step = meta.stride[dim]
            if step in spans:
                stride[dim] = spans[step]
            elif symbolic or dim in loose:
                stride[dim] = self._sizes.new_symbol(Computed(torch.Tensor.stride, (source, Literal(dim))), step, True)
            if meta.shape[dim] > 1 and step:
                spans[step * meta.shape[dim]] = stride[dim] * shape[dim]
        return tuple(stride)

    def _guard(self, source: Source, meta: TensorMeta, shape: tuple[Size, ...], stride: tuple[Size, ...]) -> None:
        fixed = [tuple(size if type(size) is int else None for size in sizes) for sizes in (shape, stride)]
        self._guards.add(
            TensorLike(source, meta.dtype, meta.device, fixed[0], fixed[1], meta.requires_grad, meta.is_inference)
        )


def _meta_of_subclass(tensor: torch.Tensor) -> TensorMeta:
    """The metadata of a subclass's instance, bypassing any override of `shape`, `stride` and the rest."""
    flags = {name: getattr(torch.Tensor, name).__get__(tensor) for name in ("requires_grad", "is_leaf")}
    return meta_of(torch.Tensor.as_subclass(tensor, torch.Tensor))._replace(**flags)
