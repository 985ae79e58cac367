"""The instructions that each opcode becomes.

Opcodes that a Python doesn't have are never looked up, so one table serves all versions. Where an opcode changed
its meaning, the lowering asks `versions`. Each lowering has its opcode's stack effect, so that the depths in the
exception table stay true.
"""

from tracer.cpython.lowering import class_bodies  # noqa: F401 (importing it registers its lowerings)
from tracer.cpython.lowering.control import end_loop_before_opcode
from tracer.cpython.lowering.table import LOWERINGS
from tracer.cpython.lowering.values import INTRINSIC_STOPITERATION_ERROR

__all__ = ["INTRINSIC_STOPITERATION_ERROR", "LOWERINGS", "end_loop_before_opcode"]
