"""Models of the parts of torch that take a function. Importing a module registers its models."""

from tracer.semantics.tensors import attention, checks, lazy, packing, ranges  # noqa: F401
from tracer.semantics.transforms import checkpoint, control, func, functions, scripts
from tracer.torch_compat import samplers  # noqa: F401

__all__ = ["checkpoint", "control", "func", "functions", "scripts"]
