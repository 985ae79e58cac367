"""Models of the builtins. Importing a module registers its models."""

from tracer.semantics.models import (  # noqa: F401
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
    properties,
    sets,
    text,
    views,
)
