"""Models of the builtins. Importing a module registers its models."""

from tracer.semantics.models import (
    callables,
    class_statements,
    dicts,
    exception_groups,
    exceptions,
    generators,
    hashes,
    instances,
    iterators,
    language,
    lists,
    numbers,
    output,
    sets,
    text,
    views,
)

__all__ = [
    "callables",
    "class_statements",
    "dicts",
    "exception_groups",
    "exceptions",
    "generators",
    "hashes",
    "instances",
    "iterators",
    "language",
    "lists",
    "numbers",
    "output",
    "sets",
    "text",
    "views",
]
