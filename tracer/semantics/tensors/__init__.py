"""Models of torch. Importing a module registers its models."""

from tracer.semantics.tensors import autograd, compiler, construction, metadata, modes, numbers, operators, overrides

__all__ = ["autograd", "compiler", "construction", "metadata", "modes", "numbers", "operators", "overrides"]
