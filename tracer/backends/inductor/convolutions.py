"""Lowers a CPU convolution to a matrix product where that spares a copy of its weight.

Inductor keeps images channels-last. For that it transposes each weight on each call, and oneDNN then copies it again
into blocks. A product reads the weight where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from tracer.backends.inductor.products import lower_product

_FEWEST_CHANNELS = 32
"""With fewer, the time goes into moving the images, which oneDNN does well."""
_FILTERS_PER_PATCH = 2
"""Gathering an element of a patch takes about this many times as long as copying one of the weight."""


def lower_convolution(
    images: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    """The result, channels-last. None if the convolution is best left to oneDNN."""
    numbers = (*weight.get_size(), *stride, *padding, *dilation)
    if transposed or groups != 1 or not all(isinstance(each, (int, sympy.Integer)) for each in numbers):
        return None
    (filters, channels, *window), (count, *_) = weight.get_size(), images.get_size()
    node, rank = V.graph.current_node, len(images.get_size())
    if images.get_dtype() is not torch.float32 or min(filters, channels) < _FEWEST_CHANNELS or rank != len(window) + 2:
        return None
    places = [
        size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in node.meta["val"].shape[2:]
    ]
    patches, depth = count * math.prod(places), channels * math.prod(window)
    is_small = V.graph.sizevars.statically_known_leq(patches * _FILTERS_PER_PATCH, filters)
    if depth == channels and set(stride) == {1} and not any(padding):
        channels_last = ir.ExternKernel.require_stride_order(images, [rank - 1, 0, *range(rank - 2, 0, -1)])
        rows = lowering.permute(channels_last, [0, *range(2, rank), 1])
    elif rank == 4 and V.graph.layout_opt and (depth == channels or (is_small and _is_contiguous(node.args[1]))):
        rows = _patches(
            images, places, window, *(list(each) * (2 // len(each)) for each in (stride, padding, dilation))
        )
    else:
        return None
    columns = lowering.permute(lowering.view(weight, [filters, depth]), [1, 0])
    product = lower_product(lowering.view(rows, [patches, depth]), columns, bias)
    return lowering.permute(lowering.view(product, [count, *places, filters]), [0, rank - 1, *range(1, rank - 1)])


def _is_contiguous(node: Any) -> bool:
    return bool(node.meta["val"].is_contiguous())


def _patches(
    images: Any, places: list[Any], window: list[Any], stride: list[int], padding: list[int], dilation: list[int]
) -> Any:
    """For each image and each place of the window, what it covers, in the order of a weight's elements."""
    images.realize()
    count, channels = images.get_size()[:2]
    pads = [padding[1], padding[1], padding[0], padding[0]]
    load = lowering.constant_pad_nd(images, pads, 0.0).make_loader()

    def element(index: Sequence[Any]) -> Any:
        image, y, x, channel, tap_y, tap_x = index
        return load([image, channel, y * stride[0] + tap_y * dilation[0], x * stride[1] + tap_x * dilation[1]])

    sizes = [count, *places, channels, *window]
    patches = ir.Pointwise.create(device=images.get_device(), dtype=images.get_dtype(), inner_fn=element, ranges=sizes)
    patches.realize()
    ir.as_storage_and_layout(patches, freeze=True, want_contiguous=True)
    return patches
