"""Models of torch. Importing a module registers its models."""

from tracer.semantics.tensors import (  # noqa: F401
    autograd,
    backward,
    checks,
    compiler,
    construction,
    devices,
    fused,
    indexing,
    lazy,
    metadata,
    modes,
    numbers,
    operators,
    overrides,
    ranges,
    settings,
    storage,
    subclasses,
    unsure,
)
