"""Lowers matrix products on the CPU to quicker kernels than the ones that Inductor would call."""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from tracer.backends.inductor.stored_code import OWN_KERNELS
from tracer.support.products import Kernel, choose_kernel

aten = torch.ops.aten
_SOME_ROWS = (2, 1 << 16)
"""A number of rows that changes could be either of these."""

vars(extern_kernels).update(OWN_KERNELS)


def lower_product(left: Any, right: Any, bias: Any = None) -> Any:
    """`left @ right + bias`, for matrices."""
    (rows, depth), features = left.get_size(), right.get_size()[1]
    is_plain = left.get_dtype() is torch.float32 and (bias is None or list(bias.get_size()) == [features])
    if is_plain and _is_fixed(depth, features) and _kernels_for(rows, depth, features, 1, 1) != {Kernel.BLAS}:
        operands = [_in_memory(left), _in_memory(right)]
        kernels = _kernels_for(rows, depth, features, operands[0].get_stride()[1], operands[1].get_stride()[0])
        if kernels != {Kernel.BLAS}:
            operands += [] if bias is None else [ir.ExternKernel.require_contiguous(_in_memory(bias))]
            layout = ir.FixedLayout(left.get_device(), torch.float32, [rows, features])
            if kernels == {Kernel.THIN} and _is_fixed(rows):
                return ir.TensorBox.create(_ThinProduct(layout, operands))
            name = "extern_kernels.tracer_product"
            return ir.TensorBox.create(ir.ExternKernelAlloc(layout, operands, python_kernel_name=name))
    if bias is None:
        return lowering.lowerings[aten.mm.default](left, right)
    return lowering.lowerings[aten.addmm.default](bias, left, right)


def _is_fixed(*sizes: Any) -> bool:
    return all(isinstance(size, (int, sympy.Integer)) and size > 0 for size in sizes)


def _kernels_for(rows: Any, depth: Any, features: Any, left_step: Any, right_step: Any) -> set[Kernel]:
    counts = [int(rows)] if _is_fixed(rows) else _SOME_ROWS
    steps = int(left_step == 1), int(right_step == 1)
    return {choose_kernel(count, int(depth), int(features), *steps) for count in counts}


def _in_memory(tensor: Any) -> Any:
    """The tensor in a buffer, with strides that won't change any more."""
    stored = ir.ExternKernel.require_stride1(ir.ExternKernel.realize_input(tensor))
    ir.as_storage_and_layout(stored, freeze=True)
    return stored


class _ThinProduct(ir.ExternKernelOut):
    """A call of our kernel. It passes addresses: after a weight has swept the caches, even a view is slow to make."""

    def codegen(self, wrapper: Any) -> None:
        def number(value: Any) -> str:
            return wrapper.codegen_python_sizevar(V.graph.sizevars.simplify(sympy.sympify(value)))

        def address(tensor: Any) -> str:
            offset = tensor.get_layout().offset if isinstance(tensor, ir.ReinterpretView) else 0
            return f"{tensor.get_name()}.data_ptr()" + (f" + {number(offset * 4)}" if offset != 0 else "")

        left, right, *bias = self.inputs
        sizes = map(number, (*left.get_size(), right.get_size()[1]))  # type: ignore[union-attr]
        operands = address(left), number(left.get_stride()[0]), address(right), number(right.get_stride()[1])  # type: ignore[union-attr]
        arguments = *sizes, *operands, address(bias[0]) if bias else "0", address(self)
        wrapper.writeline(f"extern_kernels.tracer_thin_product({', '.join(arguments)})")
