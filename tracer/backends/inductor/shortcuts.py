"""Spares Inductor work that it would do over and over with the same outcome."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from torch._inductor.utils import op_dtype_propagation_rules

from tracer.backends.patching import patched


def dtype_rules_set_up_once() -> contextlib.AbstractContextManager[None]:
    """The table of dtype rules is a singleton, but is filled anew for each operation of each kernel."""
    rules_seen = -1

    def fill(original: Callable[[Any], None], table: Any) -> None:
        nonlocal rules_seen
        if rules_seen != len(op_dtype_propagation_rules):
            original(table)
            rules_seen = len(op_dtype_propagation_rules)

    return patched("torch._inductor.dtype_propagation:DtypePropagationOpsHandler.__init__", fill)
