"""The mode and the ShapeEnv under which operators are tried on fake tensors."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch._decomp import meta_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true

from tracer.torch_compat import samplers  # noqa: F401 (importing it registers its kernels)

# Operators that check the values of their arguments: indices, probabilities, divisors, matrices.
_CHECKS_VALUES = re.compile(
    r"index|gather|scatter|take|^put|embedding|nll_loss|cross_entropy|margin_loss|ctc_loss|one_hot|unpool|bincount"
    r"|linalg_(?!vector_norm|cross)|cholesky|inverse|lu_|multinomial|bernoulli|poisson|^normal|assert|repeat_interleave"
    r"|histc|histogram|quantile|segment_reduce|_pack_padded"
)
_DIVIDES = re.compile(r"div|remainder|fmod")
# Their schemas don't admit that they update running statistics.
_UPDATES_STATISTICS = re.compile(r"^(native|cudnn|miopen)_batch_norm$")
_NOT_FOR_ZEROS = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_BACKWARD = torch.ops.aten.convolution_backward.default
_CONVOLUTIONS = (torch.ops.aten.convolution.default, _BACKWARD)


class QuietShapeEnv(ShapeEnv):
    """Torch's logs search for the user's line. That imports much of Inductor, and would only find the tracer's own."""

    def _skip(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _get_user_frame(self) -> FrameType:
        return sys._getframe(1)

    _log_guard = _log_create_unbacked_symbol = _skip


class WatchingMode(FakeTensorMode):
    """Notes what the ATen operators under one torch-level call do besides giving a result."""

    is_random = may_fail = False
    written: list[torch.Tensor]

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if isinstance(func, torch._ops.OpOverload) and func.namespace != "prim":
            self._watch(func, args, kwargs or {})
        if func in _CONVOLUTIONS and _is_plainly_laid_out(args[1:3] if func is _BACKWARD else args[:2]):
            return self._convolve(func, types, args, kwargs or {})
        return super().dispatch(func, types, args, kwargs or {})

    def _convolve(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Torch would guard on the sizes that pick a kernel, though all give the same layout for such tensors."""
        if func is _BACKWARD:
            with self.shape_env.suppress_guards():  # type: ignore[union-attr]
                return super().dispatch(func, types, args, kwargs)
        with self:
            return meta_table[func](*args, **kwargs)

    def can_run_unsafe_fallback(self, func: Any) -> bool:
        """An ATen operator with no fake kernel is run on zeros, if its shapes don't depend on them."""
        return func.namespace == "aten" and _NOT_FOR_ZEROS.isdisjoint(func.tags)

    def _watch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        name = func._opname
        self.is_random |= torch.Tag.nondeterministic_seeded in func.tags
        self.may_fail |= func.namespace not in ("aten", "prims") or bool(_CHECKS_VALUES.search(name))
        if _DIVIDES.search(name):
            self.may_fail |= all(not x.is_floating_point() for x in args[:2] if isinstance(x, torch.Tensor))
        if _UPDATES_STATISTICS.match(name) and args[5]:
            self.written += [tensor for tensor in args[3:5] if tensor is not None]
        if func._schema.is_mutable:
            for index, parameter in enumerate(func._schema.arguments):
                if parameter.alias_info is not None and parameter.alias_info.is_write:
                    given = args[index] if index < len(args) else kwargs.get(parameter.name)
                    self.written += [
                        x for x in (given if isinstance(given, (list, tuple)) else [given]) if x is not None
                    ]


def _is_plainly_laid_out(pair: Sequence[torch.Tensor]) -> bool:
    """Whether a convolution's input has symbolic sizes, and neither it nor the weight could be channels-last."""
    data, weight = pair
    if not data._has_symbolic_sizes_strides or (data.dtype, data.device) != (weight.dtype, weight.device):
        return False
    # A 1-d convolution makes its input contiguous.
    return all(map(_has_channels_first, pair[data.dim() == 3 :]))


def _has_channels_first(tensor: torch.Tensor) -> bool:
    channel, last = tensor.stride(1), tensor.stride(-1)
    is_pointwise = all(statically_known_true(size == 1) for size in tensor.shape[2:])
    return statically_known_true(last == 1) and (is_pointwise or statically_known_true(channel > 1))
