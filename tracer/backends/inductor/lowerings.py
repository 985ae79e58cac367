"""Puts our lowerings of products, convolutions and large allocations in the place of Inductor's, on the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import config, lowering
from torch._inductor.virtualized import V
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from tracer.backends.inductor.convolutions import lower_convolution
from tracer.backends.inductor.products import lower_product
from tracer.backends.patching import patched
from tracer.support import huge_pages
from tracer.torch_compat.processor import multiplies_slowly, vector_bits

aten = torch.ops.aten
_LOWERINGS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: lower_product,
    aten.addmm.default: lambda bias, left, right: lower_product(left, right, bias),
    aten.bmm.default: lambda *operands: None,
    aten.baddbmm.default: lambda *operands: None,
    aten.convolution.default: lower_convolution,
}
"""One that gives None leaves the operator to Inductor."""
_FEWEST_ROWS_TO_WIDEN = 4
"""With fewer, widening the weight takes longer than torch's product of a matrix and a vector."""


@contextlib.contextmanager
def our_lowerings() -> Iterator[None]:
    with (
        patched("torch._inductor.graph:GraphLowering.call_function", _lower),
        patched("torch._inductor.codegen.wrapper:PythonWrapperCodegen.make_buffer_allocation", _allocate),
    ):
        yield


def _allocate(inductors: Callable[..., str], wrapper: Any, buffer: Any, *args: Any, **kwargs: Any) -> str:
    line = inductors(wrapper, buffer, *args, **kwargs)
    if buffer.get_device().type != "cpu" or V.graph.cpp_wrapper or huge_pages.ADVICE is None:
        return line
    size = sympy.sympify(buffer.get_numel() * buffer.get_dtype().itemsize)
    is_large = size.xreplace(V.graph.sizevars.backed_var_to_val) >= huge_pages.FEWEST_BYTES
    return f"{line}; extern_kernels.tracer_use_huge_pages({buffer.get_name()})" if is_large is sympy.true else line


def _lower(inductors: Callable[..., Any], graph: Any, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    node = graph.current_node
    if node.target is not target or target not in _LOWERINGS or kwargs or not _is_ours_to_choose(node):
        return inductors(graph, target, args, kwargs)
    dtype, widens = node.meta["val"].dtype, _is_quicker_in_float32(node)
    if widens:
        args = [lowering.to_dtype(x, torch.float32) if isinstance(x, lowering.TensorBox) else x for x in args]
    result = _LOWERINGS[target](*args)
    result = inductors(graph, target, args, kwargs) if result is None else result
    return lowering.to_dtype(result, dtype) if widens else result


def _is_ours_to_choose(node: Node) -> bool:
    """Under these options Inductor chooses kernels itself, or calls them from C++."""
    if config.max_autotune or config.max_autotune_gemm or config.cpp_wrapper or config.freezing or not vector_bits():
        return False
    values = [each.meta["val"] for each in (node, *node.all_input_nodes)]
    if not all(isinstance(x, torch.Tensor) and x.is_cpu and not free_unbacked_symbols(x) for x in values):
        return False
    # Fake kernels accept operands of mixed dtypes, which only eager's kernel refuses.
    return all(x.dtype is values[0].dtype and not statically_known_true(x.numel() == 0) for x in values)


def _is_quicker_in_float32(node: Node) -> bool:
    """The sums of a 16-bit product are made in float32 either way."""
    result = node.meta["val"]
    is_thin = node.target is not aten.convolution.default and statically_known_true(
        result.shape[-2] < _FEWEST_ROWS_TO_WIDEN
    )
    return multiplies_slowly(result.dtype) and not is_thin
