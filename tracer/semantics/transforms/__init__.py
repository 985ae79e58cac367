"""Models of the parts of torch that take a function. Importing a module registers its models."""

from tracer.semantics.transforms import checkpoint, control, derivatives, func, functions, scripts, vmap  # noqa: F401
