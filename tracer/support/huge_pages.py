"""Asks Linux for huge pages behind a large new tensor, as NumPy does for its arrays.

The allocator takes such a tensor fresh from the system on each call, and faults on small pages would take longer than
most kernels that write to it.
"""

from __future__ import annotations

import ctypes
import mmap

from torch import Tensor

FEWEST_BYTES = 32 << 20
"""glibc reuses smaller blocks. Each larger one is a mapping of its own, so the advice ends with the tensor."""
ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def use_huge_pages(tensor: Tensor) -> None:
    address, size = tensor.data_ptr(), tensor.untyped_storage().nbytes()
    if size >= FEWEST_BYTES:
        ahead = -address % mmap.PAGESIZE
        _madvise(address + ahead, size - ahead, ADVICE)
