"""The fake tensor mode and the ShapeEnv under which operators are tried on fake tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch._decomp import meta_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten

from tracer.ir.operator_facts import is_composite
from tracer.ir.strides import convolves_channels_first, eager_dim_orders, in_order
from tracer.recording import fake_kernels  # noqa: F401 (importing it registers its kernels)

_NOT_FOR_ZEROS = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_BACKWARD = torch.ops.aten.convolution_backward.default
_CONVOLUTIONS = (torch.ops.aten.convolution.default, _BACKWARD)


class QuietShapeEnv(ShapeEnv):
    """A ShapeEnv that logs no user frames. Finding one imports much of Inductor, and would only find the tracer's."""

    on_guard: Callable[[Any], None] | None = None

    def _log_guard(self, prefix: str, g: Any, forcing_spec: bool) -> None:
        if self.on_guard is not None:
            self.on_guard(g)

    def _log_create_unbacked_symbol(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _get_user_frame(self) -> FrameType:
        return sys._getframe(1)


class ObservedFakeMode(FakeTensorMode):
    """A fake mode that reports each ATen operator under a torch-level call to `observer`, and corrects strides."""

    observer: Callable[[Any, Sequence[Any], dict[str, Any]], None] | None = None

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, observer = kwargs or {}, self.observer
        # A composite operator gets this far in inference mode. Its component operators are dispatched next.
        if not isinstance(func, torch._ops.OpOverload) or func.namespace == "prim" or is_composite(func):
            return super().dispatch(func, types, args, kwargs)
        if observer is not None:
            observer(func, args, kwargs)
        self.observer = None  # What a fake kernel calls says nothing about the real one.
        try:
            if func in _CONVOLUTIONS and convolves_channels_first(args[1:3] if func is _BACKWARD else args[:2]):
                return self._convolve(func, types, args, kwargs)
            return self._with_true_strides(func, args, kwargs, super().dispatch(func, types, args, kwargs))
        finally:
            self.observer = observer

    def _with_true_strides(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        if result is NotImplemented or not (orders := eager_dim_orders(func, args, kwargs, result)):
            return result
        leaves, structure = tree_flatten(result)
        with self:
            return structure.unflatten(in_order(x, orders[at]) if at in orders else x for at, x in enumerate(leaves))

    def _convolve(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Infers a convolution without guards on the sizes that pick a kernel, since all give the same layout here."""
        if func is _BACKWARD:
            with self.shape_env.suppress_guards():  # type: ignore[union-attr]
                return super().dispatch(func, types, args, kwargs)
        with self:
            return meta_table[func](*args, **kwargs)

    def can_run_unsafe_fallback(self, func: Any) -> bool:
        """An ATen operator with no fake kernel is run on zeros, if its shapes don't depend on them."""
        return func.namespace == "aten" and _NOT_FOR_ZEROS.isdisjoint(func.tags)
