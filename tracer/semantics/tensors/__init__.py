"""Models of torch. Importing a module registers its models."""

from tracer.semantics.tensors import (  # noqa: F401
    autograd,
    backward,
    compiler,
    construction,
    devices,
    fused,
    indexing,
    metadata,
    modes,
    numbers,
    operators,
    overrides,
    settings,
    storage,
    subclasses,
)
