"""Models of the parts of torch that take a function. Importing a module registers its models."""

from tracer.semantics.tensors import attention, checks, lazy, ranges  # noqa: F401
from tracer.semantics.transforms import checkpoint, control, func, functions, scripts

__all__ = ["checkpoint", "control", "func", "functions", "scripts"]
